"""The helper model reached through Pi: by a live session, or else by a one-shot `pi -p`."""

import json
import shlex

import pytest

from support.harness import Reply, files_holding, is_summary_request, system, until
from support.learning import LearningFolder, export, prompt_of

KEY = "dummy-$HOME-!key"


@pytest.fixture
def folder(terminal):
    """A folder with no named helper, so that each session's own model is asked."""
    learning = LearningFolder(terminal)
    learning.set(openai_compat_model="")
    return learning


def test_with_no_live_session_the_sessions_own_model_is_reached_through_pi(folder, llm):
    session = folder.session("Use pnpm.")
    session.say("Noted.", "assistant", provider="mock", model="small")
    folder.root.mkdir()
    folder.queue_file.write_text(json.dumps({"sessionFile": str(session.path), "reason": None}))
    llm.default = export("Use pnpm.")
    assert (folder.drain().learned, llm.requests[0]["model"]) == (1, "small")


def test_a_session_that_ends_during_a_call_leaves_it_to_pi(folder, llm):
    folder.set(consolidate_debounce_ms=0)
    llm.default = export("Use pnpm.")
    session, frames = folder.session("We use pnpm."), folder.terminal.sidecar()
    caller = {"session_file": session.path, "cwd": session.cwd, "model": "mock/small", "calls": True}
    replies = [frames.call("shutdown", **caller, env=folder.terminal.env), frames.read()]
    assert {reply["type"] for reply in replies} == {"shutdown_ok", "call"}
    frames.close()
    assert until(folder.texts) == ["Use pnpm."]
    assert [request["model"] for request in llm.requests] == ["small"]


def test_a_pi_that_the_helper_starts_learns_nothing_and_starts_nothing(folder, llm):
    terminal = folder.terminal
    (terminal.agent_dir / "APPEND_SYSTEM.md").write_text("PRIVATE NOTE")
    (terminal.agent_dir / "AGENTS.md").write_text("PRIVATE NOTE")
    session = folder.session("/remember 一件事")
    llm.default = export("答案")

    # The same session is drained twice: straight to the server, to see what is asked, and then through Pi.
    # Only the flag names these folders, so an extension in the child Pi would make the default one.
    folder.set(agent_dir="")
    for name, server_model in [("direct", "small"), ("through-pi", "")]:
        flag = ("--agent-dir", folder.home / name)
        folder.run("import", session.path, *flag)
        helper = "" if server_model else "mock/small"
        folder.drain(*flag, openai_compat_model=server_model, helper_model=helper)
        assert terminal.texts(*flag) == ["答案"]

    direct, request = llm.requests
    assert (request["model"], request.get("tools"), len(request["messages"])) == ("small", None, 2)
    assert prompt_of(request) == prompt_of(direct) and "/remember 一件事" in prompt_of(request)
    assert system(request).strip() == system(direct).strip() and "PRIVATE NOTE" not in system(request)
    assert not terminal.session_files() and not terminal.folder.exists()


def test_a_pi_that_fails_or_hangs_is_an_error(folder, llm):
    folder.queued_session("Words.")
    llm.script.append(Reply("no credit", status=402))
    assert "no credit" in folder.drain().failures[0]
    llm.default = Reply("late", delay=30)
    assert "PI_MEMORY_HTTP_TIMEOUT_MS" in folder.drain(http_timeout_ms=1000).failures[0]


def add_provider(folder, name, **fields):
    """Have Pi know the scripted model as `name`/small."""
    path = folder.terminal.agent_dir / "models.json"
    config = json.loads(path.read_text())
    provider = {"baseUrl": folder.llm.url, "api": "openai-completions", "models": [{"id": "small"}]}
    config["providers"][name] = provider | fields
    path.write_text(json.dumps(config))


@pytest.mark.parametrize("pi_has_a_key", [False, True])
def test_the_helpers_key_reaches_the_provider_by_no_command_line_or_file(folder, llm, pi_has_a_key):
    add_provider(folder, "other")
    if pi_has_a_key:
        stored = {"other": {"type": "api_key", "key": "stored"}}
        (folder.terminal.agent_dir / "auth.json").write_text(json.dumps(stored))
    wrapper, arguments, temporary = (folder.home / name for name in ("pi", "arguments", "tmp"))
    real_pi, log = shlex.quote(folder.terminal.pi), shlex.quote(str(arguments))
    wrapper.write_text(f'#!/bin/sh\necho "$@" > {log}\nexec {real_pi} "$@"\n')
    wrapper.chmod(0o700)
    temporary.mkdir()
    folder.terminal.env |= {"PI_BIN": str(wrapper), "TMPDIR": str(temporary)}
    folder.set(helper_model="other/small", helper_api_key=KEY)
    holders_during_the_call = []

    def answer(_):
        holders_during_the_call.extend(files_holding(folder.home, KEY))
        return export("Use pnpm.")

    llm.default = answer
    folder.queued_session("We use pnpm.")
    with folder.spawn("drain-shutdown-queue") as drain:
        drain.communicate()
    assert (folder.texts(), llm.headers[0]["authorization"]) == (["Use pnpm."], f"Bearer {KEY}")
    assert "other/small" in arguments.read_text() and KEY not in json.dumps(llm.requests)
    assert holders_during_the_call == files_holding(folder.home, KEY) == []


def test_the_helpers_key_goes_to_no_model_that_it_was_not_set_for(folder, llm):
    folder.queued_session("Words.")
    folder.drain(helper_api_key=KEY)
    assert llm.headers[0]["authorization"] == "Bearer unused"


def test_a_provider_without_a_key_says_how_to_give_one(folder):
    add_provider(folder, "other")
    folder.queued_session("Words.")
    assert "/login" in folder.drain(helper_model="other/small").failures[0]


def test_a_model_of_pis_built_in_llama_provider_is_reached(folder, llm):
    model = {"id": "local", "name": "local", "provider": "llama.cpp", "api": "openai-completions"}
    model |= {"baseUrl": llm.url, "input": ["text"], "contextWindow": 32_000, "maxTokens": 32_000}
    model["cost"] = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
    catalogue = {"llama.cpp": {"models": [model], "checkedAt": 0}}  # as Pi saves it after /llama
    (folder.terminal.agent_dir / "models-store.json").write_text(json.dumps(catalogue))
    folder.terminal.env["LLAMA_BASE_URL"] = llm.url
    llm.default = export("Use pnpm.")
    folder.queue(folder.session("We use pnpm.").path, model="llama.cpp/local")
    assert (folder.drain().failures, folder.texts()) == ([], ["Use pnpm."])


@pytest.mark.parametrize("reason", ["length", "insufficient_system_resource", "tool_calls"])
def test_an_answer_that_is_interrupted_in_a_one_shot_pi_is_asked_for_again(folder, llm, reason):
    llm.script.append(Reply(export("Staging is on port 74"), finish_reason=reason))
    llm.default = Reply(export("Staging is on port 7421"), prompt_tokens=9000)
    folder.queued_session("Words.")
    assert (len(folder.drain().failures), folder.texts()) == (1, [])
    folder.drain()
    assert folder.texts() == ["Staging is on port 7421"]
    assert folder.run("status")["helper_today"]["tokens"] > 9000  # the provider's count, and no estimate


def test_a_long_answer_comes_whole_from_a_one_shot_pi(folder, llm):
    llm.default = f"<think>{'想' * 200_000}</think>{export('Use pnpm.')}"
    folder.queued_session("We use pnpm.")
    assert (folder.drain().failures, folder.texts()) == ([], ["Use pnpm."])


@pytest.fixture
def live(box):
    """A folder whose helper calls only a live session can make."""
    learning = LearningFolder(box)
    learning.set(openai_compat_model="", embedder="hash", consolidate_debounce_ms=0)
    box.env["PI_BIN"] = str(box.home / "absent")
    return learning


@pytest.mark.parametrize("reason", ["length", "insufficient_system_resource", "tool_calls"])
def test_an_answer_that_is_interrupted_in_a_live_session_is_not_stored(live, box, llm, reason):
    llm.default = Reply(export("Staging is on port 74"), finish_reason=reason)
    live.queued_session("Words.")
    with box.rpc():
        until(lambda: any("helper model" in problem for problem in live.run("status")["problems"]))
    assert llm.requests and (live.texts(), live.queued()) == ([], 1)


def test_helper_calls_and_compactions_name_a_session_to_opencode_go(live, box, llm):
    add_provider(live, "opencode-go", apiKey="unused")
    llm.default = lambda request: export("Port 7421." if is_summary_request(request) else "Use pnpm.")
    live.queue(live.session("We use pnpm.").path, model="opencode-go/small")
    with box.rpc("--model", "opencode-go/small") as pi:
        until(lambda: live.texts() == ["Use pnpm."])
        pi.prompt("hello")
        pi.prompt("hello again")
        assert "Port 7421." in pi.call("compact")["details"]["memoryExport"]
    assert all(headers.get("x-opencode-session") for headers in llm.headers)
