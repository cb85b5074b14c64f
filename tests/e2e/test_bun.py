"""Pi on Bun, which its standalone builds run on, and whose child processes differ from Node's."""

import os

import pytest

from support import ROOT
from support.harness import talk, tool

TOOLS = ROOT / ".tools"
BUN = TOOLS / "bun" / "node_modules" / ".bin" / "bun"
PI_FOR_BUN = TOOLS / "pi" / "node_modules" / "@earendil-works" / "pi-coding-agent" / "dist" / "bun" / "cli.js"


@pytest.fixture(params=["socket", "pipes"])
def bun(request, box, monkeypatch):
    """A sandbox whose `pi` runs on Bun."""
    assert BUN.exists(), "Bun is missing: run scripts/test"
    (folder := box.home / "bin").mkdir()
    (folder / "pi").write_text(f'#!/bin/sh\nexec "{BUN}" --no-install "{PI_FOR_BUN}" "$@"\n')
    (folder / "pi").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    box.env |= {"PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}  # or Bun would upload a crash report
    box.set(cap_chars=0, embedder="hash")
    box.over_pipes = request.param == "pipes"
    if box.over_pipes:
        (box.folder / "memory.sock").mkdir(parents=True)  # no socket can be had, as on Windows
    return box


def test_a_session_remembers_and_recalls(bun):
    with bun.rpc() as pi:
        pi.say("/remember 设备清单放在 NAS")
        assert bun.texts() == ["设备清单放在 NAS"], pi.notices()
        pi.prompt("设备清单在哪")
        assert bun.json("status")["sidecar"]["running"] != bun.over_pipes
        assert pi.close() == 0
    assert "设备清单放在 NAS" in talk(bun.llm.requests[-1])


def test_print_mode_gets_its_tools_answer_and_ends(bun):
    bun.cli("remember", "Staging needs the VPN")
    bun.llm.script += [tool("memory_search", query="staging VPN")]
    done = bun.run(bun.pi, "-p", "hello", timeout=60)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, "ok", "")
    assert "Staging needs the VPN" in talk(bun.llm.requests[-1])
