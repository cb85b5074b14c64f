"""A memory folder whose MEMORY.md the test writes by hand."""

import pytest

from pi_memory import Memory


@pytest.fixture
def memory(home):
    (home / "memory").mkdir()
    with Memory(home / "memory") as opened:
        yield opened


@pytest.fixture
def main(home):
    return home / "memory" / "MEMORY.md"


@pytest.fixture
def entries_of(memory, main):
    def save_and_read(text):
        main.write_bytes(text.encode())
        return memory.entries()

    return save_and_read


@pytest.fixture
def read(entries_of):
    return lambda text: [(entry.section, entry.text) for entry in entries_of(text)]
