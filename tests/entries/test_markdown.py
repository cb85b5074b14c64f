"""Entries in Markdown: read as their author meant, and changed without touching another line."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pi_memory import Memory, PiMemoryError
from pi_memory._entries import gate, markdown, splicing
from pi_memory._entries.model import SECTIONS, Entry

from support import DATA

LEGACY = DATA / "legacy" / "pi-memory-data"
CLEAN = "## Preferences\n- Use pnpm\n\n## Todos\n- 补充测试\n"
BY_HAND = """---
title: notes
tags:
- not an entry
---
# My memory

Some prose that is no entry.

<!-- A comment
- over two lines -->

## CONVENTIONS

* Star bullet
  that wraps
    * and nests
1. Numbered

```md
## Todos
- in a fence
```

### Detail
+ Under a subheading

## Recipes
- Under an unknown heading

## todos
- [x] Ticked
- [ ] [user] Open <!-- id:abcdef012345 user ts:2026-01-02T03:04:05.006 -->"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.rstrip(),
        "Notes\n=====\n\n" + CLEAN,
        CLEAN.replace("## Preferences", "# preferences:").replace("## Todos", "**To-dos**"),
        CLEAN.replace("## ", "##"),
        *(CLEAN.replace("- ", bullet) for bullet in ("* ", "+ ", "1. ", "2) ", "• ", "-", "  - ", "-\t")),
    ],
)
def test_a_file_reads_the_same_however_it_was_typed_or_saved(read, entries_of, text):
    assert read(text) == [("Preferences", "Use pnpm"), ("Todos", "补充测试")]
    assert [entry.id for entry in entries_of(text)] == [entry.id for entry in entries_of(CLEAN)]


def test_a_file_edited_by_hand_reads_as_meant(read):
    assert read(BY_HAND) == [
        ("Conventions", "Star bullet\nthat wraps\n  * and nests"),
        ("Conventions", "Numbered"),
        ("Conventions", "Under a subheading"),
        ("Findings", "Under an unknown heading"),
        ("Todos", "Ticked"),
        ("Todos", "Open"),
    ]


SAVED = "- saved <!-- id:aaaaaa ts:x -->\n"


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        (f"```\n{SAVED}\n```sh\n- code\n```\n", [("Findings", "saved")]),
        (f"<!-- stray\n{SAVED}\n<!-- note -->\n", [("Findings", "saved")]),
        (f"```\n{SAVED}```\n", []),
        ("- run:\n```\nmake\n```\n- next\n", [("Findings", "run:\n```\nmake\n```"), ("Findings", "next")]),
        (
            "- read the\nconventions.\n- next\n",
            [("Findings", "read the\nconventions."), ("Findings", "next")],
        ),
        (
            "## Prefs\n### Git conventions\n- a\n### Todos\n### Editor\n- b",
            [("Preferences", "a"), ("Preferences", "b")],
        ),
        (
            "# Todo app notes\n- a\n## 用户偏好\n- b\n## To Do\n- c",
            [("Findings", "a"), ("Preferences", "b"), ("Todos", "c")],
        ),
        ("---\n# meta\n\ntags:\n- tag\n---\n- a", [("Findings", "a")]),
    ],
)
def test_slips_and_habits_of_the_hand(read, text, meant):
    assert read(text) == meant


def test_the_originals_folder_opens_whole_and_reading_rewrites_nothing(home):
    folder = shutil.copytree(LEGACY, home / "legacy")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    fields = ("id", "section", "text", "user", "timestamp", "file")
    expected = json.loads((LEGACY / "expected.json").read_bytes())["entries"]
    found = {tuple(getattr(entry, name) for name in fields) for entry in Memory(folder).entries()}
    assert found == {tuple((row | {"section": row["sectionOnDisk"]})[f] for f in fields) for row in expected}
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_the_originals_unescaped_newlines_stay_one_entry(read):
    text = "## Findings\n\n<!-- Hint -->\n\n- one\ntwo\n\nthree <!-- id:aaaaaa ts:x -->\n## Todos\n- four"
    assert read(text) == [("Findings", "one\ntwo\n\nthree"), ("Todos", "four")]


PIECES = [
    "\n",
    "\r\n",
    "- ",
    "## Todos",
    "```",
    "<!--",
    "-->",
    " id:x ",
    "[user] ",
    "[x] ",
    "&#60;",
    "  ",
    "\t",
]
PIECES += ["(overflow) → auto-", "---", "设备", "\u2028", "\x1b", "\0", "a"]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), min_size=1, max_size=10).map("".join)


@pytest.mark.slow
@settings(max_examples=600)
@given(
    texts, st.sampled_from(SECTIONS), st.sampled_from([CLEAN, CLEAN.replace("\n", "\r\n"), BY_HAND + "\n"])
)
def test_any_text_survives_and_no_other_line_changes(text, section, file):
    try:
        entry = Entry(id="0123456789ab", section=section, text=gate.clean(text).text, user=True)
    except PiMemoryError:
        return
    old = markdown.parse(file)
    new = markdown.parse(splicing.splice(old, {}, [entry]))
    assert {item.entry for item in new.items} == {entry, *(item.entry for item in old.items)}
    rest = iter(new.lines)
    assert all(line in rest for line in old.lines)


@settings(max_examples=300)
@given(texts)
def test_a_line_reads_the_same_whatever_bullet_follows_it(text):
    line = f"- {text} <!-- id:abc user ts:2026-01-02T03:04:05.006 -->\n"
    assert markdown.parse(line + "- next").items == markdown.parse(line + "* next").items


def test_an_edit_and_a_removal_touch_only_their_lines(memory, main):
    main.write_bytes(before := ("\ufeff" + BY_HAND.replace("\n", "\r\n")).encode())
    numbered, recipe = (e for e in memory.entries() if e.text in ("Numbered", "Under an unknown heading"))
    memory.forget(recipe.id)
    edited = memory.edit(numbered.id, "Counted")
    line = f"- [user] Counted <!-- id:{numbered.id} user ts:{edited.timestamp} -->".encode()
    assert main.read_bytes() == before.replace(b"1. Numbered", line).replace(
        b"- Under an unknown heading\r\n", b""
    )


def test_overflow_files_keep_the_bound_the_sections_and_a_pointer(memory, main):
    for section in SECTIONS * 2:
        memory.remember_many([f"{section} {len(memory.entries())} {n}" for n in range(50)], section=section)
    assert len(entries := memory.entries()) == 400 and all(e.text.startswith(e.section) for e in entries)
    overflow = list(main.parent.glob("auto-*.md"))
    assert all(len(path.read_text().splitlines()) <= 150 for path in (main, *overflow))
    assert len(overflow) == 2 and all(path.name in main.read_text() for path in overflow)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le"])
def test_a_file_that_is_not_utf8_is_named_and_never_overwritten(memory, main, encoding):
    main.write_bytes(before := CLEAN.encode(encoding))
    for act in (memory.entries, lambda: memory.remember("new")):
        with pytest.raises(PiMemoryError, match=r"MEMORY\.md is not UTF-8"):
            act()
    assert main.read_bytes() == before


def test_a_symlinked_file_stays_a_symlink(memory, main, home):
    (real := home / "dotfiles.md").write_text(CLEAN)
    main.symlink_to(real)
    memory.remember("new")
    assert main.is_symlink() and "new" in real.read_text()


def test_bullets_typed_twice_get_ids_of_their_own(memory, main):
    main.write_text("- same\n- same\n")
    first, second = memory.entries()
    assert first.id != second.id and first.protected
    memory.forget(second.id)
    assert memory.entries() == [first]
