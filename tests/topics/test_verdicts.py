"""The slow path: what the helper model's verdicts do to the ledger."""

import json
from dataclasses import replace

import pytest

from pi_memory._llm import Answer
from pi_memory._topics import actions
from pi_memory._workspace.settings import Settings

from support.harness import Reply, talk
from support.topical import LOGO, USER, WEBHOOK, Desk, decisions

VAGUE = ("could the queue have a dashboard", "Added a small dashboard with the depth of each queue.")


@pytest.fixture
def desk(home):
    with Desk(home) as desk:
        yield desk


def refine(desk, job, *answers, **settings):
    """Returns the calls that were made."""
    calls = []

    def bridge(call):
        calls.append(call)
        answer = answers[len(calls) - 1]
        return Answer(answer if isinstance(answer, str) else json.dumps({"work": True} | answer))

    desk.topics.refine(job, Settings(**settings), "mock/big", bridge)
    return calls


def unsure(desk):
    """The job of a turn that stayed with the webhook, though the tracker doubted it."""
    actions.configure(desk.ledger, USER, "distill", "on")
    desk.turn("continue", VAGUE[1])
    return replace(desk.job, review=True, distill=False, candidates=tuple(desk.saved().values()))


def test_a_verdict_names_a_new_topic_even_after_the_next_prompt(desk):
    id_, job = desk.turn(*WEBHOOK).topic.id, desk.job
    desk.turn("continue")
    assert desk.job is None
    verdict = {
        "work": True,
        "topic": "new",
        "type": "bug",
        "title": "Retries",
        "tags": ["A", "a", "B", "c", "d"],
    }
    refine(desk, job, f"Here it is:\n```json\n{json.dumps(verdict)}\n```")
    topic = desk.saved()[id_]
    assert (topic.title, topic.type, topic.tags) == ("Retries", "bug", ("a", "b", "c"))
    desk.turn("continue")
    assert not desk.card


def test_a_verdict_merges_a_topic_that_was_opened_by_mistake(desk):
    webhook = desk.turn(*WEBHOOK).topic
    other = desk.turn("set up a nightly backup of the database", session="two").topic
    desk.turn(*LOGO)
    job = desk.job
    desk.turn("continue", "Added the SVG to the footer of the site as well.")
    (call,) = refine(desk, job, {"topic": webhook.id})
    assert webhook.id in [candidate["id"] for candidate in json.loads(call.prompt)["candidates"]]
    assert list(desk.saved()) == [webhook.id, other.id] and len(desk.saved()[webhook.id].decisions) == 3
    assert [desk.topics.active(session).id for session in ("one", "two")] == [webhook.id, other.id]


@pytest.mark.parametrize("later", [[], ["thanks"], ["continue"]])
def test_a_verdict_drops_what_was_no_work(desk, later):
    webhook = desk.turn(*WEBHOOK).topic
    desk.turn(*LOGO)
    job = desk.job
    for prompt in later:
        desk.turn(prompt)
    refine(desk, job, {"work": False})
    assert list(desk.saved()) == [desk.topics.active("one").id] == [webhook.id]


def test_a_verdict_spares_what_the_user_or_later_work_has_touched(desk):
    webhook, first = desk.turn(*WEBHOOK).topic, desk.job
    desk.turn("continue", "Added the retry table to the schema.")
    logo, second = desk.turn(*LOGO).topic, desk.job
    desk.topics.flush()
    actions.rename(desk.ledger, USER, logo.id, "Mine")
    refine(desk, first, {"work": False})
    for verdict in ({"work": False}, {"topic": webhook.id}, {"topic": "new", "title": "Theirs"}):
        refine(desk, second, verdict)
    assert [topic.title for topic in desk.saved().values()] == [webhook.title, "Mine"]


def test_a_verdict_does_not_bring_back_a_deleted_topic(desk):
    desk.turn(*WEBHOOK)
    desk.topics.flush()
    actions.clear(desk.ledger, USER)
    refine(desk, desk.job, {"topic": "new", "title": "Retries"})
    assert not desk.saved()


@pytest.mark.parametrize("gone_on", [False, True])
def test_a_verdict_moves_a_doubted_exchange_and_the_session_unless_it_has_gone_on(desk, gone_on):
    webhook = desk.turn(*WEBHOOK).topic
    job = unsure(desk)
    if gone_on:
        desk.turn("continue")
    refine(desk, job, {"topic": "new", "title": "Queue dashboard"})
    old, new = desk.saved().values()
    assert (decisions(old), old.progress) == ([WEBHOOK[1]], WEBHOOK[1])
    assert (new.title, decisions(new)) == ("Queue dashboard", [VAGUE[1]])
    assert desk.topics.active("one").id == (webhook.id if gone_on else new.id)


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "no idea",
        "{",
        "{}",
        "[1]",
        '{"work": "maybe"}',
        '{"work": true, "topic": "ghost"}',
        '{"a":' * 9999,
    ],
)
def test_garbage_changes_nothing_and_is_logged(desk, answer):
    desk.turn(*WEBHOOK)
    before = dict(desk.saved())
    refine(desk, desk.job, answer)
    assert desk.saved() == before and "ERROR" in desk.log.read_text()


def original(title, work=True):
    return json.dumps({"isRequirement": work, "type": "Bug", "title": title, "summary": "s", "tags": ["web"]})


def test_a_verdict_in_the_originals_shape_names_drops_and_merges(desk):
    id_ = desk.turn(*WEBHOOK).topic.id
    refine(desk, desk.job, original("Stripe webhook retries"))
    for verdict in (original("", work=False), original("Retries of the Stripe webhook")):
        desk.turn(*LOGO)
        refine(desk, desk.job, verdict)
        assert list(desk.saved()) == [id_]
    topic = desk.saved()[id_]
    assert (topic.title, topic.type, topic.tags) == ("Stripe webhook retries", "bug", ("web",))
    assert decisions(topic) == [WEBHOOK[1], LOGO[1]]


def test_a_verdict_that_names_no_topic_splits_none(desk):
    id_ = desk.turn(*WEBHOOK).topic.id
    refine(desk, unsure(desk), original("Queue dashboard"))
    assert list(desk.saved()) == [id_]


def test_a_helper_that_is_too_slow_changes_nothing(desk, llm):
    llm.default = Reply(json.dumps({"work": False}), delay=1)
    desk.turn(*WEBHOOK)
    url = llm.url.removesuffix("/v1")
    settings = Settings(openai_compat_model="small", openai_compat_base_url=url, http_timeout_ms=300)
    desk.topics.refine(desk.job, settings, "", None)
    assert WEBHOOK[0] in talk(llm.requests[0])
    assert len(desk.saved()) == 1 and "no answer" in desk.log.read_text()


def test_the_ledgers_model_and_fallback_are_used_unless_the_helper_is_off(desk):
    desk.write(model="mock/small", fallbackModel="mock/spare", thinking="low")
    desk.turn(*WEBHOOK)
    assert refine(desk, desk.job, helper_model="off") == []
    calls = refine(desk, desk.job, "", {"title": "Retries"})
    assert [(call.model, call.thinking) for call in calls] == [("mock/small", "low"), ("mock/spare", "low")]
    assert desk.topics.active("one").title == "Retries"


@pytest.mark.parametrize(
    ("answer", "kept"), [("Backoff, 5 tries.", "Backoff, 5 tries."), ("x " * 200, WEBHOOK[1])]
)
def test_distilling_shortens_the_decision_or_leaves_it(desk, answer, kept):
    desk.write(llmDistill=True)
    id_ = desk.turn(*WEBHOOK).topic.id
    refine(desk, desk.job, {"topic": "new"}, answer)
    assert decisions(desk.saved()[id_]) == [kept]
