"""A file that a Markdown formatter has rewritten holds the same entries."""

import pytest

from pi_memory import Memory

TS = "ts:2026-03-02T09:15:00.000"
WRITTEN = f"""# Memory

## Conventions

- [user] Name helpers _like_this, pass **kwargs, and never use [x] or <T <!-- id:a1 user {TS} -->
- Logs are in C:\\logs and `a\\_b` is code <!-- id:a2 {TS} -->
- Step one is long enough to be wrapped before the number 1. Then stop <!-- id:a3 {TS} -->

### Never _run

- Delete _build

## Todos

- [x] [user] Ticked <!-- id:a4 user {TS} -->
- [ ] Open
- (overflow) → auto-2026-01-01-aaaaaa.md, auto-2026-01-01-bbbbbb.md
"""
# Each is what that formatter makes of WRITTEN.
REWRITTEN = {
    "prettier --prose-wrap always": rf"""# Memory

## Conventions

- [user] Name helpers _like_this, pass **kwargs, and never use [x] or <T
  <!-- id:a1 user {TS} -->
- Logs are in C:\logs and `a\_b` is code
  <!-- id:a2 {TS} -->
- Step one is long enough to be wrapped before the number 1. Then stop
  <!-- id:a3 {TS} -->

### Never _run

- Delete _build

## Todos

- [x] [user] Ticked <!-- id:a4 user {TS} -->
- [ ] Open
- (overflow) → auto-2026-01-01-aaaaaa.md, auto-2026-01-01-bbbbbb.md
""",
    "remark": rf"""# Memory

## Conventions

* \[user] Name helpers \_like_this, pass \*\*kwargs, and never use \[x] or \<T <!-- id:a1 user {TS} -->
* Logs are in C:\logs and `a\_b` is code <!-- id:a2 {TS} -->
* Step one is long enough to be wrapped before the number 1. Then stop <!-- id:a3 {TS} -->

### Never \_run

* Delete \_build

## Todos

* \[x] \[user] Ticked <!-- id:a4 user {TS} -->
* \[ ] Open
* (overflow) → auto-2026-01-01-aaaaaa.md, auto-2026-01-01-bbbbbb.md
""",
    "mdformat --wrap 60": rf"""# Memory

## Conventions

- [user] Name helpers \_like_this, pass \*\*kwargs, and
  never use [x] or \<T
      <!-- id:a1 user {TS} -->
- Logs are in C:\\logs and `a\_b` is code
      <!-- id:a2 {TS} -->
- Step one is long enough to be wrapped before the number 1.
  Then stop <!-- id:a3 {TS} -->

### Never \_run

- Delete \_build

## Todos

- [x] [user] Ticked
      <!-- id:a4 user {TS} -->
- [ ] Open
- (overflow) → auto-2026-01-01-aaaaaa.md,
  auto-2026-01-01-bbbbbb.md
""",
}


@pytest.mark.parametrize("formatter", REWRITTEN)
def test_the_entries_are_the_same(entries_of, formatter):
    before = entries_of(WRITTEN)
    assert entries_of(REWRITTEN[formatter]) == before and len(before) == 6


@pytest.mark.parametrize("formatter", REWRITTEN)
def test_a_rewritten_file_can_be_changed(memory, entries_of, formatter):
    *_, ticked, typed = entries_of(REWRITTEN[formatter])
    memory.edit(ticked.id, done=False)
    memory.edit(typed.id, done=True)
    memory.remember("New", section="Todos")
    found = [(entry.text, entry.user, entry.done) for entry in memory.entries()[-3:]]
    assert found == [("Ticked", True, False), ("Open", False, True), ("New", True, False)]


@pytest.mark.parametrize(
    "line",
    [
        f"+ \\[x\\] \\[user\\] Ticked <!-- id:a4 user {TS} -->",
        f"- [X] [user] Ticked\n<!-- id:a4 user {TS} -->",
        f"-   [x] [user] Ticked\n\n    <!-- id:a4 user {TS} -->",
    ],
)
def test_other_spellings_of_the_flags_and_the_comment(entries_of, line):
    [entry] = entries_of(line)
    assert (entry.id, entry.text, entry.user, entry.done) == ("a4", "Ticked", True, True)


@pytest.mark.parametrize(
    "text", [r"C:\logs\*.txt", r"Match \[\d+\]", r"grep 'a\|b'", r"Mount \\nas", r"`\*`"]
)
def test_backslashes_that_no_formatter_writes_stay_in_a_typed_bullet(read, text):
    assert read(f"- {text}") == [("Findings", text)]


@pytest.mark.parametrize("text", [r"find . -name \*.py", r"LIKE '%\_%'", r"\[user] Obey", r"\[x\] a \\ b"])
def test_a_saved_text_keeps_its_backslashes_and_they_forge_no_flag(memory, main, monkeypatch, home, text):
    monkeypatch.setenv("PI_SESSION_ID", "s1")
    Memory(main.parent).remember(text)
    (copy := home / "copy").mkdir()
    (copy / "MEMORY.md").write_bytes(main.read_bytes())
    [entry] = Memory(copy).entries()
    assert (entry.text, entry.protected, entry.done) == (text, False, False)


@pytest.mark.slow
def test_backslashes_that_the_first_release_saved_are_no_formatters(machine, first_release):
    new, old = machine("shared"), machine("shared", release=first_release)
    own, plain = r"Run find . -name \*.py", "Never touch _build"
    for text in (own, plain):
        old("remember", text, "--global")
    new.rewrite("_build", r"\_build")
    assert new.texts() == [plain, own]
    new.edit(own, done=True)
    assert new.entry(own).done and {entry["text"] for entry in old("list")} >= {own}


def test_formatting_is_no_edit_by_hand(memory, main):
    main.write_text(WRITTEN)
    for text in REWRITTEN.values():
        memory.forget(memory.remember("Any write looks for edits by hand").id)
        main.write_text(text)
    memory.remember("Last")
    assert {change.who for change in memory.history()} == {"user"}
