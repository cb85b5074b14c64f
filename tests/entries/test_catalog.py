"""A large scope: a request parses few of its files, and gets what parsing them all would give."""

import random
import shutil
import time

import pytest

from pi_memory import Memory
from pi_memory._entries import markdown
from pi_memory._entries.model import SECTIONS
from pi_memory._entries.store import Store
from pi_memory._workspace.folder import GLOBAL, Folder

FILES = 40


def line(number, section_time=0):
    return f"- Crate {number} is sealed <!-- id:{number:012x} ts:2025-01-01T{section_time:02}:00:00.000 -->\n"


@pytest.fixture
def folder(home):
    """A memory folder of FILES full overflow files, each newer than the one before, and their catalog."""
    folder = home / "memory"
    with Memory(folder, home) as memory:
        memory.remember("The first fact")
    for file in range(FILES):
        lines = [line(10 * file + n, file // 2) for n in range(10)]
        (folder / f"auto-{file:02}.md").write_text("".join(["## Findings\n", *lines, "\n" * 140]))
    with Memory(folder, home) as memory:
        let_stamps_settle()
        memory.remember("The second fact")
    return folder


@pytest.fixture
def parsed(monkeypatch):
    """The overflow files that this process parses from now on."""
    names, parse = set(), markdown.parse

    def watched(text, project_id="", file=""):
        names.update([file] if file.startswith("auto-") else [])
        return parse(text, project_id, file)

    monkeypatch.setattr(markdown, "parse", watched)
    return names


def let_stamps_settle():
    time.sleep(0.04)


def test_a_save_and_an_edit_parse_only_the_files_that_they_concern(folder, home, parsed, monkeypatch):
    monkeypatch.setenv("PI_MEMORY_CAP_CHARS", "1000")
    with Memory(folder, home) as memory:
        memory.remember("A new fact")
        assert memory.remember("crate 57 is SEALED.").id == f"{57:012x}"
        assert memory.edit(f"{123:012x}", "Crate 123 is open").file == "auto-12.md"
    assert Store(Folder(folder)).count([GLOBAL]) == 10 * FILES + 3
    assert {"auto-05.md", "auto-12.md"} <= parsed and len(parsed) < FILES / 4


def test_a_lost_catalog_hides_no_entry(folder):
    store = Store(Folder(folder))
    assert store.count([GLOBAL]) == 10 * FILES + 2
    for path in (folder / "local").glob("state.sqlite*"):
        path.unlink()
    assert store.lookup([f"{57:012x}"], [GLOBAL])


@pytest.mark.slow
def test_edits_by_hand_and_copied_lines_read_as_they_do_without_a_catalog(folder, home):
    rng, running = random.Random(0), Store(Folder(folder))
    for round_ in range(8):
        source, target = rng.sample(sorted(folder.glob("auto-*.md")), 2)
        copied = rng.choice(source.read_text().splitlines()[1:11])
        target.write_text(f"{target.read_text()}## {rng.choice(SECTIONS)}\n{copied}\n- Typed {round_ % 3}\n")
        if round_ % 3 == 2:
            source.unlink()
        let_stamps_settle()
        plain = shutil.copytree(folder, home / f"plain-{round_}", ignore=shutil.ignore_patterns("local"))
        expected = Store(Folder(plain)).entries([GLOBAL])
        asked = {e.id: e for e in expected if e.text in copied or e.typed or rng.random() < 0.01}
        findings = [e for e in expected if e.section == "Findings" and not e.protected]
        for store in (Store(Folder(folder)), Store(Folder(folder)), running):
            assert store.versions(GLOBAL) == Store(Folder(plain)).versions(GLOBAL)
            assert store.lookup(asked, [GLOBAL]) == asked and store.count([GLOBAL]) == len(expected)
        newest = list(Store(Folder(folder)).newest_first(GLOBAL, "Findings", own=False))
        assert set(newest) == set(findings)
        assert [e.timestamp for e in newest] == sorted((e.timestamp for e in findings), reverse=True)
