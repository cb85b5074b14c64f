"""Correcting memory: history, undo and purge, and all of it against a plain model."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pi_memory import Memory, PiMemoryError
from pi_memory._entries.history import without
from pi_memory._entries.model import SECTIONS
from pi_memory._facade.facade import Facade


@pytest.fixture(autouse=True)
def lexical(home, monkeypatch):
    monkeypatch.setenv("PI_MEMORY_EMBEDDER", "hash")


def texts(memory):
    return sorted(entry.text for entry in memory.entries())


def test_undo_of_a_named_step_keeps_later_edits():
    memory = Memory()
    one, _ = memory.remember_many(["one", "two"])
    memory.remember("three")
    memory.edit(one.id, "uno")
    memory.undo(memory.history()[0].step)
    assert texts(memory) == ["three", "uno"]
    with pytest.raises(PiMemoryError, match="undone already"):
        memory.undo(memory.history()[0].step)


BY_HAND = "## Conventions\n\n### Never\n\n* force-push\n* twin\n* twin\n\n## Staging\n1. [ ] port\n   8100\n"


@pytest.mark.parametrize("at", range(4))
@pytest.mark.parametrize("change", [None, {"done": True}, {"section": "Todos"}])
def test_undo_puts_a_typed_bullet_back_where_and_as_it_stood(home, at, change):
    (home / "MEMORY.md").write_text(BY_HAND)
    memory = Memory(home)
    entry = memory.entries()[at]
    memory.edit(entry.id, **change) if change else memory.forget(entry.id)
    memory.undo()
    restored = (home / "MEMORY.md").read_text().partition("\n## Todos")[0]
    assert restored.replace("* [ ] ", "* ") == BY_HAND


def test_a_bullet_typed_under_a_models_entry_is_protected(home, monkeypatch):
    monkeypatch.setenv("PI_SESSION_ID", "s1")
    entry, path = Memory(home).remember("learned"), home / "MEMORY.md"
    path.write_text(path.read_text().replace("-->\n\n## Todos", "-->\n  - my own note\n\n## Todos"))
    with pytest.raises(PiMemoryError, match="review"):
        Memory(home).forget(entry.id)


def test_a_purge_takes_along_what_was_merged_into_the_entry(home):
    (home / "MEMORY.md").write_text(
        "- Gate is QUOKKA <!-- id:aaaaaa ts:x -->\n- gate is quokka. <!-- id:bbbbbb ts:x -->\n"
    )
    memory = Facade(home)
    memory.upkeep().consolidate(force=True, cron=False, dry_run=False)
    (entry,) = memory.entries()
    memory.forget(entry.id, purge=True)
    assert len(memory.history()) > 1 and "quokka" not in str(memory.history()).lower()


def test_a_purge_blanks_quotes_and_no_other_words():
    text = "The northern contract ends in May"
    assert without(f"So: {text}.", [text]) == "So: [PURGED]."
    assert without("About The northern contr…", [text]) == "About [PURGED]"
    assert without("Run the latest test", ["test"]) == "Run the latest test"


def test_a_proposal_is_judged_against_the_entry_as_it_is_now(monkeypatch):
    user = Facade()
    one, two = user.remember_many(["Deploy on Fridays", "We use npm"])
    monkeypatch.setenv("PI_SESSION_ID", "s1")
    Facade().drop(one.id)
    Facade().change(two.id, "We use yarn")
    user.edit(one.id, "Never deploy on Fridays")
    user.edit(two.id, "We use pnpm")
    (proposal,) = user.waiting()
    assert proposal.other.text == "We use pnpm"
    user.decide(proposal.id, "keep-both")
    assert texts(user) == ["Never deploy on Fridays", "We use pnpm", "We use yarn"]
    user.undo()
    Facade().change(two.id, "We use yarn")
    user.decide(user.waiting()[0].id, "approve")
    assert {e.text: e.user for e in user.entries()} == {"Never deploy on Fridays": True, "We use yarn": False}


def test_a_batch_is_saved_whole_or_not_at_all():
    with pytest.raises(PiMemoryError, match="empty"):
        Memory().remember_many(["one", ""])
    assert texts(Memory()) == []


def test_the_agents_shell_cannot_get_round_the_rules(home, monkeypatch):
    (other := home / "other").mkdir()
    own, far = Memory().remember("mine"), Memory(cwd=other).remember("far")
    Memory().forget(Memory().remember("wrong").id)
    monkeypatch.setenv("PI_SESSION_ID", "s1")
    agent = Memory()
    refused = [
        lambda: agent.edit(own.id, "theirs"),
        lambda: agent.edit(own.id, done=True),
        lambda: agent.forget(own.id),
        lambda: agent.forget(own.id, purge=True),
        lambda: agent.forget(far.id),
        lambda: agent.remember("Wrong."),
        agent.undo,
    ]
    for act in refused:
        with pytest.raises(PiMemoryError):
            act()
    agent.forget(agent.remember("learned").id)
    learned = agent.remember("\ufeff[user] [x] [user] learned")
    assert sorted(e.text for e in agent.entries(everywhere=True)) == ["learned", "mine"] and not learned.user
    monkeypatch.setenv("PI_SESSION_ID", "s2")
    with pytest.raises(PiMemoryError, match="Only the user"):
        Memory().undo()
    assert [(change.who, change.session) for change in agent.history(learned.id)] == [("agent", "s1")]


def test_a_purge_leaves_the_text_in_no_file_even_with_a_sidecar_running(box):
    entry = box.json("remember", "The zebrafish cluster is behind gateway quokka7")
    box.json("edit", entry["id"], "The zebrafish cluster is behind gateway wombat9")
    frames = box.sidecar()
    turn = {"session": "s", "cwd": box.project, "prompt": "how do I reach the zebrafish cluster?"}
    assert "wombat9" in frames.call("preflight", **turn)["message"]
    frames.call(
        "settle", **turn, reply="I decided to go through it: The zebrafish cluster is behind gateway wombat9"
    )
    frames.call("command", name="nothing")
    said = box.cli("forget", entry["id"], "--purge").stdout
    assert "session files" in said and "git history" in said
    assert "wombat9" not in frames.call("preflight", **turn)["message"]
    box.cli("stop")
    stored = {path: path.read_bytes() for path in (box.home / ".pi").rglob("*") if path.is_file()}
    assert [path for path, data in stored.items() if b"wombat9" in data or b"quokka7" in data] == []
    assert "cannot be undone" in box.cli("undo").stderr


class Model(RuleBasedStateMachine):
    """The store beside a dict of id to (text, section, scope), and a stack of the steps to undo."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=os.environ["HOME"]))
        self.memory = Memory(self.root / "memory", self.root)
        self.memory.remember_many([f"filler {n}" for n in range(132)], scope="global")
        self.live = self.stored()
        self.steps, self.number = [], 0

    def stored(self):
        return {e.id: (e.text, e.section, e.scope) for e in self.memory.entries()}

    def fresh(self, shape="{}"):
        self.number += 1
        return shape.format(f"word{self.number}x")

    def choose(self, at):
        return list(self.live)[-1 - at % len(self.live)]

    def did(self, id_, after):
        if self.live.get(id_) != after:
            self.steps.append((id_, self.live.get(id_), after))
        self.put(id_, after)

    def put(self, id_, state):
        self.live.pop(id_, None)
        self.live |= {id_: state} if state else {}

    places = {"section": st.sampled_from(SECTIONS), "scope": st.sampled_from(["global", "project"])}  # noqa: RUF012
    shapes = st.sampled_from(["{}", "{} 设备\n- second line", "<!-- id:x --> {}"])
    recent = st.integers(0, 4)

    @rule(shape=shapes, **places)
    def remember(self, shape, section, scope):
        text = self.fresh(shape)
        self.did(self.memory.remember(text, section=section, scope=scope).id, (text, section, scope))

    @rule(at=recent, shape=shapes, **places)
    def edit(self, at, shape, section, scope):
        id_, text = self.choose(at), self.fresh(shape)
        self.memory.edit(id_, text, section=section, scope=scope)
        self.did(id_, (text, section, scope))

    @rule(at=recent)
    def forget(self, at):
        self.memory.forget(id_ := self.choose(at))
        self.did(id_, None)

    @precondition(lambda self: self.steps)
    @rule()
    def undo(self):
        self.memory.undo()
        id_, before, after = self.steps.pop()
        if self.live.get(id_) == after:
            self.put(id_, before)

    @rule()
    def type_a_bullet(self):
        text, path = self.fresh(), self.root / "memory" / "MEMORY.md"
        path.write_text(path.read_text().replace("## Todos\n", f"## Todos\n* {text}\n"))
        (id_,) = self.stored().keys() - self.live.keys()
        self.put(id_, (text, "Todos", "global"))

    @rule(at=recent)
    def delete_a_line(self, at):
        text = self.live[id_ := self.choose(at)][0]
        if text.isalnum():
            (path,) = [self.root / "memory" / e.file for e in self.memory.entries() if e.id == id_]
            path.write_text("".join(line for line in path.read_text().splitlines(True) if text not in line))
            self.put(id_, None)

    @rule(at=recent)
    def reindex(self, at):
        assert self.memory.reindex() == len(self.live)
        found = [match.entry.id for match in self.memory.search(self.live[self.choose(at)][0], limit=5)]
        assert self.choose(at) in found and set(found) <= self.live.keys()

    @invariant()
    def agrees(self):
        assert self.stored() == self.live

    def teardown(self):
        self.memory.close()


def test_the_store_agrees_with_a_plain_model():
    run_state_machine_as_test(Model, settings=settings(max_examples=25, stateful_step_count=25))
