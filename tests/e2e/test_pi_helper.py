"""The helper model reached through a one-shot `pi -p`, when no live session can make the call."""

import json

import pytest

from support.harness import Reply, system, until
from support.learning import LearningFolder, export, prompt_of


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
    assert system(request).startswith(system(direct).strip()) and "PRIVATE NOTE" not in system(request)
    assert not terminal.session_files() and not terminal.folder.exists()


def test_a_pi_that_fails_or_hangs_is_an_error(folder, llm):
    folder.queued_session("Words.")
    llm.script.append(Reply("no credit", status=402))
    assert "no credit" in folder.drain().failures[0]
    llm.default = Reply("late", delay=30)
    assert "PI_MEMORY_HTTP_TIMEOUT_MS" in folder.drain(http_timeout_ms=1000).failures[0]
