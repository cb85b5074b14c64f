"""Memory in real Claude Code, Codex, Gemini CLI and OpenCode. A run is costly, so it shows many things."""

import json
from contextlib import ExitStack, closing

import pytest

from support.agents import AGENTS
from support.any_model import AnyModel, only_appends
from support.harness import Reply, files_holding, repo, talk, tool, until
from support.learning import export

# Only the first fits into the cap.
CAP = "Answer in short sentences"
FILLER = " This has held since the platform team moved everything over, and nobody plans to change it." * 5
FOR_PROMPT = "The payment webhook handler must verify the Stripe signature before retries."
FOR_FILE = "Schema changes need a second reviewer."
FOR_FAILURE = "cat: deploy.log: No such file or directory means that it was rotated into the archive."
TASK = "Add retries to the payment webhook handler, Stripe events get lost"
DONE = "We decided to retry webhook events by exponential backoff. The dead-letter queue is not done yet."
SUMMARY = "<state_snapshot>THE SUMMARY</state_snapshot>"
LEARNED = "Releases go out on Tuesdays only, 只在周二发布"


@pytest.fixture
def box(terminal):
    repo(terminal.project)
    terminal.set(cap_chars=500)
    terminal.json("remember", CAP, "--section", "Preferences")
    saved = [terminal.json("remember", text + FILLER) for text in (FOR_PROMPT, FOR_FILE, FOR_FAILURE)]
    trigger = {"id": saved[1]["id"], "cues": [], "triggers": ["migrations/**"]}
    terminal.json("cues", "--set", "-", stdin=json.dumps(trigger))
    (terminal.project / "migrations").mkdir()
    (terminal.project / "migrations" / "001.sql").write_text("select 1;\n")
    return terminal


@pytest.fixture
def installed(box):
    """Makes an `Agent` of this name that has pi-memory."""
    with ExitStack() as stack:

        def make(name):
            agent = stack.enter_context(closing(AGENTS[name](box)))
            agent.install()
            return agent

        yield make


def results(request):
    return [part.text for part in request.parts if part.role == "result"]


def learn_through(agent):
    """Have the agent's own program learn from its sessions, and return the text of each request."""
    del agent.env["PI_MEMORY_HELPER_MODEL"]
    agent.llm.script.clear()
    agent.llm.default = agent.llm.side = export(LEARNED, section="Conventions")
    before = [*agent.llm.requests, *agent.llm.side_requests]
    agent.cli("learn")
    assert LEARNED in agent.box.texts()
    made = [each for each in (*agent.llm.requests, *agent.llm.side_requests) if each not in before]
    for request in made:
        assert request.model == agent.llm.requests[0].model
        assert not [name for name in request.tools if "memory" in name or "command" in name or "ash" in name]
    return [request.text for request in made]


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_has_all_that_pi_has(box, installed, name):
    agent = installed(name)
    assert {"name": name, "installed": True, "live": True, "todo": ""} in box.json("status")["agents"]
    own = box.json("remember", "Lunch is at noon." + FILLER)["id"]
    (private := box.home / "private.txt").write_text("not for any model")
    agent.llm.script += [
        agent.read(box.project / "migrations" / "001.sql"),
        agent.shell("cat deploy.log"),
        agent.shell("pi-memory remember 'Saved from the shell'"),
        agent.memory_tool("memory_save", text="设备清单放在 NAS"),
        agent.memory_tool("memory_forget", id=own),
        agent.memory_tool("memory_search", query="设备清单", limit=1),
        f"{DONE} See @{private} too.\n\n{' '.join(f'w{number}' for number in range(3000))}",
        agent.memory_tool("memory_topic"),
        Reply(tool_calls=agent.shell("echo the context is full").tool_calls, prompt_tokens=990_000),
        *([SUMMARY] if name == "claude" else []),  # its request for a summary offers tools
        agent.shell("echo after the compaction"),
        "Understood.",
    ]
    agent.llm.side = SUMMARY
    assert DONE in agent.ask(TASK)  # no sidecar runs yet
    agent.follow_up(f"Do the Stripe retries of the payment webhook handler need more? {LEARNED}")

    requests, compacted = agent.llm.requests[:9], agent.llm.requests[-1]
    assert all(map(only_appends, requests, requests[1:]))
    assert "THE SUMMARY" in compacted.text and compacted.text.count(CAP) == 1
    for text, first in {CAP: 0, FOR_PROMPT: 0, FOR_FILE: 1, FOR_FAILURE: 2}.items():
        assert [each.text.count(text) for each in requests] == [0] * first + [1] * (9 - first), text
    *_, saved, forgotten, found, topic = results(requests[-1])
    assert "Saved: id" in saved and "设备清单放在 NAS" in found and "webhook" in topic
    assert "pi-memory review" in forgotten
    by_model = [entry["text"] for entry in box.json("list") if not entry["user"]]
    assert sorted(by_model) == ["Saved from the shell", "设备清单放在 NAS"]

    assert "backoff" in json.dumps(until(lambda: box.json("topics", "list")))
    said = [each["text"] for each in box.json("log", "Tuesdays") if each["kind"] == "message"]
    assert len(said) == 1 and LEARNED in said[0]
    assert [each for each in box.json("log", "signature") if each["kind"] == "message"] == []

    sent = learn_through(agent)
    conversation = "".join(text.rpartition("<conversation ")[2] for text in sent)
    for text in (TASK, LEARNED, "backoff", "command: cat deploy.log"):
        assert text in conversation
    for text in (CAP, FOR_PROMPT, FOR_FILE, "rotated", "THE SUMMARY"):
        assert text not in conversation
    assert "private_memory" not in str(sent) and "not for any model" not in str(sent)
    assert box.json("status")["queued_sessions"] == 0 and box.json("status")["failed_jobs"] == []
    kept = [path for path in files_holding(box.home, "<conversation ") if "cache" not in str(path)]
    assert kept == [], "the helper's calls leave no session behind"


@pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
def test_a_subagent_gets_a_smaller_cap_and_can_only_search(box, installed, name):
    box.set(cap_chars=1400)
    agent, errand = installed(name), "Look at the Stripe signature of the payment webhook handler"
    start = {
        "claude": tool("Agent", description="Look", prompt=errand, run_in_background=False),
        "codex": tool("multi_agent_v1.spawn_agent", message=errand),
        "opencode": tool("task", description="Look", prompt=errand, subagent_type="general"),
    }
    of_subagent = []

    def answer(request):
        if not any(part.role == "user" and errand in part.text for part in request.parts):
            if not results(request):
                return start[name]
            until(lambda: len(of_subagent) == 2)
            return "done"
        of_subagent.append(request)
        return "looked" if results(request) else agent.memory_tool("memory_save", text="From a subagent")

    agent.llm.default = answer
    agent.ask("Delegate this")
    assert FILLER in agent.llm.requests[0].text
    assert CAP in of_subagent[0].text and FILLER not in of_subagent[1].text
    assert "Use memory_search" in results(of_subagent[1])[0] and "From a subagent" not in box.texts()


def test_a_codex_session_with_a_server_of_its_own_is_not_sent_to_the_usual_one(box, installed):
    codex = installed("codex")
    with AnyModel() as private:
        codex.ask(LEARNED, "-c", f'model_providers.mock.base_url="{private.url}/v1"')
    del codex.env["PI_MEMORY_HELPER_MODEL"]
    with pytest.raises(AssertionError, match="server is not known"):
        codex.cli("learn")
    assert codex.llm.requests == codex.llm.side_requests == []


def test_work_begun_in_claude_code_resumes_in_pi(box, installed):
    claude = installed("claude")
    claude.llm.default = DONE
    claude.ask(TASK)
    until(lambda: "backoff" in json.dumps(box.json("topics", "list")))
    assert "exponential backoff" in talk(box.ask("continue"))


def test_a_fact_learned_in_codex_is_recalled_in_gemini(box, installed):
    box.set(cap_chars=0)
    codex, gemini = installed("codex"), installed("gemini")
    codex.ask(LEARNED)
    learn_through(codex)
    gemini.ask("On which days do releases go out?")
    assert f"[Conventions] {LEARNED}" in gemini.llm.requests[0].text


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_goes_on_after_pi_memory_was_deleted(box, installed, name):
    box.set(python=box.home / "deleted" / "python")
    agent = installed(name)
    agent.llm.script += [agent.shell("echo hello"), "Still here."]
    assert "Still here." in agent.ask(TASK) and CAP not in agent.llm.requests[-1].text
    [found] = [each for each in box.json("status")["agents"] if each["name"] == name]
    assert not found["live"] and "has gone" in found["todo"]
