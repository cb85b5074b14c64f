"""The sidecar's frames, and its life."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.harness import Frames, until
from support.internals import index_file

SERVE = [sys.executable, "-m", "pi_memory", "serve"]


@pytest.mark.slow
def test_the_frames_that_other_programs_rely_on(terminal):
    kept = terminal.json("remember", "设备清单放在 NAS")
    terminal.json("remember", "Prefer tabs", "--global")
    frames = terminal.sidecar()
    assert frames.call("ping", request_id="a").items() >= {"type": "pong", "request_id": "a"}.items()
    reindexed = frames.call("reindex", documents=[{"id": "x", "content": "ignored"}])
    stats = frames.call("stats")
    assert (reindexed["indexed"], stats["chunk_count"], stats["embedding_provider"]) == (2, 2, "hash")
    assert stats["index_generation"] == reindexed["index_generation"] and stats["embedding_dim"] == 768
    (result,) = frames.call("query", query="清单在哪", cwd=terminal.project)["results"]
    wanted = {"id": kept["id"], "content": "[Findings] 设备清单放在 NAS", "source": "MEMORY.md"}
    assert result.items() >= (wanted | {"timestamp": kept["timestamp"]}).items()
    assert frames.call("query", query="清单在哪")["results"] == []
    assert (
        len(frames.call("query", query="x", cwd=terminal.project, min_relevance=0, top_k=9)["results"]) == 2
    )
    turn = {"session": "s", "cwd": terminal.project, "prompt": "Add retries to the webhook handler"}
    topic = frames.call("preflight", **turn)["topic"]
    assert frames.call("settle", **turn, reply="Done.")["type"] == "settle_ok"
    assert until(lambda: terminal.json("topics", "list"))[0]["id"] == topic
    assert (terminal.folder / "memory.sock").stat().st_mode & 0o777 == 0o600


BAD = [b"{", b"[]", b"\xff", b"{}", b'{"type":"what"}', b'{"type":"query"}', b'{"type":"query","query":1}']
BAD += [
    b'{"type":"query","query":"a","top_k":0}',
    b'{"type":"cap","cwd":"\\u0000"}',
    b"[" * 10**5,
    b"x" * 17 * 2**20,
]


def test_bad_frames_and_vanishing_clients_end_nothing(terminal):
    frames = terminal.sidecar()
    for line in BAD:
        frames.socket.sendall(line + b"\n")
        assert frames.read()["type"] == "error"
    for half in (b'{"type":"reindex"}\n', b'{"type":'):
        rude = Frames(str(terminal.folder / "memory.sock"))
        rude.socket.sendall(half)
        rude.close()
    for byte in '{"type":"ping","request_id":"设备"}\r\n'.encode():
        frames.socket.send(bytes([byte]))
    assert frames.read()["request_id"] == "设备"


@pytest.mark.slow
def test_of_eight_starts_one_serves_and_it_exits_when_idle(terminal):
    starts = [subprocess.Popen(SERVE, env=terminal.env, stderr=subprocess.DEVNULL) for _ in range(8)]
    (serving,) = until(lambda: len(alive := [p for p in starts if p.poll() is None]) == 1 and alive)
    assert until(lambda: terminal.json("status")["sidecar"]["pid"]) == serving.pid
    Frames(str(terminal.folder / "memory.sock")).call("stats", env={"PI_MEMORY_IDLE_MINUTES": "0.01"})
    assert [start.wait(60) for start in starts] == [0] * 8
    assert not (terminal.folder / "memory.sock").exists()


@pytest.mark.slow
def test_only_newer_code_replaces_a_running_sidecar(terminal):
    terminal.sidecar()
    path = terminal.folder / "local" / "sidecar.json"
    old = json.loads(path.read_bytes())
    path.write_text(json.dumps(old | {"version": "99.0"}))
    assert "already" in terminal.run(*SERVE).stderr
    path.write_text(json.dumps(old | {"version": "0.9"}))
    newer = subprocess.Popen(SERVE, env=terminal.env)
    until(lambda: terminal.json("status")["sidecar"]["pid"] == newer.pid)


def test_a_long_folder_gets_a_short_private_socket(terminal):
    terminal.folder = terminal.home / ("很长的名字" * 8)
    terminal.set(agent_dir=terminal.folder)
    assert terminal.sidecar().call("ping")["type"] == "pong"
    path = Path(terminal.json("status")["sidecar"]["socket"])
    assert len(os.fsencode(path)) < 104 and path.parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.slow
def test_eight_sessions_meet_a_corrupt_index_and_all_go_on(terminal):
    terminal.json("remember", "deploy notes")
    terminal.json("reindex")
    index_file(terminal.folder, terminal.json("list")[0]["project_id"]).write_bytes(b"junk" * 999)
    line = json.dumps({"type": "preflight", "cwd": str(terminal.project), "prompt": "deploy notes"})

    def session(_):
        return terminal.run(*SERVE, "--stdio", stdin=f'{line}\n{{"type":"reindex"}}\n').stdout.splitlines()

    for turn, reindexed in ThreadPoolExecutor(8).map(session, range(8)):
        assert "deploy notes" in json.loads(turn)["message"] and json.loads(reindexed)["indexed"] == 1


def test_reindex_changes_the_embedder_of_a_running_sidecar(terminal):
    terminal.json("remember", "deploy notes")
    frames = terminal.sidecar()
    terminal.set(embed_dim=64)
    assert "mismatch" in terminal.json("status")["problems"][0]
    assert terminal.json("reindex") == {"indexed": 1}
    assert frames.call("stats")["embedding_dim"] == 64 and terminal.json("status")["problems"] == []
    assert terminal.json("recall", "deploy notes")[0]["relevance"] > 0.4
