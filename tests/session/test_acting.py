"""Recall when the agent acts, through the `tool` frame."""

import json
import re

import pytest

from support.harness import git, shared_sidecar, until
from support.recalling import EmbeddingServer, RecallProject

REVERSIBLE = "Every schema change needs a down step"
SIGNED = "Sign off every change"
STALE = "EADDRINUSE on port 5173 means a stale vite server"


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with shared_sidecar(tmp_path_factory, "hash") as terminal:
        yield terminal


def project_with(sandbox, triggers_by_text):
    project = RecallProject(sandbox)
    entries = project.add(*triggers_by_text)
    lines = [json.dumps({"id": entry.id, "triggers": triggers_by_text[entry.text]}) for entry in entries]
    sandbox.json("cues", "--set", "-", stdin="\n".join(lines), cwd=project.path)
    project.ids = {entry.text: entry.id for entry in entries}
    return project


def given(session, **fields):
    """The texts that a tool call is given. Their marks are kept, as Pi keeps them."""
    reply = session.request("tool", fields | {"marks": session.marks})
    assert reply["type"] == "tool_ok"
    session.marks.append(reply["marks"])
    return re.findall(r"\[user\] (.*) \(\d", reply["message"])


def test_an_entry_comes_once_for_its_trigger_and_only_in_its_project(sandbox):
    project = project_with(sandbox, {REVERSIBLE: ["migrations/**"], SIGNED: ["$git commit"]})
    with RecallProject(sandbox).session() as elsewhere:
        assert given(elsewhere, paths=["migrations/1.sql"], command="git commit") == []
    with project.session() as session:
        assert session.prompt("hello")["status"].count("recalled") == 0
        assert given(session, paths=["src/a.py", "../migrations/1.sql"], command="git status") == []
        assert given(session) == []
        assert given(session, paths=[str(project.path / "migrations" / "1.sql")]) == [REVERSIBLE]
        assert given(session, command="git add . && git commit") == [SIGNED]
        reasons = until(
            lambda: (hits := session.why("hello")["injected"])[1:] and [h["reason"] for h in hits]
        )
        assert reasons == ["for its trigger migrations/**", "for its trigger $git commit"]
        session.prompt("thanks")
        assert given(session, paths=["migrations/2.sql"], command="git commit") == []


def test_paths_count_from_the_root_wherever_the_agent_stands_and_also_in_a_command(sandbox):
    project = project_with(sandbox, {REVERSIBLE: ["migrations/**"]})
    git(project.path, "init", "--quiet")
    (folder := project.path / "migrations").mkdir()
    (folder / "1.sql").touch()
    (link := sandbox.home / "link").symlink_to(project.path)
    for cwd, fields, expected in (
        (folder, {"paths": ["./1.sql"]}, [REVERSIBLE]),
        (link, {"paths": ["migrations\\1.sql"]}, [REVERSIBLE]),
        (project.path, {"command": "sed -n 1,9p migrations/1.sql"}, [REVERSIBLE]),
        (project.path, {"command": "cd migrations && cat 1.sql"}, [REVERSIBLE]),
        (project.path, {"command": "echo migrations/none \0"}, []),
    ):
        with project.session() as session:
            session.project = cwd
            assert given(session, **fields) == expected


def test_a_turn_gets_the_three_best_for_its_prompt_and_the_next_turn_the_rest(sandbox):
    rules = [f"Mind the {word} rule" for word in ("apple", "birch", "cedar", "daisy", "elder")]
    project = project_with(sandbox, {rule: ["**/*.py"] for rule in rules} | {SIGNED: ["$git commit"]})
    with project.session() as session:
        session.prompt("birch", min_relevance=1)
        session.prompt("go on")
        reply = session.request("tool", {"paths": ["a.py"], "marks": []})
        session.marks.append(reply["marks"])
        assert next(iter(reply["marks"]["seen"])) == project.ids[rules[1]]
        assert reply["message"].count("Mind the") == 3 and reply["status"].endswith("3 recalled")
        assert given(session, paths=["b.py"], command="git commit") == []
        assert "recalled" not in session.prompt("ok")["status"]
        assert len(given(session, paths=["b.py"])) == 2


def test_broad_triggers_leave_room_for_a_later_call(sandbox):
    broad = {f"Mind the {word} rule": ["**/*.py"] for word in ("apple", "birch", "cedar")}
    on_topic = {f"Invoice rounding note number {n}": [] for n in range(10)}
    project = project_with(sandbox, broad | on_topic | {SIGNED: ["$git commit"], REVERSIBLE: ["$git"]})
    with project.session() as session:
        session.prompt("invoice rounding")
        assert len(given(session, paths=["a.py"])) == 1
        assert sorted(given(session, command="git commit")) == [REVERSIBLE, SIGNED]


def test_an_entry_that_was_reworded_ticked_off_or_is_in_the_cap_does_not_come(sandbox):
    project = project_with(sandbox, {text: ["*.py"] for text in ("One", "Two", "Three", "Four")})
    with project.session() as session:
        assert given(session, paths=["a.py"], cap=session.request("cap", {})["cap"]) == []
    sandbox.json("edit", project.ids["One"], "Uno", cwd=project.path)
    sandbox.json("edit", project.ids["Two"], "--done", cwd=project.path)
    sandbox.json("forget", project.ids["Three"], cwd=project.path)
    project.add("Never edit a.py by hand")
    with project.session() as session:
        assert sorted(given(session, paths=["a.py"])) == ["Four", "Never edit a.py by hand"]


@pytest.mark.slow
def test_a_failed_command_is_the_same_event_and_nothing_is_embedded(tmp_path_factory):
    server = EmbeddingServer()
    with shared_sidecar(tmp_path_factory, "ollama", PI_MEMORY_OLLAMA_BASE_URL=server.url) as sandbox:
        project = project_with(sandbox, {STALE: [], SIGNED: ["$npm run"], REVERSIBLE: ["$npm"]})
        project.recall("wait for every vector")
        with project.session() as session:
            session.prompt("start it up")
            assert server.take_texts()
            error = "Error: listen EADDRINUSE: address already in use :::5173\n    at vite server"
            first, *others = given(session, command="npm run dev", error=error)
        assert (first, sorted(others), server.take_texts()) == (STALE, [REVERSIBLE, SIGNED], [])
    server.close()
