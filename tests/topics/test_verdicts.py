"""The slow path: what the helper model's verdicts do to the ledger.

The helper is on only for the turns that a test wants reviewed, and the test answers its calls.
"""

import json
import uuid

import pytest

from support.harness import Reply, talk, until
from support.topical import LOGO, WEBHOOK, decisions

HELPER_ON = {"helper_model": ""}
DOUBTED = (
    "ok where were we on the dashboard?",
    "Added a small dashboard with the depth of each webhook retry queue.",
)
"""After WEBHOOK, the tracker stays with that topic, unsure."""


def reviewed_turn(chat, prompt, reply):
    """Take a turn, and return its topic and the helper's call, which is still to be answered."""
    topic = chat.turn(prompt, reply, **HELPER_ON).topic
    return topic, chat.session().next_model_call()


def answer(chat, call, verdict):
    """Answer with a text, or with the fields of a verdict on work, and wait until that has had its effect."""
    text = verdict if isinstance(verdict, str) else json.dumps({"work": True} | verdict)
    chat.session().answer(call, text)
    wait_for_verdicts(chat)


def wait_for_verdicts(chat):
    """Wait until a later verdict, in another project, has dropped its topic.

    A verdict that changes nothing gives no sign that it is over, so this is how to see that none came.
    """
    name = uuid.uuid4().hex
    topic = chat.turn("set up a mirror of the wiki", session=name, project=name, **HELPER_ON).topic
    assert topic in chat.saved()
    session = chat.session(name)
    session.answer(session.next_model_call(), '{"work": false}')
    until(lambda: topic not in chat.saved())


def test_a_verdict_names_a_new_topic_even_after_the_next_prompt(chat):
    webhook, call = reviewed_turn(chat, *WEBHOOK)
    chat.turn("continue", **HELPER_ON)
    verdict = {"work": True, "topic": "new", "type": "bug", "title": "Retries", "tags": list("AaBcd")}
    answer(chat, call, f"Here it is:\n```json\n{json.dumps(verdict)}\n```")
    topic = chat.saved()[webhook]
    assert (topic["title"], topic["type"], topic["tags"]) == ("Retries", "bug", ["a", "b", "c"])
    assert not chat.turn("continue").card
    assert not chat.session().model_calls, "a sure turn is not reviewed"


def test_a_verdict_merges_a_topic_that_was_opened_by_mistake(chat):
    webhook = chat.turn(*WEBHOOK).topic
    other = chat.turn("set up a nightly backup of the database", session="two").topic
    _, call = reviewed_turn(chat, *LOGO)
    chat.turn("continue", "Added the SVG to the footer of the site as well.")
    assert webhook in [candidate["id"] for candidate in json.loads(call["args"]["prompt"])["candidates"]]
    answer(chat, call, {"topic": webhook})
    assert list(chat.saved()) == [webhook, other] and len(chat.saved()[webhook]["decisions"]) == 3
    assert [chat.active("one"), chat.active("two")] == [webhook, other]
    assert not chat.session().model_calls


@pytest.mark.parametrize("later", [[], ["thanks"], ["continue"]])
def test_a_verdict_drops_what_was_no_work(chat, later):
    webhook = chat.turn(*WEBHOOK).topic
    _, call = reviewed_turn(chat, *LOGO)
    for prompt in later:
        chat.turn(prompt)
    answer(chat, call, {"work": False})
    assert list(chat.saved()) == [chat.active()] == [webhook]


def test_a_verdict_spares_a_topic_in_which_work_has_followed(chat):
    webhook, call = reviewed_turn(chat, *WEBHOOK)
    chat.turn("continue", "Added the retry table to the schema.")
    title = chat.saved()[webhook]["title"]
    answer(chat, call, {"work": False})
    assert [topic["title"] for topic in chat.saved().values()] == [title]


@pytest.mark.parametrize("deed", ["drop", "merge", "rename"])
def test_a_verdict_spares_a_topic_that_the_user_has_named(chat, deed):
    webhook = chat.turn(*WEBHOOK).topic
    logo, call = reviewed_turn(chat, *LOGO)
    chat.run("rename", logo, "Mine")
    title = chat.saved()[webhook]["title"]
    verdicts = {
        "drop": {"work": False},
        "merge": {"topic": webhook},
        "rename": {"topic": "new", "title": "X"},
    }
    answer(chat, call, verdicts[deed])
    assert [topic["title"] for topic in chat.saved().values()] == [title, "Mine"]


def test_a_verdict_does_not_bring_back_a_deleted_topic(chat):
    _, call = reviewed_turn(chat, *WEBHOOK)
    chat.run("clear", "--yes")
    answer(chat, call, {"topic": "new", "title": "Retries"})
    assert not chat.saved()


@pytest.mark.parametrize("gone_on", [False, True])
def test_a_verdict_moves_a_doubted_exchange_and_the_session_unless_it_has_gone_on(chat, gone_on):
    webhook = chat.turn(*WEBHOOK).topic
    _, call = reviewed_turn(chat, *DOUBTED)
    assert decisions(chat.saved()[webhook]) == [WEBHOOK[1], DOUBTED[1]]
    if gone_on:
        chat.turn("continue")
    answer(chat, call, {"topic": "new", "title": "Queue dashboard"})
    old, new = chat.saved().values()
    assert (decisions(old), old["progress"]) == ([WEBHOOK[1]], WEBHOOK[1])
    assert (new["title"], decisions(new)) == ("Queue dashboard", [DOUBTED[1]])
    assert chat.active() == (webhook if gone_on else new["id"])


@pytest.mark.parametrize(
    "garbage",
    [
        "",
        "no idea",
        "{",
        "{}",
        "[1]",
        '{"work": "maybe"}',
        '{"work": true, "topic": "ghost"}',
        pytest.param('{"a":' * 9999, id="nested"),
    ],
)
def test_garbage_changes_nothing_and_is_logged(chat, garbage):
    _, call = reviewed_turn(chat, *WEBHOOK)
    before = chat.saved()
    answer(chat, call, garbage)
    until(lambda: "ERROR" in chat.logged())
    assert chat.saved() == before


def in_the_originals_shape(title, work=True):
    return json.dumps({"isRequirement": work, "type": "Bug", "title": title, "summary": "s", "tags": ["web"]})


def test_a_verdict_in_the_originals_shape_names_drops_and_merges(chat):
    webhook, call = reviewed_turn(chat, *WEBHOOK)
    answer(chat, call, in_the_originals_shape("Stripe webhook retries"))
    for title, work in (("", False), ("Retries of the Stripe webhook", True)):
        _, call = reviewed_turn(chat, *LOGO)
        answer(chat, call, in_the_originals_shape(title, work))
        assert list(chat.saved()) == [webhook]
    topic = chat.saved()[webhook]
    assert (topic["title"], topic["type"], topic["tags"]) == ("Stripe webhook retries", "bug", ["web"])
    assert decisions(topic) == [WEBHOOK[1], LOGO[1]]


def test_a_verdict_that_names_no_topic_splits_none(chat):
    webhook = chat.turn(*WEBHOOK).topic
    _, call = reviewed_turn(chat, *DOUBTED)
    answer(chat, call, in_the_originals_shape("Queue dashboard"))
    assert list(chat.saved()) == [webhook] and chat.saved()[webhook]["tags"] == ["web"]


def test_a_helper_that_is_too_slow_changes_nothing(chat, llm):
    llm.default = Reply(json.dumps({"work": False}), delay=1)
    chat.run("config", "fallback", "none")
    server = {"openai_compat_model": "small", "openai_compat_base_url": llm.url.removesuffix("/v1")}
    chat.turn(*WEBHOOK, **HELPER_ON, **server, http_timeout_ms=300)
    until(lambda: "no answer" in chat.logged())
    assert WEBHOOK[0] in talk(llm.requests[0]) and len(chat.saved()) == 1


def test_the_ledgers_model_and_fallback_are_used_unless_the_helper_is_off(chat):
    chat.ledger.write(model="mock/small", fallbackModel="mock/spare", thinking="low")
    chat.turn(*LOGO, helper_model="off")
    webhook, first = reviewed_turn(chat, f"Unrelated: {WEBHOOK[0]}", WEBHOOK[1])
    assert WEBHOOK[1] in first["args"]["prompt"]
    chat.session().answer(first, "")
    second = chat.session().next_model_call()
    answer(chat, second, {"title": "Retries"})
    asked = [(call["args"]["model"], call["args"]["thinking"]) for call in (first, second)]
    assert asked == [("mock/small", "low"), ("mock/spare", "low")]
    assert chat.saved()[webhook]["title"] == "Retries" and not chat.session().model_calls


@pytest.mark.parametrize(
    ("shortened", "kept"),
    [("Backoff, 5 tries.", "Backoff, 5 tries."), ("x " * 200, WEBHOOK[1])],
    ids=["short", "too long"],
)
def test_distilling_shortens_the_decision_or_leaves_it(chat, shortened, kept):
    chat.ledger.write(llmDistill=True)
    webhook, call = reviewed_turn(chat, *WEBHOOK)
    chat.session().answer(call, '{"work": true, "topic": "new"}')
    answer(chat, chat.session().next_model_call(), shortened)
    assert decisions(chat.saved()[webhook]) == [kept]
