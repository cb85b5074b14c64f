"""QueryIntent: when the helper is asked what a prompt looks for, and what is then recalled."""

import json
import threading

import pytest

from pi_memory._learning.intent import points_to_past

from support.harness import Reply, until
from support.learning import LearningFolder

PROMPT = "What did we pick last time?"
NOTES = CACHE, INVOICE, QUEUE, GATEWAY, BACKUP = [
    "redis eviction policy",
    "invoice export encoding",
    "消息队列方案",
    "billing gateway",
    "nightly backup schedule",
]


@pytest.fixture
def folder(terminal):
    """A folder of notes that the prompt alone does not recall."""
    learning = LearningFolder(terminal)
    learning.set(min_relevance=0.2)
    learning.save(*NOTES)
    learning.llm.default = asking_for(BACKUP)
    return learning


@pytest.fixture
def sidecar(folder):
    with folder.sidecar() as started:
        started.ask("reindex")
        yield started


def asking_for(note):
    return json.dumps({"what": note})


def recalled(sidecar, session="s", **settings):
    """The notes that one preflight recalls."""
    message = sidecar.ask("preflight", None, settings, session=session, prompt=PROMPT, marks=[])["message"]
    return [note for note in NOTES if note in message]


@pytest.mark.parametrize(
    "prompt", [PROMPT, "Continue the webhook work", "上次那个缓存方案是什么", "记得pnpm吗"]
)
def test_a_prompt_with_a_cue_points_to_the_past(prompt):
    assert points_to_past(prompt)


@pytest.mark.parametrize(
    "prompt",
    ["continue", "OK, continue please", "继续吧", "/remember this", "Add a beforeEach hook to the suite"],
)
def test_other_prompts_do_not(prompt):
    assert not points_to_past(prompt)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "notes"),
    [
        (f'{{"raw_query": "{CACHE}", "what": "{INVOICE}"}}', [CACHE]),
        (
            f'Here [as asked]:\n```json\n{{"what": "{QUEUE}", "who": null, "where": "{GATEWAY}"}}\n```',
            [QUEUE, GATEWAY],
        ),
        (f"<think>{asking_for(INVOICE)}</think>{asking_for(CACHE)}", [CACHE]),
    ],
)
def test_a_reply_gives_a_query(llm, sidecar, reply, notes):
    llm.script.append(reply)
    assert (until(lambda: recalled(sidecar)), len(llm.requests)) == (notes, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "reply",
    [
        f'{{"what": "{CACHE}", "why": "extra key"}}',
        f'{{"what": ["{CACHE}"]}}',
        f'{{"what": "{CACHE}',
        "None",
        Reply("down", status=500),
    ],
)
def test_an_unusable_reply_gives_nothing_and_is_not_kept(llm, sidecar, reply):
    llm.script.append(reply)
    assert recalled(sidecar) == []
    assert (until(lambda: recalled(sidecar)), len(llm.requests)) == ([BACKUP], 2)


@pytest.mark.slow
def test_retries_follow_the_setting(llm, sidecar):
    llm.script += ["junk", "junk"]
    recalled(sidecar, intent_retries=3)
    until(lambda: len(llm.requests) == 3)
    assert (until(lambda: recalled(sidecar)), len(llm.requests)) == ([BACKUP], 3)


@pytest.mark.slow
def test_answers_are_kept_for_their_session(llm, sidecar):
    assert until(lambda: recalled(sidecar)) == recalled(sidecar) == [BACKUP] and len(llm.requests) == 1
    assert until(lambda: recalled(sidecar, "other")) and len(llm.requests) == 2
    recalled(sidecar, intent_cache=False)
    until(lambda: len(llm.requests) == 3)


@pytest.mark.slow
def test_nobody_waits_for_a_late_answer_and_it_serves_the_next_time(llm, sidecar):
    release = threading.Event()
    llm.default = lambda _: release.wait(60) and asking_for(CACHE)
    assert recalled(sidecar) == []
    release.set()
    assert (until(lambda: recalled(sidecar)), len(llm.requests)) == ([CACHE], 1)
