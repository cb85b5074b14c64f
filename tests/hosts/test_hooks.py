"""`pi-memory hook AGENT`, given events as the agents send them."""

import json
import shutil
import signal
import sys
from datetime import UTC, datetime

import pytest

from pi_memory import Memory
from pi_memory._hosts import HOOKED

from support import ROOT
from support.harness import files_holding, until

VPN = "Staging deploys need the VPN"
PROMPT_EVENTS = {"claude": "UserPromptSubmit", "codex": "UserPromptSubmit", "gemini": "BeforeAgent"}
SESSIONS = {"claude": "claude-code.jsonl", "codex": "codex.jsonl", "gemini": "gemini-cli.jsonl"}
END_EVENTS = {"claude": "Stop", "codex": "Stop", "gemini": "AfterAgent"}


def event(box, name, **fields):
    about = {"session_id": "s", "cwd": str(box.project), "transcript_path": str(box.home / "none.jsonl")}
    return json.dumps(about | {"hook_event_name": name} | fields)


def hook(box, agent, name, env=None, **fields):
    """What the hook prints."""
    done = box.cli("hook", agent, stdin=event(box, name, **fields), env=env)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout or "{}")


def context(*args, **fields):
    """What the hook gives the model."""
    return hook(*args, **fields).get("hookSpecificOutput", {}).get("additionalContext", "")


def recorded_session(box, agent):
    """A real transcript of two turns, moved into this sandbox."""
    path = box.home / "sessions" / "chats" / SESSIONS[agent]
    path.parent.mkdir(parents=True)
    (box.home / "sessions" / ".project_root").write_text(str(box.project))
    text = (ROOT / "tests" / "data" / "agent-sessions" / SESSIONS[agent]).read_text()
    path.write_text(text.replace("/home/user/project", str(box.project)))
    return path


def said(box, word):
    return [each["text"] for each in box.json("log", word) if each["kind"] == "message"]


@pytest.fixture
def warm(terminal):
    terminal.json("remember", VPN)
    terminal.sidecar().close()
    return terminal


@pytest.mark.slow
def test_nothing_is_given_twice_until_a_compaction_and_a_change_is_told_once(warm):
    assert VPN in context(warm, "claude", "SessionStart", source="startup")
    assert context(warm, "claude", "SessionStart", source="resume") == ""
    assert VPN not in context(warm, "claude", "UserPromptSubmit", prompt=VPN)
    assert VPN in context(warm, "claude", "SessionStart", source="compact")
    assert VPN in context(warm, "claude", "UserPromptSubmit", prompt="hi", session_id="its start was missed")
    assert context(warm, "gemini", "SessionStart", source="startup", session_id="g") == ""
    assert context(warm, "gemini", "BeforeAgent", prompt=VPN, session_id="g").count(f"] {VPN}") == 1

    warm.json("forget", warm.json("list")[0]["id"], "--purge")
    told = [context(warm, "claude", "UserPromptSubmit", prompt="hi") for _ in range(2)]
    assert "no longer holds" in told[0] and told[1] == ""


@pytest.mark.slow
def test_opencode_gets_the_same_cap_until_a_compaction_or_a_purge(warm):
    first = hook(warm, "opencode", "start")["cap"]
    warm.json("remember", "The wombat lives in rack nine")
    assert VPN in first and hook(warm, "opencode", "start")["cap"] == first
    assert "wombat" in hook(warm, "opencode", "compacted")["cap"]
    warm.json("forget", warm.json("list")[1]["id"], "--purge")
    assert files_holding(warm.folder, "wombat") == []
    assert hook(warm, "opencode", "prompt", prompt="hi")["cap"] == first


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "encoding", "limit"), [("claude", "utf-16-le", 20_000), ("codex", "utf-8", 10_000)]
)
def test_what_is_too_large_for_a_host_is_left_out_whole_and_may_come_later(terminal, agent, encoding, limit):
    terminal.set(cap_chars=50_000, top_k=20, min_relevance=0)
    with Memory(terminal.folder, terminal.project) as memory:
        memory.remember_many([f"第{number}条 部署 {'😀部署说明' * 150} 完" for number in range(40)])
    terminal.sidecar().close()
    given = [context(terminal, agent, "SessionStart", source="startup")]
    given += [context(terminal, agent, "UserPromptSubmit", prompt="部署说明") for _ in range(2)]
    assert all(limit / 2 < len(text.encode(encoding)) <= limit for text in given[:2])
    lines = [line for text in given for line in text.splitlines() if line.startswith("- [")]
    assert len(lines) == len(set(lines)) and all("完 (" in line for line in lines)


def test_a_notice_is_shown_once_and_to_the_user_only(warm):
    env = {"PI_MEMORY_TOP_K": "many"}
    first = hook(warm, "codex", "SessionStart", env)
    assert "PI_MEMORY_TOP_K" in first["systemMessage"] and "TOP_K" not in str(first["hookSpecificOutput"])
    assert hook(warm, "codex", "UserPromptSubmit", env, prompt="hi") == {}


@pytest.mark.slow
def test_input_that_is_not_known_gets_no_answer_and_no_error(warm):
    inputs = ["", "not json", "[]", "[" * 100_000, '{"hook_event_name": "beforeSubmitPrompt", "prompt": "x"}']
    inputs += [event(warm, "Notification"), event(warm, "UserPromptSubmit", cwd="\0"), "x" * 12 * 2**20]
    for is_running in (True, False):
        for text in inputs:
            done = warm.cli("hook", "claude", stdin=text)
            assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
        if is_running:
            for name in ("UserPromptSubmit", "PostToolUse", "PreToolUse", "Stop"):
                hook(warm, "claude", name, prompt={"a": 1}, tool_input=7, error="\ud800", model=[])
            assert warm.json("status")["failed_jobs"] == []
            warm.cli("stop")
    done = warm.cli("hook", "cursor", stdin="{}")
    assert (done.returncode, done.stdout) == (0, "") and "claude, codex" in done.stderr


@pytest.mark.slow
def test_a_turn_that_a_frozen_sidecar_missed_goes_on_and_counts_as_given_nothing(terminal):
    terminal.json("remember", VPN)
    sidecar = terminal.start_sidecar()
    terminal.connect().call("reindex")
    sidecar.send_signal(signal.SIGSTOP)
    try:
        assert context(terminal, "claude", "UserPromptSubmit", prompt=VPN) == ""
    finally:
        sidecar.send_signal(signal.SIGCONT)
    until(lambda: terminal.cli("why", env={"PI_SESSION_ID": "s"}).returncode == 0)
    assert VPN in context(terminal, "claude", "UserPromptSubmit", prompt=VPN)


@pytest.mark.slow
def test_a_hook_starts_the_sidecar_and_imports_nothing_heavy(terminal):
    def run(*program):
        stdin = event(terminal, "SessionStart", session_id=program[0] + str(len(imported)))
        done = terminal.run(sys.executable, "-X", "importtime", *program, "hook", "claude", stdin=stdin)
        assert VPN in done.stdout
        imported.append({line.rpartition("|")[2].strip() for line in done.stderr.splitlines()})

    imported = []
    (terminal.agent_dir / "pi-memory.env").write_text('export PI_MEMORY_AGENT_DIR="$HOME/elsewhere"\r\n')
    terminal.json("remember", VPN)
    try:
        for program in (("-m", "pi_memory"), ("-m", "pi_memory"), (str(ROOT / "bin" / "pi-memory"),)):
            run(*program)
    finally:
        assert terminal.json("stop")["stopped"]
    cold, *warm = imported
    assert "msgspec" in cold and not cold & {"numpy", "click"}
    assert not set().union(*warm) & {"json", "socket", "typing", "msgspec", "pathlib"}


@pytest.mark.slow
def test_where_no_socket_can_be_had_each_event_is_served_over_pipes(terminal):
    terminal.json("remember", VPN)
    (terminal.folder / "memory.sock").mkdir()
    assert VPN in context(terminal, "claude", "SessionStart", source="startup")
    assert context(terminal, "claude", "SessionStart", source="resume") == ""


@pytest.mark.slow
def test_a_clone_builds_its_environment_behind_the_agents_back(terminal):
    def run(name, agent="claude"):
        done = terminal.run(*launcher, "hook", agent, stdin=event(terminal, name))
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout or "{}")

    home, launcher = terminal.home, (sys.executable, ROOT / "bin" / "pi-memory")
    (uv := home / "tools" / "uv").parent.mkdir()
    waits = "for _ in $(seq 200); do [ -e ~/go ] || sleep 0.1; done"
    uv.write_text(f"#!/bin/sh\necho began >> ~/builds\n{waits}\necho ended >> ~/builds\nexit 1\n")
    uv.chmod(0o700)
    terminal.env |= {"XDG_CACHE_HOME": str(home / "cache"), "PATH": f"{uv.parent}:/usr/bin:/bin"}
    try:
        assert "installing" in run("SessionStart")["systemMessage"]
        until((home / "builds").exists)
        assert "installing" in run("start", "opencode")["notice"] and run("UserPromptSubmit") == {}
        terminal.env["_PI_MEMORY_NO_WAIT"] = "1"
        assert terminal.run(*launcher, "mcp", stdin="").returncode == 1
        assert (home / "builds").read_text() == "began\n"
    finally:
        (home / "go").touch()
    until(lambda: list(home.glob("cache/pi-memory/*.log")))
    assert "could not install" in run("SessionStart")["systemMessage"]


def test_a_prompt_that_begins_with_a_folder_is_not_a_command():
    assert HOOKED["claude"].user_words("/tmp is full") == "/tmp is full"
    assert HOOKED["claude"].user_words("/review fix login") == "fix login"


def test_unreadable_settings_switch_memory_off_and_the_user_is_told(terminal):
    reply = hook(terminal, "claude", "SessionStart", {"PI_MEMORY_ENV_FILE": "~/missing.env"})
    assert list(reply) == ["systemMessage"] and "missing.env" in reply["systemMessage"]
    assert not terminal.folder.exists()


@pytest.mark.slow
@pytest.mark.parametrize("agent", SESSIONS)
def test_a_turn_whose_prompt_was_missed_is_still_recorded_without_what_was_injected(warm, agent):
    path = recorded_session(warm, agent)
    with path.open("a") as file:
        file.write('\n[1]\n{"type": "user", "message": 5, "payload": 5, "content": 5}\n{"torn')
    hook(warm, agent, END_EVENTS[agent], transcript_path=str(path))
    assert said(warm, "port") and set(said(warm, "staging")) == {
        "Which port does staging listen on?",
        "Staging listens on port 8443.",
    }
    assert said(warm, "VPN") == said(warm, "moved") == []
    assert len(said(warm, "Tuesdays")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("agent", SESSIONS)
def test_a_turn_made_while_memory_was_off_is_never_read(terminal, agent):
    path = recorded_session(terminal, agent)
    assert (
        hook(terminal, agent, PROMPT_EVENTS[agent], {"PI_MEMORY_OFF": "1"}, transcript_path=str(path)) == {}
    )
    assert not terminal.folder.exists()
    # The turn that was off is the second, a moment ago.
    lines = path.read_text().splitlines(keepends=True)
    second = next(at for at, line in enumerate(lines) if "Tuesdays" in line)
    now = datetime.now(UTC).isoformat()
    later = [json.dumps(json.loads(line) | {"timestamp": now}) + "\n" for line in lines[second:]]
    path.write_text("".join([line.replace("2026-", "2020-") for line in lines[:second]] + later))

    terminal.sidecar().close()
    hook(terminal, agent, "SessionEnd", transcript_path=str(path))
    assert said(terminal, "8443") and said(terminal, "Tuesdays") == []


@pytest.mark.slow
def test_a_session_that_its_agent_does_not_save_is_given_memory_and_leaves_nothing(warm):
    unsaved = {
        "claude": {"env": {"CLAUDE_CODE_STARTER_SAVES_NOTHING": "1"}},
        "codex": {"transcript_path": None},
    }
    for agent, how in unsaved.items():
        prompt = "Plan the secret merger with the wombat company"
        assert VPN in context(warm, agent, "UserPromptSubmit", prompt=prompt, session_id=agent, **how)
        hook(warm, agent, "Stop", last_assistant_message="We decided on the wombat.", session_id=agent, **how)
    warm.cli("stop")
    assert files_holding(warm.folder, "wombat") == []


@pytest.mark.slow
def test_a_sessions_words_wait_rather_than_go_to_another_provider(warm):
    path, own = recorded_session(warm, "claude"), {"PI_MEMORY_HELPER_MODEL": ""}
    gateway = {"ANTHROPIC_BASE_URL": "http://user:pw@127.0.0.1:1/v1"}
    hook(warm, "claude", "SessionEnd", gateway, transcript_path=str(path))
    done = warm.cli("learn", env=own | {"CLAUDE_BIN": shutil.which("false")})
    assert "the session used 127.0.0.1:1, and Claude Code would now use api.anthropic.com" in done.stderr
    assert warm.json("status")["queued_sessions"] == 1 and files_holding(warm.folder, "user:pw") == []
