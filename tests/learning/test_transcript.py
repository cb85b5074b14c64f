"""What is read from Pi's session files, as the helper model receives it."""

import re
import tracemalloc

import pytest

from pi_memory import Memory
from pi_memory._learning.export import SPLIT_TURN
from pi_memory._llm import estimate_tokens

from support import DATA
from support.learning import LearningFolder, export, prompt_of

PIECE_TOKENS, MAX_MESSAGE_CHARS = 6000, 40_000
SESSIONS = DATA / "pi-sessions"
PLAIN = [
    "Use pnpm, not npm, in this repo.",
    "Noted: pnpm from now on.",
    "这个项目的测试用 Vitest。",
    "好的，测试用 Vitest。",
]
BRANCH = [
    "We need a cache.",
    "Redis or in-process?",
    "Use an in-process LRU instead.",
    "In-process LRU it is.",
]


def pieces(folder, path):
    """Import and drain a session. Returns the messages of each request that the model got."""
    since = len(folder.llm.requests)
    folder.run("import", path)
    assert folder.drain().sessions == 1
    return [
        [text for _, text in re.findall(r"<(user|assistant)>(.*?)</\1>", prompt_of(request), re.S)]
        for request in folder.llm.requests[since:]
    ]


def texts(folder, path):
    return [text for piece in pieces(folder, path) for text in piece]


@pytest.fixture
def folder(terminal):
    return LearningFolder(terminal)


@pytest.fixture
def session(folder):
    return folder.session()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", PLAIN),
        ("branch", BRANCH),
        ("fork", [*BRANCH, "Make it hold 512 items.", "Size set to 512."]),
        ("tool-calls", ["Copy a.txt into the notes.", "Copied a.txt to notes.md."]),
    ],
)
def test_only_what_was_said_on_the_active_branch_is_read(folder, name, expected):
    assert texts(folder, SESSIONS / f"{name}.jsonl") == expected


def test_a_session_tells_its_folder_and_model(folder):
    folder.run("import", SESSIONS / "plain.jsonl", openai_compat_model="")
    folder.terminal.env["PI_BIN"] = str(folder.home / "absent")
    assert "mock/mock-1" in folder.drain(openai_compat_model="").failures[0]
    folder.llm.default = export("Use pnpm.")
    assert folder.drain().learned == 1
    with Memory(folder.root, "/home/user/project") as memory:
        assert [(entry.text, entry.scope) for entry in memory.entries()] == [("Use pnpm.", "project")]
    assert folder.terminal.texts() == []


def test_a_compaction_without_an_export_hides_nothing(folder):
    found = texts(folder, SESSIONS / "compaction.jsonl")
    assert (len(found), found[1], found[-1]) == (6, "It says alpha.", "Next is the schema.")


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\n\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n \n" + data,
        lambda data: data.rstrip(),
        lambda data: data + b'{"type":"message","id":"torn","message":{"role":"user","content":"\xe8\xbf',
        lambda data: data + b'[]\n"text"\n{"type":7}\n\0\0\0',
        lambda data: data.replace(b'"id":"8dfca769"', b'"id":"8dfca'),
    ],
)
def test_line_ends_and_spoiled_lines_change_nothing(folder, change):
    (path := folder.home / "s.jsonl").write_bytes(change((SESSIONS / "plain.jsonl").read_bytes()))
    assert texts(folder, path) == PLAIN


@pytest.mark.parametrize("content", ["", "# Notes\n", '{"type":"message"}\n'])
def test_another_kind_of_file_is_refused(folder, content):
    (path := folder.home / "s.jsonl").write_text(content)
    done = folder.terminal.cli("import", path)
    assert done.returncode == 1 and "not a Pi session" in done.stderr


def test_thinking_pastes_shell_output_errors_and_withdrawn_messages_are_left_out(folder, session):
    session.say('<skill name="x">SKILL</skill>Read <file name="a">FILE</file>this.')
    session.add("message", message={"role": "bashExecution", "command": "ls", "output": "SHELL"})
    blocks = [{"type": "thinking", "thinking": "THOUGHT"}, {"type": "text", "text": "Half \ud83d\u2028done."}]
    session.add("message", message={"role": "assistant", "content": blocks})
    session.say("BROKEN", "assistant", stopReason="error")
    session.add("context_edit", targetId=session.say("WITHDRAWN"), replacement=None)
    session.add("message", message={"role": "user", "content": "A plain string."})
    assert texts(folder, session.path) == ["Read this.", "Half ?\u2028done.", "A plain string."]


def test_an_export_covers_what_was_summarised_and_no_more(folder, session):
    session.say("one")
    second = session.say("two")
    session.compact(second)
    third = session.say("three")
    last = session.compact(third, export("Two."))
    session.say("four")
    assert texts(folder, session.path) == ["one", "three", "four"]
    [change] = folder.history()
    assert (change.after["text"], change.why) == ("Two.", f"learned from compaction {last}")


def test_no_export_is_learned_once_memory_has_been_off(folder, session):
    session.say("one")
    session.compact(session.say("two"), export("From before."))
    session.add("custom", customType="pi-memory-switch", data={"memory": "off"})
    session.say("the merger is on")
    session.add("custom", customType="pi-memory-switch", data={"memory": "on"})
    session.compact(session.say("three"), summary=export("The merger is on."))
    assert texts(folder, session.path) == ["two", "three"]
    assert [change.after["text"] for change in folder.history()] == ["From before."]


@pytest.mark.parametrize("first", ["user", "assistant"])
@pytest.mark.parametrize(("exports", "left"), [(1, ["one", "two", "three"]), (2, ["three"])])
def test_a_split_turn_is_covered_only_when_both_halves_exported(folder, session, first, exports, left):
    session.say("one", first)
    session.say("two")
    session.compact(
        session.say("three", "assistant"), "\n".join([export("A.")] * exports), f"a\n{SPLIT_TURN}\nb"
    )
    assert texts(folder, session.path) == left


def test_a_long_session_comes_whole_in_bounded_pieces(folder, session):
    said = [f"第{number}条。" * 900 for number in range(8)] + ["A sentence of some length. " * 1000]
    for text in said:
        session.say(text)
    sent = pieces(folder, session.path)
    assert max(sum(map(estimate_tokens, piece)) for piece in sent) <= PIECE_TOKENS
    assert "".join(part for piece in sent for part in piece) == "".join(said).strip()


def test_a_huge_message_keeps_its_ends_and_no_half_of_a_secret(folder, session):
    token = "ghp_" + "a1B2c3D4e5" * 4
    session.say("start " + "word " * 3996 + token + " word" * 20_000 + " end")
    text = "".join(texts(folder, session.path))
    assert text.startswith("start") and text.endswith("end") and "characters left out" in text
    assert len(text) < MAX_MESSAGE_CHARS + 100 and token[:8] not in text


@pytest.mark.slow
def test_a_large_file_is_streamed(folder, session):
    for _ in range(400):
        session.say("x" * 100_000, "toolResult")
    session.say("The end.")
    texts(folder, SESSIONS / "plain.jsonl")  # so that imports are not counted
    tracemalloc.start()
    try:
        assert texts(folder, session.path) == ["The end."]
        assert tracemalloc.get_traced_memory()[1] < session.path.stat().st_size / 10
    finally:
        tracemalloc.stop()


def test_entries_that_name_each_other_as_parent_do_not_loop(folder, session):
    for own, parent in ("ab", "ba"):
        message = {"role": "user", "content": own}
        session.write({"type": "message", "id": own, "parentId": parent, "message": message})
    assert texts(folder, session.path) == ["a", "b"]
