"""Undo takes back one step, and nothing else."""

import pytest

from pi_memory import Memory, PiMemoryError


def test_undo_of_a_named_step_keeps_later_edits():
    memory = Memory()
    one, _ = memory.remember_many(["one", "two"])
    memory.remember("three")
    memory.edit(one.id, "uno")
    memory.undo(memory.history()[0].step)
    assert sorted(entry.text for entry in memory.entries()) == ["three", "uno"]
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
