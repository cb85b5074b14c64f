"""An editor saves an old copy of MEMORY.md over what a sync has brought."""

import os

import pytest

from pi_memory import PiMemoryError

from support.machines import git, settle

SECRET = "the merger closes in March"
EIGHT = [f"fact number {n}" for n in range(8)]


def save_stale(sender, editor):
    """Bring eight entries and a purge to `editor`, whose editor then saves the file as it was before."""
    entry = sender("remember", SECRET, "--global")
    sender.sync()
    editor.sync()
    buffer = editor.main.read_text()
    sender.add(*EIGHT[:7])
    sender.type(f"- {EIGHT[7]}")
    sender("forget", entry["id"], "--purge")
    sender.sync()
    editor.sync()
    editor.main.write_text(buffer + "- fact number nine\n")


@pytest.mark.slow
@pytest.mark.parametrize("undoer", [0, 1])
def test_the_removals_can_be_undone_on_either_machine_and_the_purge_stays(two, remote, undoer):
    a, b = two
    save_stale(a, b)
    purged_at = git("-C", remote, "rev-parse", "HEAD")
    b.sync()
    assert "removed 8 entries" in b.said and "Purged text had come back" in b.said
    a.sync()
    assert not set(EIGHT) & set(a.texts()) and not a.holds("merger") and not b.holds("merger")
    assert "merger" not in git("-C", remote, "log", "-p", f"{purged_at}..HEAD")
    two[undoer]("undo", a.history("remove")[0].step)
    settle(a, b)
    assert a.texts() == [*EIGHT, "fact number nine", "we use npm", "设备清单放在 NAS"]


@pytest.mark.slow
@pytest.mark.parametrize("then_forgotten", [False, True])
def test_a_stale_save_on_the_first_release_is_recorded_by_the_next_machine(
    two, machine, remote, first_release, then_forgotten
):
    a, b = two
    old = machine("old", first_release).join(remote)
    save_stale(a, old)
    if then_forgotten:
        old("forget", next(entry["id"] for entry in old("list") if entry["text"] == SECRET))
    old.sync()
    b.sync()  # it has never had the eight
    a.sync()
    assert "on another machine removed 8 entries" in b.said + a.said
    a("undo", a.history("remove")[0].step)
    settle(a, b, old)
    assert b.texts() == [*EIGHT, "fact number nine", "we use npm", "设备清单放在 NAS"]
    assert not any(each.holds("merger") for each in (a, b, old))


@pytest.mark.slow
def test_a_purged_entry_that_cannot_be_removed_stops_the_sync(two, remote, monkeypatch):
    a, b = two
    save_stale(a, b)
    tip, real = git("-C", remote, "rev-parse", "HEAD"), os.replace

    def replace(source, target):
        if target.name == "MEMORY.md":
            raise OSError(13, "Permission denied")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(PiMemoryError, match="Permission denied"):
        b.sync()
    assert git("-C", remote, "rev-parse", "HEAD") == tip


@pytest.mark.slow
def test_what_a_sync_brings_is_no_hand_edit(two):
    a, b = two
    a.edit("we use npm", "we use pnpm", agent=True)
    b.edit("we use npm", section="Conventions", agent=True)
    a.forget("设备清单放在 NAS")
    settle(a, b)
    assert not b.entry("we use pnpm").user
    assert "hand" not in {change.who for change in b.history()} and not a.said + b.said


@pytest.mark.slow
@pytest.mark.parametrize("released", [False, True])
def test_a_learned_entry_reworded_by_hand_is_protected_on_every_machine(
    two, machine, remote, first_release, released
):
    editor = machine("c", first_release if released else None).join(remote)
    editor.rewrite("we use npm", "we use pnpm")
    settle(editor, *two)
    assert "- [user] we use pnpm" in editor.main.read_text()
    assert [change.who for change in two[0].history("edit")] == ["hand"]
