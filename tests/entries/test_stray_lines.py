"""What is in MEMORY.md and is no entry: it joins none, nothing is lost, and `status` says where it is."""

import json
import shutil

import pytest

from pi_memory import PiMemoryError

from support import DATA

ID = "<!-- id:aaaaaaaaaaaa ts:2026-01-02T03:04:05.006 -->"
CONFLICT = f"""## Conventions

- Typed
<<<<<<< HEAD
- Use npm
### Never
- Force-push
||||||| base
=======
- Use pnpm {ID}
>>>>>>> theirs
"""


def status_of(terminal, text):
    terminal.folder.mkdir(parents=True, exist_ok=True)
    (terminal.folder / "MEMORY.md").write_text(text)
    return terminal.json("status")


def test_conflict_markers_join_no_entry_and_both_sides_stay_in_use(terminal):
    [problem] = status_of(terminal, CONFLICT)["problems"]
    assert "MEMORY.md, line 4 (also line 8, 9, 11): git's conflict markers" in problem
    terminal.json("remember", "New", "--section", "conventions", "--global")
    found = [(entry["context"], entry["text"]) for entry in terminal.json("list")]
    assert found == [("", "Typed"), ("", "Use npm"), ("Never", "Force-push"), ("", "Use pnpm"), ("", "New")]
    assert (terminal.folder / "MEMORY.md").read_text().startswith(CONFLICT)


@pytest.mark.parametrize(
    "hidden",
    [
        "<!-- - Old -->",
        f"<!-- - Old {ID} -->",
        f"<!-- - [user] Old {ID}",
        f"<!--\n- Old {ID}\n- Older\n-->",
        f"  <!-- - Old {ID} -->",
        f"- <!-- Old {ID} -->",
        "- <!-- Old -->",
    ],
)
@pytest.mark.parametrize("comment", ["", " <!-- id:bbbbbbbbbbbb ts:x -->"])
def test_a_commented_out_entry_is_gone_and_named(terminal, hidden, comment):
    status = status_of(terminal, f"- Live{comment}\n{hidden}\n- Next\n")
    assert terminal.texts() == ["Live", "Next"] and status["problems"] == []
    [note] = status["notes"]
    assert "MEMORY.md, line 2: an entry that is commented out" in note


@pytest.mark.parametrize(
    ("bullet", "text"),
    [
        ("- Live <!-- ask first -->", "Live"),
        (f"- Live {ID} <!-- ask first -->", "Live"),
        ("- Live\n  <!-- ask first -->\n  and more", "Live\nand more"),
    ],
)
def test_a_comment_in_an_entry_is_not_its_text_and_outlives_it(memory, main, entries_of, bullet, text):
    [entry] = entries_of(bullet + "\n")
    assert entry.text == text
    memory.edit(entry.id, done=True)
    assert memory.edit(entry.id, "Reworded").text == "Reworded"
    memory.forget(entry.id)
    assert main.read_text().strip() == "<!-- ask first -->"


@pytest.mark.parametrize(
    "text", ["Put <!-- toc --> on top", "End with `<!-- toc -->`", "Begin with:\n```html\n<!-- toc -->\n```"]
)
def test_a_comment_that_an_entry_speaks_of_stays(read, text):
    assert read("- " + text.replace("\n", "\n  ")) == [("Findings", text)]


@pytest.mark.slow
def test_prose_is_a_note_and_no_problem(terminal):
    text = (
        "# Memory\n\nDeploys need the VPN.\n\n## Todos\n\nDo not:\n- Rebase\n\n| a | b |\n\n**Ask first**\n"
    )
    status = status_of(terminal, text)
    [note] = status["notes"]
    assert "MEMORY.md, line 3 (also line 10, 12): prose" in note and status["problems"] == []
    shown = terminal.cli("status")
    assert shown.returncode == 0 and note in shown.stdout
    assert terminal.cli("remember", "New").stderr == terminal.cli("list").stderr == ""
    reply = terminal.sidecar().call("preflight", session="s", cwd=terminal.project, prompt="rebase it")
    assert "prose" not in json.dumps(reply)


def test_our_template_and_the_originals_hints_are_not_prose(terminal):
    shutil.copytree(DATA / "legacy" / "pi-memory-data", terminal.folder)
    terminal.json("remember", "In a new file", "--project")
    assert terminal.json("status", env={"PI_MEMORY_CAP_CHARS": "100000"})["notes"] == []
    shutil.rmtree(terminal.folder)
    assert status_of(terminal, "# Memory\n\n## Todos\n\n<!-- Open items,\n  one a line -->\n")["notes"] == []


def test_a_saved_entry_that_does_not_take_its_lead_in_is_named(terminal):
    [note] = status_of(terminal, f"## Conventions\nDo not:\n- Rebase\n- Use pnpm {ID}\n")["notes"]
    assert "line 4: a saved entry" in note
    assert [entry["context"] for entry in terminal.json("list")] == ["Do not:", ""]


@pytest.mark.parametrize("line", ["\x1b[1;32m- Green\x1b[0m", "\x1b[32m-\x1b[m Green", "\ufeff- Green"])
def test_a_bullet_behind_colour_codes_is_an_entry_of_its_own(memory, entries_of, line):
    plain, green = entries_of(f"- Plain\n{line}\n")
    assert (plain.text, green.text) == ("Plain", "Green")
    assert memory.edit(green.id, done=True).done


def test_nothing_is_written_through_a_link_to_a_drive_that_is_away(terminal):
    terminal.folder.mkdir(parents=True)
    (terminal.folder / "MEMORY.md").symlink_to(target := terminal.home / "drive" / "notes" / "MEMORY.md")
    refused = terminal.cli("remember", "Global", "--global")
    assert refused.returncode == 1 and f"MEMORY.md links to {target}" in refused.stderr
    for command in (["remember", "Local", "--project"], ["init"], ["consolidate", "--force"]):
        terminal.cli(*command)
    assert f"MEMORY.md links to {target}" in terminal.json("status")["problems"][0]
    assert not (terminal.home / "drive").exists() and not list(terminal.folder.glob("auto-*"))
    target.parent.mkdir(parents=True)
    target.write_text("- Back\n")
    assert terminal.texts() == ["Back", "Local"] and terminal.json("status")["problems"] == []


def test_a_projects_folder_may_be_such_a_link_too(terminal):
    folder = (terminal.folder / terminal.json("remember", "Local", "--project")["file"]).parent
    shutil.rmtree(folder)
    folder.symlink_to(terminal.home / "drive" / "project")
    assert "links to" in terminal.cli("remember", "More", "--project").stderr
    assert f"{folder} links to" in terminal.json("status")["problems"][0]
    assert not (terminal.home / "drive").exists()


@pytest.mark.slow
def test_sync_neither_writes_through_a_broken_link_nor_takes_it_for_a_deletion(two, home):
    first, second = two
    second.add("From the other machine")
    second.sync()
    first.main.unlink()
    first.main.symlink_to(home / "drive" / "MEMORY.md")
    with pytest.raises(PiMemoryError, match="links to"):
        first.sync()
    second.sync()
    assert len(second.texts()) == 3 and not (home / "drive").exists()


RUNS = ["`", "~", "*", "_", "\\", "[", "#", "-", "=", " ", "<!--", "<!-- -->", "` ", "\x1b[", "\n", "\nA:"]


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.timeout(60)
def test_a_long_run_of_one_mark_is_read_and_hides_no_entry(entries_of, run):
    """A reader that is quadratic in a run would need minutes here."""
    marks = run * (200_000 // len(run) if "\n" not in run else 10_000)
    found = entries_of(f"- First\n\n{marks}x`\n\n---{marks}x\n\n# {marks}x\n- {marks}x\n\n## Todos\n- Last\n")
    assert (found[0].text.partition("\n")[0], found[-1].text) == ("First", "Last")
