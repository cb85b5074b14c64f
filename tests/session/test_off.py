"""Off means nothing given and nothing kept; an ephemeral session is given memory and keeps nothing."""

import pytest

from support.harness import files_holding, git, repo
from support.learning import LearningFolder, export

FACT = "Staging deploys fail unless the VPN is connected"
SECRET = "why do staging deploys of the merger fail without the VPN?"


@pytest.fixture
def folder(terminal):
    learning = LearningFolder(terminal)
    repo(learning.cwd)
    learning.run("remember", FACT)
    return learning


def live_a_session(folder, **options):
    """Send every event of a session, and return all that its model was given."""
    session = folder.session(SECRET)
    with folder.sidecar() as sidecar:
        sidecar.ask("start", session, **options)
        given = [
            sidecar.ask("cap", session, **options)["cap"]["text"],
            sidecar.ask("preflight", session, prompt=SECRET, **options)["message"],
            sidecar.ask("failure", session, output=f"error: {FACT}", marks=[], **options)["message"],
        ]
        sidecar.ask("ingest", session, compaction="c", export=export("The merger is secret."), **options)
        sidecar.ask("settle", session, prompt=SECRET, reply="We decided on the merger VPN.", **options)
    return given


@pytest.mark.slow
def test_with_memory_on_a_session_is_given_the_fact_and_is_kept(folder):
    assert all(FACT in text for text in live_a_session(folder))
    assert files_holding(folder.root, "merger") and folder.queued() == 1


@pytest.mark.slow
@pytest.mark.parametrize("how", ["project", "variable", "spoiled variable"])
def test_off_gives_nothing_and_keeps_nothing(folder, how):
    settings = {"project": {}, "variable": {"off": 1}, "spoiled variable": {"off": "yes please"}}[how]
    if how == "project":
        folder.run("off")
    assert live_a_session(folder, settings=settings) == ["", "", ""]
    assert not files_holding(folder.root, "merger") and not folder.queued() and not folder.llm.requests


@pytest.mark.slow
def test_an_ephemeral_session_is_given_memory_and_keeps_nothing(folder):
    assert all(FACT in text for text in live_a_session(folder, ephemeral=True))
    assert not files_holding(folder.root, "merger") and not folder.queued() and not folder.llm.requests
    assert folder.run("topics", "list") == []


def test_off_holds_in_a_projects_worktrees_and_in_no_other_project_until_on(folder):
    terminal = folder.terminal
    git(folder.cwd, "worktree", "add", "-q", folder.home / "tree")
    folder.run("off")
    assert "pi-memory on" in terminal.json("status", cwd=folder.home / "tree")["off"]
    assert not terminal.json("status", cwd=repo(folder.home / "other"))["off"]
    folder.run("on")
    assert not folder.run("status")["off"]


@pytest.mark.slow
@pytest.mark.parametrize("change", [("set-url", "origin", "git@example.com:b/new.git"), ("remove", "origin")])
def test_off_outlasts_a_change_of_remote_and_on_then_leaves_the_old_remote_off(folder, change):
    git(folder.cwd, "remote", "add", "origin", old := "git@example.com:a/old.git")
    folder.run("remember", "--global", f"{FACT} at home")
    folder.run("off")
    git(folder.cwd, "remote", *change)
    assert live_a_session(folder) == ["", "", ""] and not files_holding(folder.root, "merger")
    folder.run("remember", "Saving records the checkout as a new project")
    assert folder.run("status")["off"]
    folder.run("on")
    assert not folder.run("status")["off"]
    assert folder.terminal.json("status", cwd=repo(folder.home / "clone", old))["off"]


def test_on_works_straight_after_a_change_of_remote(folder):
    git(folder.cwd, "remote", "add", "origin", "git@example.com:a/old.git")
    folder.run("off")
    git(folder.cwd, "remote", "set-url", "origin", "git@example.com:b/new.git")
    folder.run("on")
    assert not folder.run("status")["off"]


def test_while_off_the_user_may_look_and_a_model_may_do_nothing(folder):
    folder.run("off")
    assert folder.texts() == [FACT] and folder.run("recall", SECRET)
    assert "pi-memory on" in folder.terminal.cli("context", SECRET, cwd=folder.cwd).stderr
    for command in (["on"], ["list"], ["search", "VPN"], ["remember", "A fact"]):
        done = folder.terminal.cli(*command, env={"PI_SESSION_ID": "s"})
        assert done.returncode == 1 and "off" in done.stderr


def test_sessions_queued_earlier_wait_while_their_project_is_off(folder):
    folder.queued_session("Words.")
    folder.run("off")
    assert folder.drain().waiting == 1 and not folder.llm.requests
    folder.run("on")
    assert folder.drain().sessions == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "prompt",
    [
        '<file name="/a.txt">\nthe merger\n</file>\nsummarise the report',
        '<file name="/a.txt">\n<file name="x">a</file> merger </file> merger\n</file>\nsummarise the report',
        '<skill name="s" location="/s">\nthe merger\n</skill>\n\nsummarise the report',
        '/skill:s <file name="/a.txt">the merger</file>summarise the report',
    ],
)
def test_only_the_users_words_reach_a_title_a_trace_or_the_helper(folder, prompt):
    session = folder.session(prompt)
    with folder.sidecar() as sidecar:
        sidecar.ask("preflight", session, prompt=prompt)
        sidecar.ask("settle", session, prompt=prompt, reply="Done.")
    folder.drain()
    assert [topic["title"].lower() for topic in folder.run("topics", "list")] == ["summarise the report"]
    assert "summarise" in folder.sent() and "merger" not in folder.sent()
    assert not files_holding(folder.root, "merger")
