"""The helper model: which one is asked, by what way, and at what cost."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pi_memory._llm import without_thinking

from support.harness import Reply, until
from support.learning import EMPTY_EXPORT, LearningFolder, export

TOKEN = "ghp_" + "a1B2c3D4e5" * 4
ABOUT_THE_PAST = "What did we pick last time?"


@pytest.fixture
def folder(terminal):
    return LearningFolder(terminal)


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
        http.seen, http.status, http.body = [], 200, completion(export("Fine."))
        http.url = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


def completion(text, reason="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 70, "completion_tokens": 7, "total_tokens": 77}}


def failure_of_a_drain(folder, **settings):
    """What a drain of one more session reports as its failure."""
    folder.queued_session("Words.")
    [failure] = folder.drain(**settings).failures
    return failure


def spent_today(folder):
    return folder.run("status")["helper_today"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected", "named"),
    [
        ({}, ["own/model"], False),
        ({"ollama_llm_model": "o"}, ["o"], True),
        ({"ollama_llm_model": "o", "openai_compat_model": "c"}, ["c"], True),
        ({"openai_compat_model": "c", "helper_model": "p/h"}, ["p/h"], True),
        ({"openai_compat_model": "c", "helper_model": "OFF"}, [], False),
    ],
)
def test_a_named_model_comes_before_the_sessions(folder, server, settings, expected, named):
    folder.set(openai_compat_model="", openai_compat_base_url=server.url, ollama_base_url=server.url)
    folder.set(**settings)
    with folder.sidecar(lambda _: EMPTY_EXPORT) as sidecar:
        sidecar.ask("shutdown", folder.session("Words."), model="own/model")
        sidecar.run_due_jobs()
        assert [call["model"] for call in (*sidecar.calls, *(sent for *_, sent in server.seen))] == expected
        # Only a model that the user has named is asked during a turn.
        timing = sidecar.ask("preflight", None, {"debug": True}, prompt=ABOUT_THE_PAST, model="own/model")[
            "timing"
        ]
        assert timing["intent_skipped"] != named


def test_there_is_no_helper_when_no_model_is_known(folder):
    folder.run("import", folder.session("Words.").path, openai_compat_model="")
    report = folder.drain(openai_compat_model="")
    assert (report.waiting, report.failed, spent_today(folder)["calls"]) == (1, 0, 0)
    assert "PI_MEMORY_HELPER_MODEL" in report.notes[0]


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/api/v4/chat/completions", "/api/v4/chat/completions"),
    ],
)
def test_an_openai_compatible_server_gets_a_chat_completion_request(folder, server, given, path):
    folder.queued_session("问题")
    folder.drain(openai_compat_base_url=server.url + given, openai_compat_api_key="k")
    assert folder.texts() == ["Fine."]
    rules, question = (message["content"] for message in server.seen[0][2]["messages"])
    assert "Memory Export" in rules and "问题" in question
    messages = [{"role": "system", "content": rules}, {"role": "user", "content": question}]
    assert server.seen == [(path, "Bearer k", {"model": "small", "messages": messages, "stream": False})]
    assert spent_today(folder)["tokens"] == 77


def test_ollama_gets_a_chat_request_with_room_for_the_prompt(folder, server):
    message = {"role": "assistant", "content": export("好"), "thinking": "hm"}
    server.body = {"message": message, "done": True, "prompt_eval_count": 26, "eval_count": 4}
    folder.set(openai_compat_model="", ollama_llm_model="qwen", ollama_base_url=server.url)
    folder.queued_session("Words.")
    folder.drain()
    assert folder.texts() == ["好"]
    [(path, key, sent)] = server.seen
    assert (path, key, sent["stream"], sent["options"]) == ("/api/chat", None, False, {"num_ctx": 16_384})
    assert spent_today(folder)["tokens"] == 30
    server.body |= {"done_reason": "length"}
    assert "cut off" in failure_of_a_drain(folder)


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (200, completion(export("Half a"), "length"), ["cut off"]),
        (200, completion(None, "content_filter"), ["cut off"]),
        (200, completion("<think>and never done"), ["empty"]),
        (200, {"choices": []}, ["no chat reply"]),
        (200, "<html>\nSign in</html>", ["no chat reply"]),
        (401, "Wrong key:\nmy-own-key", ["401", "Wrong key", "[REDACTED]"]),
    ],
)
def test_an_unusable_answer_is_an_error_of_one_line(folder, server, status, body, words):
    server.status, server.body = status, body
    failure = failure_of_a_drain(
        folder, openai_compat_base_url=server.url, openai_compat_api_key="my-own-key"
    )
    assert [word for word in words if word not in failure] == []
    assert "\n" not in failure and "my-own-key" not in failure and folder.texts() == []


def test_a_slow_server_times_out(folder, llm):
    llm.default = Reply("late", delay=5)
    assert "PI_MEMORY_HTTP_TIMEOUT_MS" in failure_of_a_drain(folder, http_timeout_ms=100)


def test_a_server_without_a_url_says_what_to_set(folder):
    assert "PI_MEMORY_OPENAI_COMPAT_BASE_URL" in failure_of_a_drain(folder, openai_compat_base_url="")


@pytest.mark.parametrize(
    "thinking", ["", "<think>\n- no\n</think>\n", " <thinking>no</thinking>", "Let me see.\n</think>\n\n"]
)
def test_reasoning_is_no_part_of_an_answer(thinking):
    assert without_thinking(thinking + "- Strip </think> tags.") == "- Strip </think> tags."


def test_secrets_are_masked_on_the_way_out(folder, llm):
    folder.save(f"The registry key is {TOKEN}")
    folder.queued_session(f"令牌是{TOKEN}，半个\ud83d")
    assert folder.drain().sessions == 1
    assert TOKEN not in str(llm.requests) and folder.sent().count("[REDACTED]") == 2


@pytest.mark.parametrize(
    ("fallback", "second_calls"), [(None, [("two/own", "")]), ("x/y", [("x/y", "")]), ("__none__", [])]
)
def test_the_fallback_is_the_sessions_model_and_gets_no_other_providers_key(folder, fallback, second_calls):
    """Only a topic's verdict has a fallback."""
    folder.set(helper_model="one/bad", helper_api_key="key-of-one")
    folder.root.mkdir()
    ledger, log = folder.root / "topic-memory.json", folder.terminal.agent_dir / "topic-memory.log"
    ledger.write_text(json.dumps({"version": 1, "topics": [], "config": {"fallbackModel": fallback}}))

    verdict = json.dumps({"work": True, "topic": "new", "title": "From the fallback"})

    def answer(call):
        return RuntimeError("overloaded") if call["model"] == "one/bad" else verdict

    turn = {"prompt": "Add retries with backoff to the webhook sender in webhook.py", "model": "two/own"}
    with folder.sidecar(answer) as sidecar:
        sidecar.ask("preflight", **turn)
        sidecar.ask("settle", **turn, reply="The webhook sender now retries five times.")
        if second_calls:
            until(lambda: "From the fallback" in ledger.read_text())
        else:
            until(lambda: log.exists() and "overloaded" in log.read_text())
    assert [(call["model"], call["api_key"]) for call in sidecar.calls] == [
        ("one/bad", "key-of-one"),
        *second_calls,
    ]


@pytest.mark.slow
def test_500_sessions_stop_at_the_daily_limit_until_tomorrow(folder, server):
    folder.set(openai_compat_base_url=server.url)
    for number in range(500):
        folder.queued_session(f"Fact {number}.")

    def run_in_zone(zone, *args):
        with folder.spawn(*args, "--json", env=folder.terminal.env | {"TZ": zone}) as command:
            return json.load(command.stdout)

    # These zones are 26 hours apart, so the second is always at a later date.
    today, tomorrow = "WEST+12", "EAST-14"
    report = run_in_zone(today, "drain-shutdown-queue")
    assert (len(server.seen), report["sessions"], report["waiting"]) == (200, 200, 300)
    assert any("daily limit" in problem for problem in run_in_zone(today, "status")["problems"])
    folder.set(helper_daily_calls=1)
    assert run_in_zone(tomorrow, "drain-shutdown-queue")["sessions"] == 1


def test_tokens_have_a_daily_limit_too(folder, server):
    for number in range(3):
        folder.queued_session(f"Fact {number}.")
    report = folder.drain(openai_compat_base_url=server.url, helper_daily_tokens=100)
    assert (report.sessions, report.waiting, len(server.seen)) == (2, 1, 2)
    assert "PI_MEMORY_HELPER_DAILY_TOKENS" in report.notes[0]


@pytest.mark.slow
def test_processes_share_one_limit(folder, llm):
    folder.set(helper_daily_calls=10)

    def ask_ten_times(sidecar):
        for number in range(10):
            sidecar.ask("preflight", prompt=f"{ABOUT_THE_PAST} Number {number}.")

    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        sidecars = [stack.enter_context(folder.sidecar()) for _ in range(3)]
        for sidecar in sidecars:
            sidecar.ask("reindex")
        list(pool.map(ask_ten_times, sidecars))
        until(lambda: len(llm.requests) >= 10)
    assert len(llm.requests) == spent_today(folder)["calls"] == 10


def test_a_helpers_child_has_no_helper(folder, llm):
    folder.queued_session("Words.")
    assert (folder.drain(helper_child=1).waiting, llm.requests) == (1, [])


def test_a_missing_pi_is_an_error(folder):
    folder.terminal.env["PI_BIN"] = str(folder.home / "absent")
    assert "PI_BIN" in failure_of_a_drain(folder, helper_model="mock/small")
