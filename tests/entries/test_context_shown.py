"""Wherever a model or the user sees an entry, they see its context, masked."""

import json
from contextlib import closing

import pytest

from support.conversation import Conversation
from support.harness import shared_sidecar
from support.learning import LearningFolder, export, shown_in

SECRET = "ghp_" + "a1B2" * 9
FILE = f"""## Conventions

- Sign commits

### Never on staging {SECRET}

- Force-push to main
- Force-push tags
"""
CONTEXT = "Never on staging [REDACTED]"


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with shared_sidecar(tmp_path_factory, "hash") as terminal:
        yield terminal


@pytest.fixture
def chat(sidecar):
    (sidecar.folder / "MEMORY.md").write_text(FILE)
    with closing(Conversation(sidecar, sidecar.new_project())) as conversation:
        yield conversation


def assert_grouped(text):
    """The context comes once, and exactly its two entries follow it."""
    above, below = text.split(f'Under "{CONTEXT}":\n')
    assert "Force-push" not in above and below.count("Force-push") == 2 and "Sign commits" not in below
    assert SECRET not in text


def test_the_cap_recall_and_search_give_it_once_for_its_group(chat):
    assert_grouped(chat.request("cap", {})["cap"]["text"])
    assert_grouped(chat.tool("memory_search", query="force-push"))
    assert_grouped(chat.prompt("may I force-push and sign commits?", min_relevance=0)["message"])


def test_the_query_frame_gives_it_with_each_result(chat):
    best = chat.request("query", {"query": "force-push to main"})["results"][0]
    assert (best["context"], best["content"]) == (CONTEXT, f"[Conventions] {CONTEXT}: Force-push to main")


def test_a_changed_heading_is_a_changed_entry_and_is_matched_at_once(chat, sidecar):
    chat.prompt("force-push", min_relevance=0)
    (sidecar.folder / "MEMORY.md").write_text(FILE.replace("Never on staging", "Allowed in sandboxes"))
    message = chat.prompt("hello")["message"]
    assert "Changed since" in message and message.count("Allowed in sandboxes") == 1
    assert "Sign commits" not in message and chat.prompt("hello")["message"] == ""
    results = chat.request("query", {"query": "sandboxes"})["results"]
    assert ["Force-push" in result["content"] for result in results] == [True, True]


def test_contexts_count_towards_the_caps_budget(chat, sidecar):
    parts = (f"## Never in part {n} {'of the system ' * 10}\n- Rule {n}\n" for n in range(300))
    (sidecar.folder / "MEMORY.md").write_text("".join(parts))
    cap = chat.request("cap", {})["cap"]
    assert 7000 < len(cap["text"]) < 8000 and cap["text"].count("Under ") == len(cap["seen"])


def test_the_user_sees_it_in_every_listing(chat, sidecar):
    for command in (["list"], ["search", "force-push"], ["export"], ["list", "--json"]):
        shown = sidecar.cli(*command).stdout
        assert CONTEXT in shown and SECRET not in shown, command
    shown = json.dumps(chat.command("memory", "search force-push"))
    assert "Never on staging" in shown and SECRET not in shown


def test_moving_an_entry_writes_no_secret_of_its_heading_elsewhere(machine):
    here = machine("a")
    here.root.mkdir()
    here.main.write_text(FILE)
    here.edit("Force-push tags", scope="project")
    assert here.entry("Force-push tags").context == CONTEXT
    here.main.unlink()
    assert not here.holds(SECRET)


def test_the_drain_shows_it_and_holds_no_agreeing_fact_for_review(terminal):
    folder = LearningFolder(terminal)
    folder.root.mkdir(parents=True)
    folder.main.write_text(FILE.replace("Force-push tags", "Delete tags"))
    folder.queued_session("Do not force-push to main.", "Noted.")
    folder.llm.default = export("Never force-push to main")
    folder.drain()
    assert folder.sent().count(CONTEXT) == 1 and SECRET not in folder.sent()
    assert folder.waiting() == []


def test_consolidation_shows_it_and_never_merges_across_contexts(terminal):
    folder = LearningFolder(terminal)
    folder.root.mkdir(parents=True)
    line = "- {} <!-- id:{} ts:2026-01-02T03:04:05 -->\n".format
    folder.main.write_text(
        "## Conventions\n"
        + line("Force-push to the main branch", "plain")
        + f"### Never on staging {SECRET}\n"
        + line("Force-push to the main branch", "never")
        + line("Force-push to the main branch there", "again")
    )
    operations = [
        {"op": "merge", "ids": ["plain", "never"]},
        {"op": "replace", "old": "never", "by": "plain"},
    ]
    folder.llm.default = json.dumps({"operations": operations})
    folder.consolidate("--force")
    assert [entry.id for entry in folder.entries()] == ["plain", "never", "again"]
    assert "again" in shown_in(folder.llm.requests[0]).values()
    assert folder.sent().count(CONTEXT) == 1 and SECRET not in folder.sent()


@pytest.mark.parametrize("reviewed", [True, False])
def test_a_learned_correction_does_not_go_under_the_heading_that_it_overturns(terminal, reviewed):
    folder = LearningFolder(terminal)
    folder.root.mkdir(parents=True)
    folder.main.write_text("## Never\n- Force-push" + ("" if reviewed else " <!-- id:a1 ts:x -->"))
    [old] = folder.entries()
    folder.queued_session("Force-pushing is fine now.", "Noted.")
    folder.llm.default = export(f"Force-pushing is fine. [replaces {old.id}]")
    folder.drain()
    if reviewed:
        assert "(Never) Force-push" in terminal.cli("review").stdout
        folder.run("review", "approve", "--all")
    assert [entry.full_text for entry in folder.entries()] == ["Force-pushing is fine."]
    folder.run("undo")
    assert [entry.full_text for entry in folder.entries()] == ["Never: Force-push"]


def test_an_agents_rewording_keeps_the_context_through_review(chat, sidecar):
    old = next(entry for entry in sidecar.json("list") if entry["text"] == "Force-push tags")
    chat.tool("memory_save", text="Force-push or delete tags", replaces=old["id"])
    assert f"({CONTEXT}) Force-push or delete tags" in sidecar.cli("review").stdout
    sidecar.json("review", "approve", "--all")
    new = sidecar.json("list")[-1]
    assert (new["id"], new["context"], new["text"]) == (old["id"], CONTEXT, "Force-push or delete tags")
