"""A purge erases an entry's words from every file."""

import re

import pytest

from pi_memory import Memory
from pi_memory._entries.history import without
from pi_memory._entries.model import Actor
from pi_memory._entries.store import Store
from pi_memory._workspace.folder import Folder


def test_a_purge_takes_along_what_was_merged_into_the_entry(terminal):
    terminal.folder.mkdir()
    (terminal.folder / "MEMORY.md").write_text(
        "- Gate is QUOKKA <!-- id:aaaaaa ts:x -->\n- gate is quokka. <!-- id:bbbbbb ts:x -->\n"
    )
    terminal.json("consolidate", "--force")
    memory = Memory(terminal.folder)
    (entry,) = memory.entries()
    memory.forget(entry.id, purge=True)
    assert len(memory.history()) > 1 and "quokka" not in str(memory.history()).lower()


@pytest.mark.parametrize(
    "dropped", ["why", "merged_into"], ids=["by its field", "in the first release's words"]
)
def test_a_purge_learns_from_history_what_was_merged(machine, dropped):
    one = machine("a")
    one.add("Gate is QUOKKA", "The quokka gate")
    with Store(Folder(one.root)).step(Actor("user"), "test") as step:
        step.remove(one.entry("The quokka gate"), merged_into=one.entry("Gate is QUOKKA").id)
    [path] = one.root.glob("history/*")
    path.write_text(re.sub(f'"{dropped}":"[^"]*",', "", path.read_text()))
    one.purge("Gate is QUOKKA")
    assert not one.holds("quokka gate")


def test_a_purge_blanks_quotes_and_no_other_words():
    text = "The northern contract ends in May"
    assert without(f"So: {text}.", [text]) == "So: [PURGED]."
    assert without("About The northern contr…", [text]) == "About [PURGED]"
    assert without("Run the latest test", ["test"]) == "Run the latest test"


def test_a_purge_leaves_the_text_in_no_file_even_with_a_sidecar_running(terminal):
    entry = terminal.json("remember", "The zebrafish cluster is behind gateway quokka7")
    terminal.json("edit", entry["id"], "The zebrafish cluster is behind gateway wombat9")
    frames = terminal.sidecar()
    turn = {"session": "s", "cwd": terminal.project, "prompt": "how do I reach the zebrafish cluster?"}
    assert "wombat9" in frames.call("preflight", **turn)["message"]
    frames.call(
        "settle", **turn, reply="I decided to go through it: The zebrafish cluster is behind gateway wombat9"
    )
    frames.call("command", name="nothing")
    said = terminal.cli("forget", entry["id"], "--purge").stdout
    assert "session files" in said and "git history" in said
    assert "wombat9" not in frames.call("preflight", **turn)["message"]
    terminal.cli("stop")
    stored = {path: path.read_bytes() for path in (terminal.home / ".pi").rglob("*") if path.is_file()}
    assert [path for path, data in stored.items() if b"wombat9" in data or b"quokka7" in data] == []
    assert "cannot be undone" in terminal.cli("undo").stderr


SECRET = "the merger closes in March"


def test_a_copy_in_a_folder_of_the_users_is_named(machine):
    one = machine("a")
    one.add(SECRET)
    (one.root / "old").mkdir()
    (one.root / "old" / "MEMORY.md").write_text(one.main.read_text())
    assert one("forget", one.entries()[0].id, "--purge")["still_in"] == ["old/MEMORY.md"]


@pytest.mark.parametrize("which", [0, -1])
def test_every_copy_of_a_line_goes(machine, which):
    one = machine("a")
    one.add(SECRET, "stays")
    (one.root / "auto-2026-01-01-abc (conflicted copy).md").write_text(one.main.read_text())
    one.type(f"- {SECRET}\n- {SECRET}\n* [x] {SECRET.capitalize()}.")
    copies = [entry for entry in one.entries() if "merger" in entry.text]
    assert len(copies) == 5
    assert one("forget", copies[which].id, "--purge")["still_in"] == []
    assert one.texts() == ["stays", "stays"] and not one.holds("merger")


def test_a_conflicted_copy_in_other_words_goes_and_a_line_made_from_it_stays(machine):
    one = machine("a")
    one.add(SECRET)
    [line] = [line for line in one.main.read_text().splitlines() if SECRET in line]
    (one.root / "auto-1 (conflicted copy).md").write_text(line.replace("March", "April"))
    one.rewrite(line, f"{line}\n{line.replace(SECRET, 'lunch is at noon')}")
    one.purge(SECRET)
    assert one.texts() == ["lunch is at noon"] and not one.holds("merger")


def test_a_copy_that_is_no_entry_of_this_project_is_named(machine, terminal):
    one, elsewhere = machine("a"), machine("a")
    elsewhere.cwd = terminal.new_project()
    elsewhere.add(SECRET, scope="project")
    entry = one("remember", SECRET, "--project")
    path = one.root / entry["file"]
    backups = [
        path.with_name("MEMORY (conflicted copy).md"),
        one.root / "MEMORY.md~",
        one.root / ".MEMORY.md.swp",
    ]
    for backup in backups:
        backup.write_text(path.read_text())
    one.type(f"\nAs we know, {SECRET.upper()}!\n")
    said = terminal.cli("forget", entry["id"], "--purge", "--agent-dir", one.root).stdout
    for holder in (*backups, one.main, one.root / elsewhere.entry(SECRET).file):
        assert str(holder.relative_to(one.root)) in said
    assert f"{entry['file']}:" not in said and "merger" not in said
    assert elsewhere.texts() == [SECRET]


def test_an_entry_that_a_correction_replaced_is_not_purged_with_it(machine):
    one = machine("a")
    one.add("the port is 8080", "the port is 9090")
    with Store(Folder(one.root)).step(Actor("user"), "test") as step:
        step.remove(one.entry("the port is 8080"), replaced_by=one.entry("the port is 9090").id)
    one.purge("the port is 9090")
    assert one.holds("port is 8080") and not one.holds("port is 9090")
