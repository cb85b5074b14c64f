"""What is edited by hand is in history and can be undone, and a purge outlasts an editor's old copy."""

import os
from contextlib import closing
from unittest import mock

import pytest

from pi_memory import PiMemoryError

from support.conversation import Conversation
from support.machines import Machine

SECRET = "the merger closes in March"
EIGHT = [f"fact number {n}" for n in range(8)]


@pytest.fixture
def one(terminal):
    """The sandbox's own memory folder, with an entry of the user's and one that a model saved."""
    machine = Machine(terminal, terminal.folder)
    machine.add("stays")
    machine.add("the port is 8080", agent=True)
    return machine


def by_hand(machine):
    return [change for change in machine.history() if change.who == "hand"]


@pytest.mark.slow
@pytest.mark.parametrize("first_command", ["list", "status", "history", "maintenance"])
def test_a_stale_save_is_told_once_and_undone_without_losing_what_it_typed(one, first_command):
    one.add(SECRET)
    buffer = one.main.read_text()
    one.add(*EIGHT)
    one.purge(SECRET)
    one.main.write_text(buffer.replace("8080", "9090") + "- typed in the editor\n")
    one(first_command)
    assert not one.holds("merger") and "Purged text had come back in MEMORY.md" in one.said
    assert one.texts() == ["stays", "the port is 9090", "typed in the editor"]
    removals = [change for change in by_hand(one) if change.op == "remove"]
    assert sorted(change.before["text"] for change in removals) == EIGHT
    assert f"pi-memory undo {removals[0].step}" in one("status")["notes"][-1]
    assert one.said.count("removed 8 entries") == 1
    one("undo")
    assert one.texts() == [*EIGHT, "stays", "the port is 9090", "typed in the editor"]
    assert not one("status")["notes"] and not one.holds("merger")


def test_a_stale_save_that_set_an_edit_back_and_returned_a_forgotten_entry_is_undone(one):
    buffer = one.main.read_text()
    one.edit("the port is 8080", "the port is 9090")
    one.forget("stays")
    one.main.write_text(buffer)
    one("list")
    assert "set 1 entry back to older words and brought back 1 entry" in one.said
    one("undo", by_hand(one)[-1].step)
    assert [(entry.text, entry.user) for entry in one.entries()] == [("the port is 9090", True)]


@pytest.mark.slow
def test_a_live_session_is_told_and_never_given_the_purged_entry(one, terminal):
    one.add(SECRET)
    buffer = one.main.read_text()
    one.add(*EIGHT)
    terminal.start_sidecar()
    with closing(Conversation(terminal, terminal.project)) as session:
        session.request("reindex", {})
        assert SECRET in session.prompt("when does the merger close, in March?")["message"]
    one.purge(SECRET)
    with closing(Conversation(terminal, terminal.project)) as session:
        one.main.write_text(buffer)
        reply = session.prompt("when does the merger close, in March?")
    assert SECRET not in reply["message"] and SECRET not in one.main.read_text()
    assert any("removed 8 entries" in notice for notice in reply["notices"])


def test_a_purged_entry_is_hidden_while_it_cannot_be_removed(one):
    one.add(SECRET)
    buffer = one.main.read_text()
    one.purge(SECRET)
    with one.memory() as memory:
        one.main.write_text(buffer)
        with mock.patch("os.replace", side_effect=OSError(30, "Read-only file system")):
            assert SECRET not in [entry.text for entry in memory.entries()]
            assert SECRET not in [match.entry.text for match in memory.search(SECRET)]
        assert SECRET in one.main.read_text()
    one("list")
    assert not one.holds("merger")


@pytest.mark.slow
@pytest.mark.parametrize("line", [f"- {SECRET}", f"* {SECRET.capitalize()}.", f"- {SECRET} <!-- id:x1 -->"])
def test_purged_words_in_another_form_go_again_but_may_be_remembered_on_purpose(one, line):
    one.add(SECRET)
    one.purge(SECRET)
    (one.root / "auto-old.md").write_text(f"- another\n{line}\n")
    assert [entry["text"] for entry in one("list")] == ["stays", "the port is 8080", "another"]
    assert not one.holds("merger")
    one.add(SECRET)
    saved = one.main.read_text()
    one.delete_line(SECRET)
    one("list")
    one.main.write_text(saved)
    assert SECRET in [entry["text"] for entry in one("list")]


@pytest.mark.parametrize(
    ("old", "new"), [("the port is 8080", "the port is 9090"), ("- the port", "- [x] the port")]
)
def test_an_edit_is_undone_by_name_and_never_by_a_plain_undo(one, old, new):
    one.add("latest")
    before = one.entry("the port is 8080")
    one.rewrite(old, new)
    one("undo")
    assert "latest" not in one.texts() and before not in one.entries()
    [change] = by_hand(one)
    one("undo", change.step)
    assert before in one.entries() and not one.said


def test_a_reworded_typed_bullet_is_one_edit_whose_old_words_a_purge_takes_too(one):
    one.type(f"* {SECRET}")
    one("list")
    typed = one.main.read_text()
    one.rewrite("in March", "in April")
    [change] = by_hand(one)
    assert (change.op, change.before["text"]) == ("edit", SECRET) and not one.said
    one("undo", change.step)
    assert one.main.read_text() == typed
    one.rewrite("in March", "in May")
    one.purge("the merger closes in May")
    assert not one.holds("merger")


@pytest.mark.parametrize("heading", ["## Findings\n", "## Todos\n"])
def test_a_stale_save_that_types_a_like_bullet_elsewhere_has_removed_an_entry(one, heading):
    buffer = one.main.read_text()
    one.add("staging runs on host 4")
    one.main.write_text(buffer.replace(heading, f"{heading}- testing runs on host 7\n"))
    one("list")
    assert "removed 1 entry" in one.said
    one("undo")
    assert {"staging runs on host 4", "testing runs on host 7"} <= set(one.texts())


def test_a_deleted_file_is_in_history_with_its_secrets_masked(one):
    key = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
    one.type(f"- deploy with {key} on Fridays")
    one("list")
    one.main.unlink()
    one("undo")
    assert one.texts() == ["deploy with [REDACTED] on Fridays", "stays", "the port is 8080"]
    assert not one.holds(key)


def test_what_loses_no_entry_is_not_recorded(one):
    one.type("- twice\n- twice")
    (copy := one.root / "auto-1 (conflicted copy).md").write_bytes(one.main.read_bytes())
    one("list")
    copy.unlink()
    one.rewrite("- twice\n", "")
    one.main.write_bytes(b"\xef\xbb\xbf" + one.main.read_bytes().replace(b"\n", b"\r\n"))
    one("list")
    os.replace(one.main, one.root / "auto-moved.md")
    assert by_hand(one) == [] and not one.said


@pytest.mark.parametrize(
    "harm", [b"- \xff", "- stays".encode("utf-16-le"), None], ids=["bytes", "UTF-16", "broken link"]
)
def test_a_file_that_cannot_be_read_has_lost_nothing(one, harm):
    one.main.unlink()
    one.main.write_bytes(b"- \xff") if harm else one.main.symlink_to(one.root / "away")
    assert by_hand(one) == []


@pytest.mark.slow
@pytest.mark.parametrize("words", ["the port is 9090", "the port is 7070"])
def test_a_learned_entry_that_was_reworded_by_hand_is_protected(one, words):
    one.edit("the port is 8080", "the port is 7070", agent=True)
    one.edit("the port is 7070", "the port is 8080", agent=True)
    one.rewrite("the port is 8080", words)
    buffer = one.main.read_text()
    one("list")
    assert one.main.read_text() == buffer, "reading rewrote the file"
    for _ in range(2):  # the editor, still open, saves its copy again
        entry_id = one.entry(words).id
        assert one("edit", entry_id, "the port is 1", agent=True)["status"] == "review"
        assert one("forget", entry_id, agent=True)["status"] == "review"
        assert one.entry(words).user
        one.main.write_text(buffer)


def test_history_shows_a_hand_edit_in_plain_words(one, terminal):
    one.rewrite("the port is 8080", "[x] the port is 9090")
    shown = terminal.cli("history").stdout.splitlines()[-1]
    assert shown.endswith('text "the port is 8080" → "the port is 9090"; now protected; ticked off')


def test_a_hand_edit_under_the_first_release_is_protected_after_the_upgrade(machine, first_release):
    old = machine("a", first_release)
    entry = old("remember", "the port is 8080", "--global", agent=True)
    old.rewrite("8080", "9090")
    with pytest.raises(PiMemoryError, match="review"):
        machine("a").edit("the port is 9090", "the port is 1", agent=True)
    assert machine("a").entry("the port is 9090").id == entry["id"]


@pytest.mark.slow
def test_what_the_first_release_does_in_the_same_folder_is_no_hand_edit(one, machine, first_release):
    old = machine(one.root, first_release)
    old("edit", one.entry("the port is 8080").id, "the port is 9090", agent=True)
    old("forget", one.entry("stays").id)
    assert by_hand(one) == []
    one.edit("the port is 9090", "the port is 7070", agent=True)
