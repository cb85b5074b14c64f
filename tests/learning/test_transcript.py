"""What is read from Pi's session files."""

import tracemalloc

import pytest

from pi_memory._learning import transcript
from pi_memory._learning.export import SPLIT_TURN
from pi_memory._llm import estimate_tokens

from support import DATA
from support.learning import Session, export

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


def texts(path):
    return [said.text for piece in transcript.read(path).pieces(()) for said in piece]


@pytest.fixture
def session(home):
    return Session(home, home)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", PLAIN),
        ("branch", BRANCH),
        ("fork", [*BRANCH, "Make it hold 512 items.", "Size set to 512."]),
        ("tool-calls", ["Copy a.txt into the notes.", "Copied a.txt to notes.md."]),
    ],
)
def test_only_what_was_said_on_the_active_branch_is_read(name, expected):
    assert texts(SESSIONS / f"{name}.jsonl") == expected


def test_a_session_tells_its_folder_and_model():
    read = transcript.read(SESSIONS / "plain.jsonl")
    assert (read.cwd, read.model) == ("/home/user/project", "mock/mock-1")


def test_a_compaction_without_an_export_hides_nothing():
    found = texts(SESSIONS / "compaction.jsonl")
    assert (len(found), found[1], found[-1]) == (6, "It says alpha.", "Next is the schema.")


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
def test_line_ends_and_spoiled_lines_change_nothing(home, change):
    (path := home / "s.jsonl").write_bytes(change((SESSIONS / "plain.jsonl").read_bytes()))
    assert texts(path) == PLAIN


@pytest.mark.parametrize("content", ["", "# Notes\n", '{"type":"message"}\n'])
def test_another_kind_of_file_is_refused(home, content):
    (path := home / "s.jsonl").write_text(content)
    with pytest.raises(transcript.NotASession, match="not a Pi session"):
        transcript.read(path)


def test_thinking_pastes_shell_output_errors_and_withdrawn_messages_are_left_out(session):
    session.say('<skill name="x">SKILL</skill>Read <file name="a">FILE</file>this.')
    session.add("message", message={"role": "bashExecution", "command": "ls", "output": "SHELL"})
    blocks = [{"type": "thinking", "thinking": "THOUGHT"}, {"type": "text", "text": "Half \ud83d\u2028done."}]
    session.add("message", message={"role": "assistant", "content": blocks})
    session.say("BROKEN", "assistant", stopReason="error")
    session.add("context_edit", targetId=session.say("WITHDRAWN"), replacement=None)
    session.add("message", message={"role": "user", "content": "A plain string."})
    assert texts(session.path) == ["Read this.", "Half ?\u2028done.", "A plain string."]


def test_an_export_covers_what_was_summarised_and_no_more(session):
    session.say("one")
    second = session.say("two")
    session.compact(second)
    third = session.say("three")
    last = session.compact(third, export("Two."))
    session.say("four")
    assert texts(session.path) == ["one", "three", "four"]
    assert transcript.read(session.path).exports == ((last, export("Two.")),)


@pytest.mark.parametrize("first", ["user", "assistant"])
@pytest.mark.parametrize(("exports", "left"), [(1, ["one", "two", "three"]), (2, ["three"])])
def test_a_split_turn_is_covered_only_when_both_halves_exported(session, first, exports, left):
    session.say("one", first)
    session.say("two")
    session.compact(
        session.say("three", "assistant"), "\n".join([export("A.")] * exports), f"a\n{SPLIT_TURN}\nb"
    )
    assert texts(session.path) == left


def test_a_long_session_comes_whole_in_bounded_pieces(session):
    said = [f"第{number}条。" * 900 for number in range(8)] + ["A sentence of some length. " * 1000]
    for text in said:
        session.say(text)
    pieces = list(transcript.read(session.path).pieces(()))
    assert (
        max(sum(estimate_tokens(part.text) for part in piece) for piece in pieces) <= transcript.PIECE_TOKENS
    )
    assert "".join(part.text for piece in pieces for part in piece) == "".join(said).strip()


def test_a_huge_message_keeps_its_ends_and_no_half_of_a_secret(session):
    token = "ghp_" + "a1B2c3D4e5" * 4
    session.say("start " + "word " * 3996 + token + " word" * 20_000 + " end")
    text = "".join(texts(session.path))
    assert text.startswith("start") and text.endswith("end") and "characters left out" in text
    assert len(text) < transcript.MAX_MESSAGE_CHARS + 100 and token[:8] not in text


def test_a_large_file_is_streamed(session):
    for _ in range(200):
        session.say("x" * 100_000, "toolResult")
    session.say("The end.")
    tracemalloc.start()
    try:
        assert texts(session.path) == ["The end."]
        assert tracemalloc.get_traced_memory()[1] < session.path.stat().st_size / 10
    finally:
        tracemalloc.stop()


def test_entries_that_name_each_other_as_parent_do_not_loop(session):
    for own, parent in ("ab", "ba"):
        message = {"role": "user", "content": own}
        session.write({"type": "message", "id": own, "parentId": parent, "message": message})
    assert texts(session.path) == ["a", "b"]
