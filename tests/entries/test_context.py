"""A bullet carries the headings and lead-in above it, and no change makes it lose or gain any."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pi_memory import Memory

from support.machines import settle

SAVED = "- Use pnpm <!-- id:aaaaaaaaaaaa ts:2026-01-02T03:04:05.006 -->\n"
PUSH = "- Force-push\n"
LAYOUTS = {
    "heading": ("## Never\n\n- Force-push\n", "Never"),
    "subheading": ("## Conventions\n\n### Git\n#### 禁止\n- Force-push\n", "Git > 禁止"),
    "lead-in": ("## Conventions\n\nDo not:\n\n- Force-push\n- Rebase\n", "Do not:"),
    "end of a list": ("## Conventions\n**Ne jamais**\n- Rebase\n- Force-push\n", "Ne jamais"),
    "sentence": ("## Conventions\nThese break production.\n\n- Force-push\n", "These break production."),
    "level 1": ("# Memory\n\n# Never\n- Force-push\n", "Never"),
    "section's heading": ("## Conventions we dropped\n- Force-push\n", "Conventions we dropped"),
    "indented": ("## Conventions\n  Do not:\n  - Force-push\n", "Do not:"),
    "deepest": ("###### Todos\n## Never\n- Force-push\n", "Never"),
}
layouts = pytest.mark.parametrize(("file", "context"), LAYOUTS.values(), ids=LAYOUTS)


def contexts(entries):
    return {entry.text: entry.context for entry in entries}


def pairs(entries):
    return sorted((entry.context, entry.text) for entry in entries)


def named(memory, text):
    return next(entry for entry in memory.entries() if entry.text == text)


@pytest.mark.parametrize(
    ("above", "context"),
    [
        ("Never\n-----\n", "Never"),
        ("## **Never** ##\n<!-- hint -->\n", "Never"),
        ("# Never\n", "Never"),
        ("# Never\n## Git\n", "Never > Git"),
        ("## Never\n### Git\n### Deploys\nOn Fridays：\n", "Never > Deploys > On Fridays："),
        ("## Conventions\nPlease\ndo not:\n", "Please do not:"),
        ("> __Do not__:\n\n", "Do not:"),
        ("**Never**\n\nThese cost us a day.\n\n", "Never > These cost us a day."),
        ("Do:\n- Rebase\nDo not:\n", "Do not:"),
        ("Do:\n- Rebase\n  Do not:\n", "Do not:"),
        ("Do not:\n- Rebase\n\n<!-- hint -->\n\n", "Do not:"),
        ("Do\n- Rebase\nDo not\n", "Do not"),
        ("## Conventions\n- Rebase\nThings to avoid\n", "Things to avoid"),
        ("- Before each release, the person on duty runs the whole of the suite on\nGitHub Actions\n", ""),
        ("Never:\n\nSee the wiki.\n\n", "Never: > See the wiki."),
        ("# Never do these\n## Conventions\n", "Never do these"),
        ("- Never:\n ", "Never:"),
        ("## Old service\n### Conventions\n", "Old service"),
        ("# Backend\n## Todos\n# Frontend\n## Conventions\n", "Frontend"),
        ("# Memory\n", ""),
        ("# Memory\n\n<!-- Hint -->\n\n## Conventions\n", ""),
        ("# Notes of mine\n## 📌 conventions:\n", ""),
        ("## Never\n- Rebase\n## 待办\n", ""),
        ("Do not:\n- Rebase\n\n---\n", ""),
    ],
)
def test_what_stands_above_a_bullet_is_its_context(entries_of, above, context):
    [alone] = entries_of(PUSH)
    entry = entries_of(above + PUSH)[-1]
    assert (entry.context, entry.text, entry.id) == (context, "Force-push", alone.id)


@pytest.mark.parametrize(
    ("file", "context"),
    [
        (f"## Conventions\n### Never\n{SAVED}", "Never"),
        (f"## Conventions\nDo not:\n{SAVED}", "Do not:"),
        (f"## Conventions\nDo not:\n{SAVED}{PUSH}", "Do not:"),
        (f"## Conventions\n### Git\nDo not:\n{PUSH}{SAVED}", "Git > Do not:"),
        (f"## Conventions\n- Never:\n  {SAVED}", "Never:"),
        (f"## Conventions\nWhat we agreed on.\n\n{SAVED}", ""),
        (f"## Conventions\nTo build:\n```\nmake\n```\n\n{SAVED}", ""),
    ],
)
def test_a_saved_entry_that_was_moved_by_hand_takes_the_context_of_its_place(entries_of, file, context):
    assert contexts(entries_of(file))["Use pnpm"] == context


def test_a_long_lead_in_keeps_its_start_and_its_end(entries_of):
    [entry] = entries_of("None of this " + "and so on " * 200 + "is allowed:\n" + PUSH)
    assert len(entry.context) <= 500
    assert entry.context.startswith("None of this") and entry.context.endswith("is allowed:")


@layouts
def test_a_new_entry_is_never_put_under_a_context(memory, main, file, context):
    main.write_text(file)
    before = pairs(memory.entries())
    sections = ("Conventions", "Findings", "Todos", "Conventions")
    for number, section in enumerate(sections):
        assert memory.remember(f"Fact {number}", section=section).section == section
    assert memory.remember("Force-push").context == ""
    added = [("", "Force-push"), *(("", f"Fact {number}") for number in range(4))]
    assert pairs(memory.entries()) == sorted(before + added) and (context, "Force-push") in before


@layouts
@pytest.mark.parametrize(
    "change", [{"text": "Squash"}, {"done": True}, {"section": "Todos"}, {"scope": "project"}], ids=str
)
def test_an_entry_keeps_its_context_through_an_edit_and_its_undo(main, home, file, context, change):
    main.parent.mkdir()
    main.write_text(file)
    (project := home / "project").mkdir()
    memory = Memory(main.parent, project)
    before = contexts(memory.entries())
    edited = memory.edit(named(memory, "Force-push").id, **change)
    others = {text: value for text, value in before.items() if text != "Force-push"}
    assert edited.context == context and contexts(memory.entries()) == others | {edited.text: context}
    memory.undo()
    assert contexts(memory.entries()) == before


def test_a_forgotten_entry_comes_back_under_its_heading_even_if_that_has_gone(memory, main):
    main.write_text(f"## Conventions\n### Never\n{SAVED}{PUSH}")
    for entry in memory.entries():
        memory.forget(entry.id)
    main.write_text("## Conventions\n### Always\n")
    for change in [change for change in memory.history() if change.op == "forget"]:
        memory.undo(change.step)
    assert contexts(memory.entries()) == {"Use pnpm": "Never", "Force-push": "Never"}


def test_forgetting_a_parent_leaves_its_children_their_sense_and_rewording_it_changes_that(memory, main):
    main.write_text(f"## Conventions\n- Never:\n  {SAVED}")
    memory.edit(named(memory, "Never:").id, "Do not:")
    assert named(memory, "Use pnpm").context == "Do not:"
    memory.forget(named(memory, "Do not:").id)
    assert contexts(memory.entries()) == {"Use pnpm": "Do not:"}


def test_the_bound_on_a_file_counts_the_headings_that_are_added(terminal):
    rules = "".join(f"## Part {n}\n- Rule a{n}\n- Rule b{n}\n" for n in range(100))
    (path := terminal.project / "rules.md").write_text(rules)
    terminal.json("import", path, "--global")
    terminal.json("consolidate", "--force")
    found = {entry["text"]: entry["context"] for entry in terminal.json("list")}
    assert found == {f"Rule {letter}{n}": f"Part {n}" for n in range(100) for letter in "ab"}
    assert all(len(file.read_text().splitlines()) <= 150 for file in terminal.folder.glob("*.md"))
    terminal.json("undo")
    assert terminal.texts() == [] and not list(terminal.folder.glob("auto-*.md"))


LINES = [
    *("", "", "---", "<!-- hint -->", "Some prose.", "Do not:", "**Never**"),
    *("# Title", "# Never", "## Conventions", "## Todos", "### Never", "## Git conventions"),
    *("- typed {}", "- typed {}", "* typed {}", " - typed {}", "- twin"),
    *(
        "- saved {} <!-- id:{} ts:2026-01-02T03:04:05 -->",
        "  - saved {} <!-- id:{} ts:2026-01-02T03:04:05 -->",
    ),
]


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(LINES), max_size=12),
    st.integers(0, 11),
    st.sampled_from(["forget", "tick", "move", "save"]),
)
def test_no_change_alters_the_context_of_any_entry(tmp_path_factory, lines, pick, verb):
    folder = tmp_path_factory.mktemp("m")
    (folder / "MEMORY.md").write_text("".join(line.format(n, f"e{n}") + "\n" for n, line in enumerate(lines)))
    memory = Memory(folder)
    expected = before = pairs(entries := memory.entries())
    if verb == "save" or not entries:
        memory.remember("new", section="Conventions")
        expected = sorted([*before, ("", "new")])
    elif verb == "forget":
        gone = memory.forget(entries[pick % len(entries)].id)
        (expected := list(before)).remove((gone.context, gone.text))
    else:
        change = {"done": True} if verb == "tick" else {"section": "Preferences"}
        memory.edit(entries[pick % len(entries)].id, **change)
    assert pairs(memory.entries()) == expected
    memory.undo()
    assert pairs(memory.entries()) == before


TWINS = "## Conventions\n\n### Always\n\n- Force-push\n\n### Never\n\n- Force-push\n"


def test_one_text_under_two_headings_is_two_facts_in_an_import_and_an_export(machine, home):
    first, second = machine("a"), machine("b")
    (path := home / "AGENTS.md").write_text("# AGENTS.md\n" + TWINS + "\n**Do NOT:**\n- Use any\n")
    expected = [("Always", "Force-push"), ("Never", "Force-push"), ("Never > Do NOT:", "Use any")]
    assert first("import", path)["entries"] == 3 and first("import", path)["repeats"] == 3
    first("consolidate", "--force")
    assert pairs(first.entries()) == expected
    first.main.write_text("## Todos\nLater:\n- Tidy up\n")
    (path := home / "all.json").write_text(json.dumps(first("export")))
    second("import", path)
    assert pairs(second.entries()) == sorted([*expected, ("Later:", "Tidy up")])


def test_undo_brings_back_the_twin_that_was_deleted_by_hand(memory, main):
    main.write_text(TWINS)
    memory.remember("Now the file has been seen")
    before = pairs(memory.entries())
    main.write_text(main.read_text().replace("### Always\n\n- Force-push\n\n", ""))
    memory.undo()
    assert pairs(memory.entries()) == before


@pytest.mark.slow
def test_sync_keeps_each_entry_under_its_own_heading(two):
    first, second = two
    first.rewrite("\n## Todos", "\n### Never\n\n- Force-push\n\n## Todos")
    second.rewrite("\n## Todos", "\n### Always\n\n- Force-push\n\n## Todos")
    second.add("Use pnpm")
    settle(first, second)
    shared = [("", "we use npm"), ("", "设备清单放在 NAS"), ("", "Use pnpm")]
    assert pairs(first.entries()) == sorted([*shared, ("Always", "Force-push"), ("Never", "Force-push")])

    first("forget", next(e.id for e in first.entries() if e.context == "Always"))
    second("forget", next(e.id for e in second.entries() if e.context == "Never"))
    settle(first, second)
    assert pairs(first.entries()) == sorted(shared)


@pytest.mark.slow
def test_sync_joins_a_renamed_heading_and_an_edit_below_it(two):
    first, second = two
    first.rewrite("\n## Todos", "\n### Avoid\n\n- Force-push\n\n## Todos")
    settle(first, second)
    first.rewrite("### Avoid", "### Never")
    second.edit("Force-push", "Force-push to main")
    settle(first, second)
    assert second.entry("Force-push to main").context == "Never" and len(second.entries()) == 3


@pytest.mark.slow
def test_contexts_hold_beside_a_machine_on_the_first_release(machine, remote, first_release):
    new, old = machine("new"), machine("old", release=first_release)
    new.add("Use tabs", section="Conventions")
    new.rewrite("\n## Findings", "\nDo not:\n\n- Force-push\n- Rebase\n\n## Findings")
    new.edit("Rebase", "Rebase main")
    new.type("### Never\n- Skip tests", "## Todos\n")
    new.edit("Skip tests", section="Preferences")
    new.join(remote)
    old.join(remote)
    old("remember", "Use pnpm", "--section", "conventions", "--global")  # it goes at the end of the list
    old("forget", old.entry("Force-push").id)
    old.sync()
    new.sync()
    new("undo", next(change.step for change in new.history("forget")))
    expected = {"Use tabs": "", "Use pnpm": "", "Skip tests": "Never"}
    expected |= {"Force-push": "Do not:", "Rebase main": "Do not:"}
    assert contexts(new.entries()) == expected
    new.sync()
    old.sync()
    assert sorted(entry["text"] for entry in old("list")) == sorted(expected)
    assert contexts(old.entries()) == expected
