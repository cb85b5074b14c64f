"""What a new user reads and types at the command line."""

import re
import sys

from pi_memory._cli import cli

from support.harness import repo


def test_help_lists_every_command_once_and_whole_with_the_daily_ones_first(terminal):
    shown = terminal.cli("--help").stdout.partition("Every day:")[2]
    names = re.findall(r"^  ([a-z-]+)\b", shown, re.M)
    assert names[0] == "remember" and sorted(names) == sorted(cli.commands)
    for command in cli.commands.values():
        assert "".join(command.help.split()) in "".join(shown.split())
    assert not re.search("sidecar|preflight|ledger", shown)


def test_remember_and_edit_take_unquoted_words(terminal):
    entry = terminal.json("remember", "Staging", "needs", "the", "VPN", "--section", "conv")
    assert (entry["text"], entry["section"]) == ("Staging needs the VPN", "Conventions")
    terminal.json("edit", entry["id"], "Staging", "needs", "no", "VPN")
    assert terminal.texts() == ["Staging needs no VPN"]


def test_remember_names_a_close_entry_and_keeps_both(terminal):
    old = terminal.json("remember", "This repo uses npm as its package manager")
    assert "close entry" not in terminal.cli("remember", "The staging database is reset on Mondays").stdout
    said = terminal.cli("remember", "This repo uses pnpm as its package manager").stdout
    assert old["text"] in said and f"pi-memory forget {old['id']}" in said
    assert len(terminal.texts()) == 3


def test_show_gives_an_entry_with_its_cues_and_its_history(terminal):
    id_ = terminal.json("remember", "Staging needs the VPN")["id"]
    terminal.json("edit", id_, "--section", "conv")
    terminal.json("cues", "--set", "-", stdin=f'{{"id": "{id_}", "cues": ["why does the deploy hang?"]}}')
    shown = terminal.cli("show", id_).stdout
    for words in ("Staging needs the VPN", "Cue: why does the deploy hang?", "by you", '"Conventions"'):
        assert words in shown
    assert [change["op"] for change in terminal.json("show", id_)["history"]] == ["add", "edit"]
    missing = terminal.cli("show", "0123456789ab")
    assert missing.returncode == 1 and "0123456789ab" in missing.stderr


def test_list_keeps_to_a_section(terminal):
    terminal.json("remember", "Staging needs the VPN")
    terminal.json("remember", "Rotate the key", "--section", "todo")
    assert terminal.texts("--section", "TODOS") == ["Rotate the key"]
    assert terminal.cli("list", "--section", "prefs").stdout == "No entries in Preferences.\n"
    assert "Findings" in terminal.cli("list", "--section", "recipes").stderr


def test_open_hands_the_file_to_the_editor(terminal):
    editor = terminal.home / "editor.py"
    editor.write_text("import sys\nopen(sys.argv[1], 'a').write('\\n- Typed in the editor\\n')")
    assert terminal.cli("open", env={"VISUAL": f"{sys.executable} {editor}"}).returncode == 0
    [entry] = terminal.json("list")
    assert (entry["text"], entry["scope"]) == ("Typed in the editor", "project")
    assert terminal.json("open", entry["id"])["path"] == terminal.json("status")["project_memory_file"]
    assert terminal.json("open", "--global")["path"] == str(terminal.folder / "MEMORY.md")


def test_status_leads_with_whether_memory_works(terminal):
    assert terminal.cli("status").stdout.startswith("Memory works.")
    (terminal.agent_dir / "pi-memory.env").write_text("PI_MEMORY_TOP_K=many\n")
    verdict, problem, *_ = terminal.cli("status").stdout.splitlines()
    assert verdict == "Memory needs attention: 1 problem." and "PI_MEMORY_TOP_K" in problem


def test_why_says_that_a_new_session_has_an_entry_already(terminal):
    terminal.json("remember", "Background work uses arq, not Celery.")
    had, _, added = terminal.cli("why", "does background work use arq?").stdout.partition("Recalled")
    assert "has it already" in had and "not Celery" in had and "nothing more" in added


def test_off_says_that_it_covers_subfolders_only_in_a_repository(terminal):
    assert "subfolder" in terminal.cli("off").stdout
    assert "subfolder" not in terminal.cli("off", cwd=repo(terminal.home / "other")).stdout
