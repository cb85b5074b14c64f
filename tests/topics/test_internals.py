"""What no command, frame or documented file can show of the tracker."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pi_memory._topics import card, matching
from pi_memory._topics.model import Source, Topic

from support.harness import files_holding
from support.internals import InProcessTracker
from support.topical import SECRET, WEBHOOK, LedgerFile


@pytest.fixture
def tracker(terminal):
    with closing(InProcessTracker(terminal)) as tracker:
        yield tracker


def test_the_ledger_is_parsed_again_only_when_it_changes(tracker, terminal):
    ledger = LedgerFile(terminal, terminal.project)
    ledger.write({"id": "a", "title": "A"})
    assert tracker.ledger.topics() is tracker.ledger.topics()
    ledger.write({"id": "b", "title": "B"})
    assert list(tracker.ledger.topics()) == ["b"]


def test_a_thread_that_reads_meanwhile_costs_no_write(tracker, terminal):
    done = threading.Event()

    def read():
        while not done.is_set():
            tracker.ledger.topics()

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            for number in range(15):
                tracker.add(f"t{number}")
        finally:
            done.set()
        reader.result()
    assert len(LedgerFile(terminal, terminal.project).topics()) == 15


def test_bonuses_add_to_dice_only_where_there_is_overlap(tracker):
    project = tracker.project
    topic = Topic(id="a", title="red green blue", tags=("cat", "dog"), project_id=project.id, source=Source())
    assert matching.hot_score(frozenset({"red", "green", "cat"}), topic, project) == pytest.approx(
        2 / 3 + 0.25
    )
    assert matching.hot_score(frozenset({"red", "green", "cow"}), topic, None) == pytest.approx(2 / 3)
    assert matching.hot_score(frozenset({"cat", "dog"}), topic, project) == 0


def test_a_cards_mark_ignores_its_age():
    topic = Topic(id="a", title="A", last_updated=1, source=Source())
    now, later = (card.render(topic, {"a": topic}, at) for at in (1, 3 * 86_400_000 + 1))
    assert now.text != later.text and now.mark == later.mark


def test_context_has_the_title_and_the_last_prompt(tracker):
    assert tracker.topics.context(tracker.SESSION) == ""
    tracker.turn(*WEBHOOK)
    tracker.turn("add jitter to it too")
    assert tracker.topics.context(tracker.SESSION).splitlines()[1:] == [WEBHOOK[0], "add jitter to it too"]


def test_a_prompt_with_half_a_surrogate_pair_is_masked_and_saved(tracker, terminal):
    topic = tracker.turn(f"the deploy job rejects the token {SECRET}, find out why \ud800", "It had expired.")
    tracker.topics.flush()
    assert topic.id in tracker.ledger.topics() and not files_holding(terminal.home, SECRET)


def test_a_session_keeps_its_topic_when_that_cannot_be_saved(tracker, terminal):
    tracker.break_session_storage()
    assert tracker.turn(*WEBHOOK).id == tracker.topics.active(tracker.SESSION).id
    tracker.topics.flush()
    assert "Saving a session's topic failed" in terminal.cli("status").stdout
