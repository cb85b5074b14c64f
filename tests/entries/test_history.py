"""History's order does not rest on the clock, and a long history is not read for a request."""

import builtins
import json
import sys
from pathlib import Path

import pytest

from support.history import Clock, append_turns


@pytest.fixture
def at(terminal, tmp_path):
    """Runs a machine's command in a process whose clock is so many seconds ahead."""
    clock = Clock(tmp_path / "clock")

    def run(seconds, machine, *arguments):
        clock.set(seconds)
        env = clock.env((machine.release or {}).get("PYTHONPATH"))
        done = terminal.run(
            sys.executable, "-m", "pi_memory", *arguments, "--agent-dir", machine.root, env=env
        )
        assert done.returncode == 0, done.stderr

    return run


@pytest.mark.slow
@pytest.mark.parametrize("released", [False, True])
def test_undo_takes_the_later_save_though_the_clock_went_back(machine, at, first_release, released):
    writer, now = machine("a", first_release if released else None), machine("a")
    at(86_400, writer, "remember", "earlier")
    at(-3600, writer, "remember", "later")
    now.add("latest")
    changes = now.history()
    assert [change.after["text"] for change in changes] == ["earlier", "later", "latest"]
    assert changes[1].at < changes[2].at < changes[0].at
    for left in (["earlier", "later"], ["earlier"], []):
        now("undo")
        assert now.texts() == left


@pytest.mark.slow
def test_a_change_follows_those_that_its_machine_had_seen(two, at):
    a, b = two
    entry_id = a.entry("we use npm").id
    at(86_400, a, "edit", entry_id, "we use pnpm")
    a.sync()
    b.sync()
    at(-86_400, b, "edit", entry_id, "we use bun")
    b.sync()
    a.sync()
    assert [c["after"]["text"] for c in a("history", entry_id)] == ["we use npm", "we use pnpm", "we use bun"]
    a("undo", entry_id)
    assert a.entry("we use pnpm").id == entry_id


@pytest.mark.slow
def test_a_merge_keeps_each_machines_decisions_in_their_order(two):
    a, b = two
    first = {"at": 50, "text": "first"}
    a.topic("t", decisions=[first])
    a.sync()
    b.sync()
    a.topic("t", decisions=[first, {"at": 20, "text": "second"}, {"at": 10, "text": "third"}])
    b.topic("t", decisions=[first, {"at": 60, "text": "from b"}])
    a.sync()
    b.sync()
    assert [each["text"] for each in b.topics()["t"]["decisions"]] == ["first", "second", "third", "from b"]


@pytest.mark.slow
def test_a_large_step_is_spread_over_files_and_undone_whole(machine):
    one = machine("a")
    one.add(*(f"fact {n} " + "long " * 1500 for n in range(160)))
    sizes = [path.stat().st_size for path in one.root.glob("history/*")]
    assert len(sizes) == 3 and max(sizes) < 600_000
    one("undo")
    assert one.texts() == []


@pytest.mark.slow
def test_no_request_reads_an_old_file_of_history_whole(two, terminal, monkeypatch):
    a, b = two
    for each in two:
        append_turns(each.root / "history" / "old.jsonl", 2_000_000)
    for each in (a, b, a):
        each.sync()
    opened = []

    def spy(real):
        return lambda path, *rest, **options: opened.append(str(path)) or real(path, *rest, **options)

    monkeypatch.setattr(builtins, "open", spy(builtins.open))
    monkeypatch.setattr(Path, "open", spy(Path.open))
    entry = a("remember", "a new fact", agent=True)
    a("forget", a.entry("we use npm").id)
    a.rewrite("NAS", "USB")
    for command in (["undo"], ["history", entry["id"]], ["status"], ["review"], ["recall", "npm"], ["sync"]):
        a(*command)
    assert terminal.cli("history", "--agent-dir", a.root).stdout.count(" step ") == 5
    assert b.sync().received == 2
    assert any(path.endswith(".jsonl") for path in opened)
    assert not [path for path in opened if path.endswith("old.jsonl")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", ["index deleted", "index damaged", "torn line", "CRLF", "spaces", "no end"]
)
def test_history_is_found_again_after_its_files_or_its_index_change(machine, change):
    one = machine("a")
    one.add("one")
    step = one.forget("one")
    [path] = one.root.glob("history/*")
    lines = path.read_bytes().splitlines()
    if change.startswith("index"):
        for file in one.root.glob("local/state.sqlite*"):
            file.unlink() if change == "index deleted" else file.write_bytes(b"damaged" * 1000)
    else:
        path.write_bytes(
            {
                "torn line": b"\n".join([b'{"id":"torn\xe8', *lines, b'{"id":']),
                "CRLF": b"".join(line + b"\r\n" for line in lines),
                "spaces": b"".join(json.dumps(json.loads(line)).encode() + b"\n" for line in lines),
                "no end": b"\n".join(lines),
            }[change]
        )
    assert [each["op"] for each in one("history", step)] == ["forget"]
    one.add("two")
    one("undo", step)
    assert one.texts() == ["one", "two"] and len(one.history()) == 4
