"""Sync goes on however long history is, also with a machine that still runs the first release."""

import pytest

from pi_memory import PiMemoryError

from support.history import append_turns
from support.machines import settle

LIMIT = 64 * 2**20
"""The first release refuses a larger file, here or on the remote."""


def exchange_facts_and_purges(new, old):
    """Each machine purges what the other saved."""
    from_new, from_old = new("remember", "quokka lives"), old("remember", "wombat digs")
    settle(new, old)
    assert {"quokka lives", "wombat digs"} <= {entry["text"] for entry in old("list")}
    old("forget", from_new["id"], "--purge")
    new("forget", from_old["id"], "--purge")
    settle(new, old)
    assert not any(each.holds(word) for each in (new, old) for word in ("quokka", "wombat"))


def history_lines(machine):
    return [line for path in machine.root.glob("history/*") for line in path.read_bytes().splitlines()]


@pytest.mark.slow
def test_the_first_release_syncs_with_a_history_of_many_files(machine, remote, first_release):
    new, old = machine("new"), machine("old", first_release).join(remote)
    new.add("zebra grazes")
    new.add(*(f"fact {n} " + "long " * 1500 for n in range(160)))
    settle(new.join(remote), old)
    assert len(list(old.root.glob("history/*"))) > 2
    old("forget", new.entry("zebra grazes").id, "--purge")  # rewrites a file that `new` no longer reads
    exchange_facts_and_purges(new, old)
    assert not new.holds("zebra") and len(new.history("add")) == 163


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_file_past_64_mb_is_split_and_the_first_release_keeps_syncing(machine, remote, first_release):
    before_upgrade, old = machine("new", first_release), machine("old", first_release)
    first = before_upgrade("remember", "zebra grazes")
    [path] = before_upgrade.root.glob("history/*")
    turns = append_turns(path, LIMIT // 2 + 2**20)
    before_upgrade.join(remote)
    old.join(remote)
    sent = path.read_bytes()
    turns += append_turns(path, LIMIT + 2**20, turns)
    before_upgrade("remember", "saved last")
    with pytest.raises(PiMemoryError, match="Split it"):
        before_upgrade.sync()

    new = machine("new")
    settle(new, old)
    assert path.read_bytes() == sent, "lines that the other machine has must stay in their file"
    lines = history_lines(old)
    assert len(lines) == len(set(lines)) == turns + 2
    new("undo")
    assert new.texts() == ["zebra grazes"]
    new("forget", first["id"], "--purge")
    exchange_facts_and_purges(new, old)
    assert not old.holds("zebra")
