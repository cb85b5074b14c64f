"""/remember, /forget and /memory in real Pi."""

import os
import shutil

import pytest

from support.harness import Dialogs, git, tool, until


@pytest.fixture
def do(box):
    """Run a command with these answers to its dialogs, and return what it said."""
    box.sidecar().close()
    dialogs = Dialogs()

    def run(command, *answers):
        dialogs.answers.extend(answers)
        said = pi.say(command)
        assert not dialogs.answers
        return said

    run.dialogs = dialogs
    with box.rpc(on_dialog=dialogs) as pi:
        yield run


def test_remember_takes_a_section_and_a_scope_and_keeps_the_text_whole(box, do):
    texts = [
        "install it with npm i --global",
        "two lines\n- and <!-- id:x --> in one",
        "conventional commits",
    ]
    for head, text in zip(("--global CONV: ", "todo --project ", "prefs "), texts, strict=True):
        do(f"/remember {head}{text}")
    found = {entry["text"]: (entry["section"], entry["scope"], entry["user"]) for entry in box.json("list")}
    places = [("Conventions", "global", True), ("Todos", "project", True), ("Preferences", "global", True)]
    assert found == dict(zip(texts, places, strict=True))
    assert "Already" in do("/remember prefs conventional commits")


def test_remember_offers_to_replace_a_close_entry(box, do):
    do("/remember This repo uses npm as its package manager")
    do("/remember The staging database is reset every Monday")
    assert not do.dialogs.seen
    do("/remember The staging database is reset every Friday", False)
    assert "Replaced" in do("/remember This repo uses pnpm as its package manager", True)
    assert "uses npm" in do.dialogs.seen[-1]["message"]
    assert len(texts := box.texts()) == 3 and "This repo uses pnpm as its package manager" in texts
    assert "uses npm" in do("/memory history")


def test_forget_finds_an_entry_by_its_words_and_undo_brings_it_back(box, do):
    do("/remember Staging needs the VPN \x1b[2J")
    do("/forget vpn", "VPN", False)
    assert len(box.texts()) == 1
    assert "\x1b" not in do("/forget vpn", "VPN", True) + str(do.dialogs.seen[-1]["message"])
    assert box.texts() == []
    do("/memory undo", False)
    assert "forgot entry" in (shown := do.dialogs.seen[-1]["message"]) and "needs the VPN" in shown
    assert box.texts() == []
    do("/memory undo", True)
    assert box.texts() == ["Staging needs the VPN \x1b[2J"]
    do("/forget --purge vpn", "VPN", "No")
    assert do.dialogs.seen[-1]["options"] == ["No", "Yes"] and box.texts()
    assert "session files" in do("/forget --purge vpn", "VPN", "Yes")


def test_help_describes_every_word_that_may_follow_memory(box, do):
    do("/remember The help desk closes at five")
    do("/memory", None)
    words = [option.split(":")[0].lower() for option in do.dialogs.seen.pop()["options"]]
    for spelling in ("help", "HELP", "--help"):
        said = do(f"/memory {spelling}")
        assert all(f"/memory {word} " in said for word in [*words, "off", "on"]) and "/remember " in said
    assert "undo" in words and not do.dialogs.seen


def test_memory_browses_edits_reviews_and_explains(box, do):
    do("/remember todo Rotate the signing key")
    do("/memory", "Browse", "Rotate", "Edit", "Rotate the signing key in May")
    do("/memory search signing", "Rotate", "Make global")
    do("/memory signing", "Rotate", "Tick off")
    (entry,) = box.json("list")
    assert (entry["text"], entry["scope"], entry["done"]) == ("Rotate the signing key in May", "global", True)

    (box.agent_dir / "pi-memory.env").write_text("PI_MEMORY_REVIEW=1\n")
    box.llm.script.extend(
        tool("memory_save", text=text) for text in ("Builds need Node 24", "Lint is optional")
    )
    do("note those")
    assert len(box.texts()) == 1
    assert "Still waiting for review: 0" in do("/memory review", "Approve", "Reject")
    assert sorted(box.texts()) == ["Builds need Node 24", "Rotate the signing key in May"]

    do("which Node version do builds need?")
    for said in (do("/memory why"), box.cli("why").stdout):
        assert "which Node version" in said and "Builds need Node 24" in said and " ms" in said
    assert "relevance" in do("/memory why node version for builds")


def test_a_save_in_pi_reaches_the_remote_by_itself_and_memory_sync_reports(box, remote):
    box.set(embedder="hash", auto_sync=1)
    box.json("sync", "init", remote)
    with box.rpc() as pi:
        pi.say("/remember Staging needs the VPN")
        until(lambda: "needs the VPN" in git(remote, "log", "--all", "--patch"))
        assert "0 received" in pi.say("/memory sync")


def test_a_user_without_the_command_on_path_is_told_once_how_to_get_it(box):
    box.set(embedder="hash")
    folders = box.env["PATH"].split(os.pathsep)
    box.env["PATH"] = os.pathsep.join(f for f in folders if not shutil.which("pi-memory", path=f))
    box.sidecar().close()
    for times in (1, 0):
        with box.rpc() as pi:
            pi.prompt("hello")
            assert sum("bin/pi-memory install" in notice for notice in pi.notices()) == times
