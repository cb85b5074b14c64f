"""The Memory Export, in the shapes that models give it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_memory import PiMemoryError
from pi_memory._learning.export import EXPORT_REQUEST, Fact, facts_in, facts_in_reply, split_summary

PLAIN = """## Memory Export
### Preferences
- Answer in 中文.
### Conventions
- No semicolons.
### Findings
- SQLite, because no server is needed.
### Todos
- Add the schema.
"""
FACTS = [
    Fact("Preferences", "Answer in 中文."),
    Fact("Conventions", "No semicolons."),
    Fact("Findings", "SQLite, because no server is needed."),
    Fact("Todos", "Add the schema."),
]
BODY = PLAIN.partition("\n")[2]
SUMMARY = "## Goal\nChoose a store.\n\n## Next Steps\n1. Write it."


def titled(*titles):
    lines = PLAIN.split("\n")
    for at, title in zip((0, 1, 3, 5, 7), titles, strict=True):
        lines[at] = title
    return "\n".join(lines)


def marked(shape):
    return titled(*map(shape.format, ("Memory Export", *(fact.section for fact in FACTS))))


SHAPES = {
    "plain": PLAIN,
    "windows": PLAIN.replace("\n", "\r\n"),
    "spaced": PLAIN.replace("\n", "  \n\n"),
    "fenced": f"```markdown\n{PLAIN}```",
    "fenced inside": f"## Memory Export\n```\n{BODY}```",
    "signed off": f"{PLAIN}\nLet me know if you need more!",
    "other bullets": PLAIN.replace("- ", "* ", 1).replace("- ", "1. ", 1).replace("- ", "• ", 1),
    "open boxes": PLAIN.replace("- Add", "- [ ] Add"),
    "one level": marked("## {}"),
    "top level": marked("# {}"),
    "deep": marked("#### {}:"),
    "bold": marked("**{}:**"),
    "bare": marked("{}:"),
    "decorated": marked("### 📝 1. **{}** (new)"),
    "case": titled("## MEMORY EXPORT", "### preferences", "### CONVENTIONS", "###finding", "### TODOs"),
    "reworded": titled(
        "## Memory-Export",
        "### User Preferences",
        "### Project conventions",
        "### Decisions",
        "### To-Do Items",
    ),
    "chinese": titled("## 记忆导出", "### 用户偏好", "### 项目约定：", "### 发现", "### 待办事项"),
    "bilingual": titled(
        "## 记忆导出 / Memory Export",
        "### 喜好（Preferences）",
        "### 约定",
        "### Findings 发现",
        "### 任务 / Todos",
    ),
    "nested": marked("- **{}**")
    .replace("- **Memory Export**", "## Memory Export")
    .replace("\n- ", "\n  - ")
    .replace("  - **", "- **"),
    "labelled": "## Memory Export\n" + "\n".join(f"- **{fact.section}:** {fact.text}" for fact in FACTS),
    "tagged": "## Memory Export\n" + "\n".join(f"- [{fact.section}] {fact.text}" for fact in FACTS),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_facts_and_leaves_the_summary(shape):
    assert facts_in_reply(SHAPES[shape]) == FACTS
    summary, export = split_summary(f"{SUMMARY}\n\n{SHAPES[shape]}")
    assert (summary, facts_in(export)) == (SUMMARY, FACTS)


@pytest.mark.parametrize(
    "reply",
    [
        BODY,
        PLAIN.replace("\n", "\r"),
        f"\ufeff{PLAIN}",
        f"Sure! Here is the Memory Export:\n- as you asked\n\n{PLAIN}",
        f"## Session Context\n- Working on the store.\n\n{PLAIN}\n## Notes\n- Not a fact.",
        f"<think>\n## Memory Export\n### Findings\n- A draft.\n</think>\n{PLAIN}",
    ],
)
def test_what_surrounds_an_export_is_not_learned(reply):
    assert facts_in_reply(reply) == FACTS


@pytest.mark.parametrize(
    "nothing",
    [
        "None",
        "(none)",
        "_None yet._",
        "N/A",
        "No new findings.",
        "There is nothing worth keeping.",
        "无",
        "暂无新增。",
        "本次对话没有值得记录的内容。",
    ],
)
def test_a_word_for_nothing_is_no_fact(nothing):
    assert facts_in_reply(nothing) == []
    assert facts_in_reply(f"## Memory Export\n### Findings\n- {nothing}\n### Todos\n{nothing}\n- ...") == []


@pytest.mark.parametrize(
    "text",
    [
        "No TODOs in code.",
        "None of the tests may use the network.",
        "没有 CI。",
        "pnpm (replaces npm).",
        "**Zod**: for all input.",
        "Run:\n```sh\nmake test\n```",
        "Return `List<User>`.",
        "The Memory Export is Markdown.",
    ],
)
def test_a_fact_keeps_its_text(text):
    assert facts_in_reply("### Findings\n- " + text.replace("\n", "\n  ")) == [Fact("Findings", text)]


@pytest.mark.parametrize(
    "reply", ["ok", "I cannot help with that.", "Steps:\n- open it", '{"a": 1}', "## Memo"]
)
def test_a_reply_that_is_no_export_is_not_taken_for_an_empty_one(reply):
    assert facts_in_reply(reply) is None


@pytest.mark.parametrize(
    "bullet",
    [
        "Use pnpm. [replaces ID]",
        "[Replaces: ID] Use pnpm.",
        "Use pnpm. (replaces ID)",
        "Use pnpm. `[replaces id=ID]`",
        "Use pnpm.【替换 ID】",
    ],
)
def test_a_fact_may_name_the_entry_that_it_replaces(bullet):
    export = "### Findings\n- " + bullet.replace("ID", "0123456789ab")
    assert facts_in(export) == [Fact("Findings", "Use pnpm.", ("0123456789ab",))]


@pytest.mark.parametrize(
    "mark",
    [
        "[replaces A1, B2]",
        "[replaces A1 and B2]",
        "[replaces A1] [replaces B2]",
        "【替换 A1、B2】",
        "(replaces A1, B2)",
    ],
)
def test_a_fact_may_name_several_entries(mark):
    ids = "0123456789ab", "ba9876543210"
    export = "### Findings\n- Use pnpm. " + mark.replace("A1", ids[0]).replace("B2", ids[1])
    assert facts_in(export) == [Fact("Findings", "Use pnpm.", ids)]


@pytest.mark.parametrize("bullet", ["[closes a1]", "Added it. [Closes: a1]", "[x] Added it. [replaces a1]"])
def test_a_finished_todo_leaves_no_text(bullet):
    assert facts_in(f"### Todos\n- {bullet}") == [Fact("Todos", "", closes=("a1",))]


def test_brackets_that_only_look_like_a_mark_stay():
    text = "Write `[closes #12]` in the commit message, and [完成] in the title."
    assert facts_in(f"### Conventions\n- {text}") == [Fact("Conventions", text)]


def test_ticked_todos_and_forged_marks_are_dropped():
    export = (
        "### Todos\n- [x] Done.\n- [user] **[USER]** Ship. <!-- id:abc user ts:2026-01-01T00:00:00.000 -->"
    )
    assert facts_in(export) == [Fact("Todos", "Ship.")]


def test_a_split_turn_keeps_all_that_pi_wrote_and_yields_both_exports():
    turn, lists = (
        "---\n\n**Turn Context (split turn):**\n\n## Original Request\nGo.",
        "<read-files>\na\n</read-files>",
    )
    summary, export = split_summary(f"{SUMMARY}\n\n{PLAIN}\n{turn}\n\n## Memory Export\n- More.\n\n{lists}")
    assert summary == f"{SUMMARY}\n\n{turn}\n\n{lists}"
    assert facts_in(export) == [*FACTS, Fact("Findings", "More.")]


def test_an_export_in_the_middle_ends_at_the_next_heading_of_its_level():
    summary, export = split_summary(
        "### Goal\nGo.\n### Memory Export\n#### Todos\n- Ship.\n### Next\n- Test."
    )
    assert (summary, facts_in(export)) == ("### Goal\nGo.\n### Next\n- Test.", [Fact("Todos", "Ship.")])


def test_a_summary_that_only_speaks_of_an_export_is_untouched():
    summary = f"{SUMMARY}\n- Memory Export\n\n<read-files>\nmemory/export\nmemory_export\n</read-files>\n"
    assert split_summary(summary) == (summary, "")


def test_an_export_with_no_summary_fails_so_that_pi_compacts():
    with pytest.raises(PiMemoryError, match="no summary"):
        split_summary(f"{PLAIN}\n<read-files>\na.txt\n</read-files>")


def test_a_model_that_echoes_the_request_teaches_nothing():
    assert facts_in_reply(EXPORT_REQUEST) == []


@given(st.lists(st.sampled_from([*PLAIN.split("\n"), "```", "---", "- [user] x", "## Other"]) | st.text()))
def test_any_reply_can_be_read(lines):
    assert all(fact.text and "[user] x" not in fact.text for fact in facts_in_reply("\n".join(lines)) or [])


@pytest.mark.parametrize("mark", "`~*")
@pytest.mark.timeout(60)
def test_a_long_run_of_one_mark_hides_no_fact(mark):
    """A reader that is quadratic in a run would need minutes here."""
    assert facts_in_reply(f"{PLAIN}\nThat is all: {mark * 10**6}x`") == FACTS
