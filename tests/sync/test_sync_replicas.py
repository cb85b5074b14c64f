"""Three machines make random changes and sync in random order. They converge, and nothing is lost."""

import itertools
import random

import pytest

from support.machines import Machine, git, settle

STEPS = 70
SECTIONS = ("Preferences", "Conventions", "Findings", "Todos")


class Run:
    """Every text is unique, so one that nobody edited away or removed must be live at the end."""

    def __init__(self, seed):
        self.random, self._numbers = random.Random(seed), itertools.count()
        self.written, self.retired, self.purged = set(), set(), set()
        self.prose, self.decisions = set(), set()
        self.contested = set()
        """The ids that someone may bring back by moving them while another removes them."""

    def fresh(self, record):
        record.add(text := f"{self.random.choice(['fact', '事实'])} {next(self._numbers)};")
        return text

    def step(self, machine):
        actions = [
            self.add,
            self.type,
            self.write_prose,
            self.decide,
            Machine.sync,
            Machine.sync,
            Machine.sync,
        ]
        changes = [self.edit, self.edit, self.forget, self.purge, self.move, self.refile, self.delete_line]
        action = self.random.choice(actions + changes)
        if action not in changes:
            action(machine)
        elif entries := sorted(machine.entries(), key=lambda entry: (len(entry.text), entry.text)):
            action(machine, self.random.choice(entries[: self.random.choice([4, 4, len(entries)])]))

    def add(self, machine):
        texts = [self.fresh(self.written) for _ in range(self.random.choice([1, 1, 2, 60]))]
        machine.add(
            *texts,
            section=self.random.choice(SECTIONS),
            scope=self.random.choice(["global", "global", "project"]),
        )

    def type(self, machine):
        machine.type(f"* {self.fresh(self.written)}", f"## {self.random.choice(SECTIONS)}\n")

    def write_prose(self, machine):
        machine.type(f"\nA note: {self.fresh(self.prose)}\n", f"## {self.random.choice(SECTIONS)}\n")

    def decide(self, machine):
        id_ = self.random.choice(["t1", "t2"])
        earlier = machine.topics().get(id_, {}).get("decisions", [])
        decision = {"at": len(self.decisions), "text": self.fresh(self.decisions)}
        machine.topic(id_, decisions=[*earlier, decision])

    def edit(self, machine, entry):
        self.retired.add(entry.text)
        machine.edit(entry.text, text=self.fresh(self.written))

    def forget(self, machine, entry):
        self.retired.add(entry.text)
        machine.forget(entry.text)

    def delete_line(self, machine, entry):
        self.retired.add(entry.text)
        machine.delete_line(entry.text)

    def purge(self, machine, entry):
        self.retired.add(entry.text)
        self.purged.add(entry.id)
        machine.purge(entry.text)

    def move(self, machine, entry):
        self.contested.add(entry.id)
        machine.edit(entry.text, section=self.random.choice(SECTIONS))

    def refile(self, machine, entry):
        machine("consolidate", "--force")


def descendants(texts, ids):
    """With the later wordings of their twins: a purge takes a twin that its author had not seen."""
    family = set().union(*(ids[text] for text in texts))
    found = {text for text in ids if ids[text] & family}
    return found if found == texts else descendants(found, ids)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [28, 44, 50])
def test_three_replicas_converge_with_nothing_lost(machine, remote, seed):
    run = Run(seed)
    machines = [machine(name) for name in "abc"]
    for machine in machines:
        machine.add(run.fresh(run.written))
        machine.join(remote)
    ids = {entry.text: {entry.id} for entry in machine.entries()}
    for _ in range(STEPS):
        run.step(machine := run.random.choice(machines))
        for entry in machine.entries():
            ids.setdefault(entry.text, set()).add(entry.id)
    settle(*machines)
    tip = git("-C", remote, "rev-parse", "HEAD")
    for machine in machines:
        machine.sync()
        assert machine.topics() == machines[0].topics()
    assert git("-C", remote, "rev-parse", "HEAD") == tip

    live, files = machine.texts(), machine.files()
    erased = {text for text in run.written if ids[text] & run.purged}
    assert len(live) == len(set(live))
    assert run.written - run.retired - descendants(erased, ids) <= set(live)
    assert not [text for text in run.retired & set(live) if not ids[text] & run.contested]
    assert not run.purged & {entry.id for entry in machine.entries()}
    assert not [text for text in erased - set(live) if any(text.encode() in file for file in files.values())]
    assert all(machine.main.read_bytes().count(text.encode()) == 1 for text in run.prose)
    assert {d["text"] for topic in machine.topics().values() for d in topic["decisions"]} == run.decisions
