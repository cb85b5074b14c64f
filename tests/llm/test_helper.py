"""The helper model: which one is asked, by what way, and at what cost."""

import dataclasses
import json
import os
import subprocess
import sys
import threading
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pi_memory._llm import (
    NO_FALLBACK,
    Answer,
    HelperError,
    LimitReached,
    is_named,
    limit_reached,
    open_helper,
    spent_today,
    without_thinking,
)
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings

from support.harness import Reply, text_of

TOKEN = "ghp_" + "a1B2c3D4e5" * 4


@pytest.fixture
def folder(home):
    return Folder(home / "memory")


@pytest.fixture
def server():
    """Answers every request with `body`, and notes its path, key and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            http.seen.append((self.path, self.headers["Authorization"], sent))
            self.send_response(http.status)
            self.end_headers()
            self.wfile.write((http.body if isinstance(http.body, str) else json.dumps(http.body)).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.seen, http.status, http.body = [], 200, completion("fine")
        http.url = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


def completion(text, reason="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 70, "completion_tokens": 7, "total_tokens": 77}}


def compatible(url, **more):
    return Settings(openai_compat_model="small", openai_compat_base_url=url, **more)


def bridge_to(calls):
    """A live session, in which a model called "bad" fails."""

    def bridge(call):
        calls.append(call)
        if call.model.endswith("/bad"):
            raise HelperError("overloaded")
        return Answer(f"from {call.model}")

    return bridge


@pytest.mark.parametrize(
    ("settings", "expected", "named"),
    [
        ({}, "own/model", False),
        ({"ollama_llm_model": "o"}, "o", True),
        ({"ollama_llm_model": "o", "openai_compat_model": "c"}, "c", True),
        ({"openai_compat_model": "c", "helper_model": "p/h"}, "p/h", True),
        ({"openai_compat_model": "c", "helper_model": "OFF"}, None, False),
    ],
)
def test_a_named_model_comes_before_the_sessions(folder, settings, expected, named):
    helper = open_helper(folder, Settings(**settings), "own/model")
    assert (helper and helper.model, is_named(Settings(**settings))) == (expected, named)


def test_there_is_no_helper_when_no_model_is_known(folder):
    assert open_helper(folder, Settings(), "") is None


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/api/v4/chat/completions", "/api/v4/chat/completions"),
    ],
)
def test_an_openai_compatible_server_gets_a_chat_completion_request(folder, server, given, path):
    helper = open_helper(folder, compatible(server.url + given, openai_compat_api_key="k"), "")
    assert helper.ask("rules", "问题") == "fine"
    messages = [{"role": "system", "content": "rules"}, {"role": "user", "content": "问题"}]
    assert server.seen == [(path, "Bearer k", {"model": "small", "messages": messages, "stream": False})]
    assert spent_today(folder).tokens == 77


def test_ollama_gets_a_chat_request_with_room_for_the_prompt(folder, server):
    message = {"role": "assistant", "content": "好", "thinking": "hm"}
    server.body = {"message": message, "done": True, "prompt_eval_count": 26, "eval_count": 4}
    helper = open_helper(folder, Settings(ollama_llm_model="qwen", ollama_base_url=server.url), "")
    assert helper.ask("rules", "question") == "好"
    [(path, key, sent)] = server.seen
    assert (path, key, sent["stream"], sent["options"]) == ("/api/chat", None, False, {"num_ctx": 16_384})
    assert spent_today(folder).tokens == 30
    server.body |= {"done_reason": "length"}
    with pytest.raises(HelperError, match="cut off"):
        helper.ask("rules", "question")


@pytest.mark.parametrize(
    ("status", "body", "why"),
    [
        (200, completion("half a", "length"), "cut off"),
        (200, completion(None, "content_filter"), "cut off"),
        (200, completion("<think>and never done"), "empty"),
        (200, {"choices": []}, "no chat reply"),
        (200, "<html>\nSign in</html>", "no chat reply"),
        (401, "Wrong key:\nmy-own-key", r"HTTP 401: Wrong key: \[REDACTED\]"),
    ],
)
def test_an_unusable_answer_is_an_error_of_one_line(folder, server, status, body, why):
    server.status, server.body = status, body
    with pytest.raises(HelperError, match=why) as error:
        open_helper(folder, compatible(server.url, openai_compat_api_key="my-own-key"), "").ask("s", "p")
    assert "\n" not in str(error.value)


def test_a_slow_server_times_out(folder, llm):
    llm.default = Reply("late", delay=5)
    with pytest.raises(HelperError, match="PI_MEMORY_HTTP_TIMEOUT_MS"):
        open_helper(folder, compatible(llm.url, http_timeout_ms=100), "").ask("s", "p")


def test_a_server_without_a_url_says_what_to_set(folder):
    with pytest.raises(HelperError, match="PI_MEMORY_OPENAI_COMPAT_BASE_URL"):
        open_helper(folder, compatible(""), "").ask("s", "p")


@pytest.mark.parametrize(
    "thinking", ["", "<think>\n- no\n</think>\n", " <thinking>no</thinking>", "Let me see.\n</think>\n\n"]
)
def test_reasoning_is_no_part_of_an_answer(thinking):
    assert without_thinking(thinking + "- Strip </think> tags.") == "- Strip </think> tags."


def test_secrets_are_masked_on_the_way_out(folder, server):
    open_helper(folder, compatible(server.url), "").ask(f"key {TOKEN}", f"令牌是{TOKEN}，半个\ud83d")
    assert TOKEN not in str(server.seen) and "[REDACTED]" in str(server.seen)


def test_the_fallback_is_the_sessions_model_and_gets_no_other_providers_key(folder):
    calls, settings = [], Settings(helper_model="one/bad", helper_api_key="key-of-one")
    assert open_helper(folder, settings, "two/own", bridge_to(calls)).ask("s", "p") == "from two/own"
    assert [(call.model, call.api_key) for call in calls] == [("one/bad", "key-of-one"), ("two/own", "")]
    assert open_helper(folder, settings, "two/own", bridge_to([]), fallback="x/y").ask("s", "p") == "from x/y"
    with pytest.raises(HelperError, match="one/bad: overloaded"):
        open_helper(folder, settings, "two/own", bridge_to([]), fallback=NO_FALLBACK).ask("s", "p")


def test_500_turns_stop_at_the_daily_limit_until_tomorrow(folder):
    calls, refused = [], 0
    helper = open_helper(folder, Settings(), "own/model", bridge_to(calls))
    for _ in range(500):
        try:
            helper.ask("s", "p")
        except LimitReached:
            refused += 1
    assert (len(calls), refused, limit_reached(folder, Settings())) == (200, 300, True)
    counter, yesterday = folder.local / "spend.json", date.today() - timedelta(days=1)
    counter.write_text(counter.read_text().replace(str(date.today()), str(yesterday)))
    assert helper.ask("s", "p")


def test_tokens_have_a_daily_limit_too(folder, server):
    helper = open_helper(folder, compatible(server.url, helper_daily_tokens=100), "")
    assert helper.ask("s", "p") and helper.ask("s", "p")
    with pytest.raises(LimitReached, match="PI_MEMORY_HELPER_DAILY_TOKENS"):
        helper.ask("s", "p")


def test_processes_share_one_limit(folder, llm):
    script = """
import contextlib, sys
from pi_memory._llm import LimitReached, open_helper
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings
settings = Settings(openai_compat_model="m", openai_compat_base_url=sys.argv[2], helper_daily_calls=10)
with contextlib.suppress(LimitReached):
    while open_helper(Folder(sys.argv[1]), settings, "").ask("s", "p"): pass
"""
    children = [subprocess.Popen([sys.executable, "-c", script, folder.root, llm.url]) for _ in range(3)]
    assert [child.wait() for child in children] == [0, 0, 0]
    assert len(llm.requests) == spent_today(folder).calls == 10


def test_a_pi_that_the_helper_starts_learns_nothing_and_starts_nothing(box, folder, monkeypatch):
    for name in box.env.keys() - os.environ.keys() - {"PI_MEMORY_HELPER_MODEL"}:
        monkeypatch.setenv(name, box.env[name])
    (box.agent_dir / "APPEND_SYSTEM.md").write_text("PRIVATE NOTE")
    (box.agent_dir / "AGENTS.md").write_text("PRIVATE NOTE")
    box.llm.script.append("答案")

    def gone(_):
        raise ConnectionError

    helper = open_helper(folder, Settings(pi_dir=box.agent_dir), "mock/small", gone)
    assert helper.ask("Two\nlines", "/remember 一件事") == "答案"
    [request] = box.llm.requests
    system, prompt = map(text_of, request["messages"])
    assert (request["model"], prompt, request.get("tools")) == ("small", "/remember 一件事", None)
    assert system.startswith("Two\nlines") and "PRIVATE NOTE" not in system
    assert not box.session_files() and not box.folder.exists()


def test_a_helpers_child_has_no_helper(folder, monkeypatch):
    monkeypatch.setenv("PI_MEMORY_HELPER_CHILD", "1")
    assert open_helper(folder, Settings(helper_model="p/h"), "own/model") is None


def test_a_pi_that_fails_hangs_or_is_missing_is_an_error(box, folder, monkeypatch):
    settings = Settings(pi_dir=box.agent_dir, helper_model="mock/small")
    box.llm.script.append(Reply("no credit", status=402))
    with pytest.raises(HelperError, match="no credit"):
        open_helper(folder, settings, "").ask("s", "p")
    box.llm.default = Reply("late", delay=30)
    with pytest.raises(HelperError, match="no answer in 1 s"):
        open_helper(folder, dataclasses.replace(settings, http_timeout_ms=1000), "").ask("s", "p")
    monkeypatch.setenv("PI_BIN", str(box.home / "absent"))
    with pytest.raises(HelperError, match="Pi was not found"):
        open_helper(folder, settings, "").ask("s", "p")
