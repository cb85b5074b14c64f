"""QueryIntent: when the helper is asked what a prompt looks for, and what comes of it."""

import threading

import pytest

from pi_memory._learning import QueryIntent, points_to_past
from pi_memory._llm import open_helper
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings

from support.harness import Reply

PROMPT = "What did we pick last time?"


@pytest.fixture
def start(home, llm):
    intents = QueryIntent()

    def start(session="s", **more):
        settings = Settings(openai_compat_model="small", openai_compat_base_url=llm.url, **more)
        return intents.start(session, PROMPT, open_helper(Folder(home / "memory"), settings, ""), settings)

    return start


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


@pytest.mark.parametrize(
    ("reply", "query"),
    [
        ('{"raw_query": "cache choice", "what": "other"}', "cache choice"),
        ('Here [as asked]:\n```json\n{"what": "缓存", "who": null, "where": "api"}\n```', "缓存 api"),
        ('<think>{"what": "no"}</think>{"what": "yes"}', "yes"),
        ('{"what": "cache", "why": "extra key"}', ""),
        ('{"what": ["cache"]}', ""),
        ('{"what": "cut sho', ""),
        ("None", ""),
        (Reply("down", status=500), ""),
    ],
)
def test_a_reply_gives_a_query_or_nothing(llm, start, reply, query):
    llm.default = reply
    assert (start().result(), len(llm.requests)) == (query, 1)


def test_retries_follow_the_setting(llm, start):
    llm.script += ["junk", "junk", '{"what": "cache"}']
    assert (start(intent_retries=3).result(), len(llm.requests)) == ("cache", 3)


def test_answers_are_kept_for_their_session_and_failures_are_not(llm, start):
    llm.script.append("junk")
    llm.default = '{"what": "cache"}'
    assert [start().result() for _ in range(3)] == ["", "cache", "cache"] and len(llm.requests) == 2
    assert start("other").result() and start(intent_cache=False).result() and len(llm.requests) == 4


def test_nobody_waits_for_a_late_answer_and_it_serves_the_next_time(llm, start):
    release = threading.Event()
    llm.default = lambda _: release.wait(60) and '{"what": "cache"}'
    assert not start().done()
    release.set()
    assert (start().result(), len(llm.requests)) == ("cache", 1)
