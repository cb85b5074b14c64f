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
    """Answers with `body`, and notes each request's path, key and JSON.

    `refusal` maps a request's path and JSON to an error's status, or to None.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            http.seen.append((self.path, self.headers["Authorization"], sent))
            refused = http.refusal(self.path, sent)
            body = f"Refused at {self.path}" if refused else http.body
            self.send_response(refused or http.status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.seen, http.status, http.body = [], 200, completion(export("Fine."))
        http.refusal = lambda path, sent: None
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/api/v4/chat/completions", "/api/v4/chat/completions"),
        ("/api/paas/v4/", "/api/paas/v4/chat/completions"),
        ("/v2beta1", "/v2beta1/chat/completions"),
        ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("/openai", "/openai/v1/chat/completions"),
        ("/v1?api-version=2", "/v1/chat/completions?api-version=2"),
        ("/x/chat/completions?api-version=2", "/x/chat/completions?api-version=2"),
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


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("/inference", "/inference/chat/completions"),
        ("/v1/team/router", "/v1/team/router/v1/chat/completions"),
    ],
)
def test_a_path_is_tried_with_and_without_v1(folder, server, given, path):
    server.refusal = lambda asked, _: None if asked == path else 404
    folder.queued_session("Words.")
    folder.drain(openai_compat_base_url=server.url + given)
    assert (folder.texts(), len(server.seen), spent_today(folder)["calls"]) == (["Fine."], 2, 1)
    server.refusal = lambda *_: 404
    failure = failure_of_a_drain(folder, openai_compat_base_url=server.url + given)
    assert f"HTTP 404: Refused at {server.seen[0][0]}." in failure


@pytest.fixture
def ollama(folder, server):
    """The server, as the folder's Ollama helper."""
    server.body = {"message": {"content": export("Fine.")}, "done": True, "done_reason": "stop"}
    folder.set(openai_compat_model="", ollama_llm_model="qwen", ollama_base_url=server.url)
    return server


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "path", "requests"),
    [
        ("/api/", "/api/chat", 1),
        ("/v1", "/api/chat", 1),
        ("/api/chat", "/api/chat", 1),
        ("/ollama", "/ollama/api/chat", 1),
        ("/api", "/api/api/chat", 2),
    ],
)
def test_ollama_is_found_from_any_form_of_its_url(folder, ollama, given, path, requests):
    ollama.refusal = lambda asked, _: None if asked == path else 404
    folder.queued_session("Words.")
    folder.drain(ollama_llm_base_url=ollama.url + given)
    assert (folder.texts(), len(ollama.seen)) == (["Fine."], requests)


@pytest.mark.parametrize(("status", "sent"), [(None, [False]), (400, [False, None]), (422, [False, None])])
def test_ollama_is_told_not_to_think_unless_it_refuses_that(folder, ollama, status, sent):
    ollama.refusal = lambda _, body: status if "think" in body else None
    folder.queued_session("Words.")
    folder.drain()
    assert (folder.texts(), [body.get("think") for *_, body in ollama.seen]) == (["Fine."], sent)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"done_reason": "length"}, "cut off (length)"),
        ({"done_reason": "unload"}, "cut off (unload)"),
        ({"done": False}, "cut off"),
        ({"error": "the runner has stopped"}, "the runner has stopped"),
    ],
)
def test_an_answer_that_ollama_interrupted_is_not_stored(folder, ollama, fields, words):
    ollama.body |= fields
    assert words in failure_of_a_drain(folder)
    assert (folder.texts(), folder.queued()) == ([], 1)


@pytest.mark.slow
@pytest.mark.parametrize("reason", ["length", "insufficient_system_resource", "error", "abort", "unheard_of"])
def test_an_interrupted_answer_is_asked_for_again(folder, llm, reason):
    llm.script.append(Reply(export("Staging is on port 74"), finish_reason=reason))
    llm.default = export("Staging is on port 7421")
    assert f"cut off ({reason})" in failure_of_a_drain(folder)
    assert folder.texts() == []
    folder.drain()
    assert folder.texts() == ["Staging is on port 7421"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        *(completion(export("Fine."), reason) for reason in (None, "", "STOP", "eos", "end_turn")),
        completion(export("Fine.")) | {"error": None},
        completion(
            [
                {"type": "thinking", "thinking": [{"type": "text", "text": export("No.")}]},
                {"type": "reasoning", "text": export("No.")},
                {"type": "text", "text": export("Fi")},
                "ne.",
            ]
        ),
        completion(f"A draft:\n{export('No.')}\nThat is wrong.</think>{export('Fine.')}"),
    ],
)
def test_a_whole_answer_is_understood_in_each_servers_form(folder, server, body):
    server.body = body
    folder.queued_session("Words.")
    folder.drain(openai_compat_base_url=server.url)
    assert folder.texts() == ["Fine."]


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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (200, completion(export("Half a"), "length"), ["cut off"]),
        (200, completion(None, "content_filter"), ["cut off"]),
        (200, completion("<think>and never done"), ["empty"]),
        (200, {"choices": []}, ["no chat reply"]),
        (200, "<html>\nSign in</html>", ["no chat reply"]),
        (200, {"error": {"message": "Slow down", "code": 429}}, ["Slow down", "rate limit"]),
        (200, {"error": "my-own-key 余额不足"}, ["[REDACTED] 余额不足"]),
        (200, {"choices": None, "base_resp": {"status_msg": "No balance"}}, ["No balance"]),
        (200, {"choices": [{"message": {"content": export("Half a")}, "error": "Hung up"}]}, ["Hung up"]),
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


@pytest.mark.parametrize(
    "thinking",
    ["</think>", "Let me see.</think>", "好。</think>\n", "so </think> ", "- a list</thinking>\n\n"],
)
@pytest.mark.parametrize("answer", [export("Strip </think> tags."), '{"title": "Done.</think>"}'])
def test_reasoning_may_end_in_a_lone_tag_anywhere_on_its_line(thinking, answer):
    assert without_thinking(thinking + answer) == answer


@pytest.mark.parametrize(
    "answer",
    [
        "## Goal\nCut replies at </think>\n\n## Progress\nNone.",
        '{"title": "Parse a.</think>{b}"}',
        "Here it is:\n" + export("去掉</think>标签", "Replies end in </think>", "Drop `</think>`."),
        "Here it is:\n" + export("Drop <think>...</think> blocks."),
    ],
)
def test_a_tag_that_an_answer_mentions_stays(answer):
    assert without_thinking(answer) == answer


def test_secrets_are_masked_on_the_way_out(folder, llm):
    folder.save(f"The registry key is {TOKEN}")
    folder.queued_session(f"令牌是{TOKEN}，半个\ud83d")
    assert folder.drain().sessions == 1
    assert TOKEN not in str(llm.requests) and folder.sent().count("[REDACTED]") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fallback", "second_calls"), [(None, [("two/own", "")]), ("x/y", [("x/y", "")]), ("__none__", [])]
)
def test_the_fallback_is_the_sessions_model_and_gets_no_other_providers_key(folder, fallback, second_calls):
    """Only a topic's verdict has a fallback."""
    folder.set(helper_model="one/bad", helper_api_key="key-of-one")
    folder.root.mkdir()
    ledger, log = folder.root / "topic-memory.json", folder.terminal.agent_dir / "topic-memory.log"
    ledger.write_text(json.dumps({"version": 1, "topics": [], "config": {"fallbackModel": fallback}}))

    verdict = json.dumps({"turns": {"1": "t1"}, "topics": {"t1": {"title": "From the fallback"}}})

    def answer(call):
        return RuntimeError("overloaded") if call["model"] == "one/bad" else verdict

    turn = {"prompt": "Add retries with backoff to the webhook sender in webhook.py", "model": "two/own"}
    with folder.sidecar(answer) as sidecar:
        sidecar.ask("preflight", **turn)
        sidecar.ask("settle", **turn, reply="The webhook sender now retries five times.")
        sidecar.ask("shutdown", **turn)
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
