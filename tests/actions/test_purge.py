"""A purge erases an entry's words from every file."""

from pi_memory import Memory
from pi_memory._entries.history import without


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
