"""Topics in real Pi."""

import itertools
import json
import os
import threading

import pytest

from support.harness import Dialogs, is_prefix, system, talk, text_of, tool, until

WEBHOOK = "Add retries to the payment webhook handler, Stripe events get lost when we return 500"
DECISION = "exponential backoff with at most 5 attempts"
README = "Unrelated: the logo on the docs site is blurry on retina screens, can you fix the header image?"
REPLIES = {
    WEBHOOK: f"We decided to retry webhook events by {DECISION}. The dead-letter queue is not done yet.",
    README: "We chose an SVG for the logo in the docs header, so it is sharp on retina screens.",
}


def is_verdict(request):
    return "ledger" in system(request) and not request.get("tools")


def answering(verdict=None):
    def answer(request):
        if is_verdict(request):
            return verdict(json.loads(talk(request)))
        return REPLIES.get(text_of(request["messages"][-1]), "ok")

    return answer


def card(request):
    """The card that came straight before the prompt, if one did."""
    text = text_of(request["messages"][-2])
    return text if text.startswith("<private_memory>") and "Topic:" in text else ""


def topics(box, count):
    return until(lambda: len(found := box.json("topics", "list")) == count and found)


@pytest.fixture(autouse=True)
def warm(box):
    box.llm.default = answering()
    box.sidecar().close()


def test_after_a_detour_the_decisions_come_back_on_that_very_turn(box):
    with box.rpc() as pi:
        for prompt in (WEBHOOK, README, "back to the webhook thing", "continue"):
            pi.prompt(prompt)
        statuses = [event.get("statusText") for event in pi.events if event.get("method") == "setStatus"]
    cards = list(map(card, box.llm.requests))
    assert [bool(text) for text in cards] == [False, False, True, False]
    assert DECISION in cards[2] and "SVG" not in cards[2]
    assert "webhook" in statuses[-1]
    assert all(is_prefix(*pair) for pair in itertools.pairwise(box.llm.requests))
    assert [topic["status"] for topic in topics(box, 2) if "webhook" in topic["title"]] == ["in_progress"]
    log = box.agent_dir / "topic-memory.log"
    assert until(lambda: log.read_text().count("outcome=injected")) == 1


def test_a_new_session_continues_this_projects_work_and_no_others(box):
    box.ask(WEBHOOK)
    other = box.home / "other"
    other.mkdir()
    assert talk(box.ask("continue", cwd=other)) == "continue"
    assert DECISION in card(box.ask("继续"))


def test_two_sessions_keep_their_own_topics_through_compaction_reload_and_restart(box):
    with box.rpc() as one, box.rpc() as two:
        one.prompt(WEBHOOK)
        two.prompt(README)
        one.prompt("go on")
        one.call("compact")
        one.reload()
        box.cli("stop")
        box.sidecar().close()
        one.prompt("continue")
        assert DECISION in card(box.llm.requests[-1])
        two.call("compact")
        two.prompt("continue")
        assert "SVG" in card(box.llm.requests[-1])


def test_a_sidecar_killed_straight_after_a_turn_has_lost_nothing(box):
    frames, turn = box.sidecar(), {"session": "one", "cwd": box.project, "prompt": WEBHOOK}
    pid = json.loads((box.folder / "local" / "sidecar.json").read_bytes())["pid"]
    id_ = frames.call("preflight", **turn)["topic"]
    assert frames.call("settle", **turn, reply=REPLIES[WEBHOOK])["type"] == "settle_ok"
    os.kill(pid, 9)
    frames.close()
    (topic,) = box.json("topics", "list")
    assert topic["id"] == id_ and DECISION in topic["decisions"][0]["text"]


def test_a_slow_verdict_holds_up_nothing_and_still_corrects_the_ledger(box):
    go = threading.Event()

    def verdict(asked):
        go.wait(60)
        described = {"type": "bug", "title": "Webhook retries", "tags": ["Stripe"]}
        return json.dumps({"turns": dict.fromkeys(asked["turns"], "t1"), "topics": {"t1": described}})

    box.set(helper_model="")
    box.llm.default = answering(verdict)
    with box.rpc() as pi:
        box.llm.script.append(tool("read", path="billing/webhooks.py"))
        for prompt in (WEBHOOK, "add jitter", "and a test"):
            pi.prompt(prompt)
        asked = until(lambda: next(filter(is_verdict, box.llm.requests), None))
        assert json.loads(talk(asked))["turns"]["1"]["files"] == ["billing/webhooks.py"]
        pi.prompt("continue")
        assert "Remembered" in pi.say("/remember a fact")
        go.set()
        topic = until(lambda: box.json("topics", "list", "tag:stripe"))[0]
    assert (topic["title"], topic["type"]) == ("Webhook retries", "bug")


def test_a_garbage_verdict_changes_nothing(box):
    box.set(helper_model="mock/small")
    box.llm.default = answering(lambda _: '{"work": "perhaps", ]')
    with box.rpc() as pi:
        for prompt in (WEBHOOK, "add jitter", "and a test"):
            pi.prompt(prompt)
        log = box.agent_dir / "topic-memory.log"
        until(lambda: log.exists() and "could not be read" in log.read_text())
        assert pi.notices() == []
    assert [request["model"] for request in box.llm.requests if is_verdict(request)] == ["small"]
    assert "webhook" in topics(box, 1)[0]["title"]


def test_the_agent_reads_and_corrects_the_topic(box):
    box.llm.script.extend(
        [tool("memory_topic", decision="Sign every retry", status="blocked"), tool("memory_topic")]
    )
    box.ask(WEBHOOK)
    assert "Sign every retry" in text_of(box.llm.requests[-1]["messages"][-1])
    (topic,) = topics(box, 1)
    assert (topic["status"], topic["decisions"][0]["text"]) == ("blocked", "Sign every retry")


def test_every_action_of_the_topics_command(box):
    dialogs = Dialogs()
    with box.rpc(on_dialog=dialogs) as pi:
        pi.prompt(WEBHOOK)
        pi.prompt(README)

        def do(command, *answers):
            dialogs.answers.extend(answers)
            said = pi.say(command)
            assert not dialogs.answers
            return said

        do("/topics webhook", "webhook", "Rename", "Retries")
        do("/topics", "Retries", "Set tags", "Pay, stripe")
        do("/topics tag:pay", "Retries", "Add a decision", "Keep the raw body")
        do("/topics", "Retries", "Set outcome", "Shipped")
        do("/topics", "Retries", "Set status", "blocked")
        assert "Linked" in do("/topics", "Retries", "Link", "logo")
        assert "Linked" not in do("/topics", "Retries", "Unlink", "logo")
        do("/topics", "Retries", "Switch")
        assert "display: debug" in do("/topics-config", "display", "debug")
        assert "model: mock/small" in do("/topics-config", "model", "mock/small")
        assert "threshold: 0.5" in do("/topics-config threshold 0.5")
        shown = do("what is left?")
        assert all(part in shown for part in ("Retries", "blocked", "Keep the raw body", "Shipped"))
        assert shown in card(box.llm.requests[-1])

        do("/topics", "logo", "Merge", "Retries")
        do("/topics", "Clear all", True, False)
        assert len(box.json("topics", "list")) == 1
        do("/topics", "Clear all", True, True)
        assert box.json("topics", "list") == [] and box.json("topics", "config")["threshold"] == "0.5"
        do("/memory undo", True)
        do("/topics", "Retries", "Delete", True)
        assert "enabled: off" in do("/topics-config off")
        pi.prompt(WEBHOOK)
    assert box.json("topics", "list") == []
