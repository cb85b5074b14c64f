"""An agent that is its own helper sends a session's text to that session's server, or to none."""

import json
import shlex
import sys

import pytest
from hosts.test_hooks import event, recorded_session

from pi_memory._errors import HelperError
from pi_memory._hosts import HOOKED
from pi_memory._hosts.base import ModelCall

from support.agents import merge_json

USUAL, PRIVATE = "http://127.0.0.1:1/v1", "http://user:pw@127.0.0.1:2/v1"
CURE = "name a helper in PI_MEMORY_HELPER_MODEL"
STAND_IN = """#!/bin/sh
if [ "$1" = debug ]; then cat "$HOME/merged.json"; else cat > "$HOME/sent"; env > "$HOME/variables"; fi
"""


def model_of(box, agent, variables, **fields):
    """The model that a session with these variables is queued with."""
    name = {"gemini": "AfterAgent", "opencode": "reply"}.get(agent, "Stop")
    if agent != "opencode" and "transcript_path" not in fields:
        fields["transcript_path"] = str(recorded_session(box, agent))
    return HOOKED[agent].parse_event(event(box, name, **fields).encode(), variables).model


def is_sent(box, agent, model, variables):
    """Whether a helper call hands its text to the agent's program. A refusal must name its cure."""
    (program := box.home / "stand-in").write_text(STAND_IN)
    program.chmod(0o700)
    (sent := box.home / "sent").unlink(missing_ok=True)
    variables = {"HOME": str(box.home), f"{agent.upper()}_BIN": str(program)} | variables
    with pytest.raises(HelperError) as refusal:
        HOOKED[agent].ask_model(None, variables, ModelCall(model, "system", "confidential"))
    assert sent.exists() != (CURE in str(refusal.value)) and "pw" not in model
    return sent.exists()


@pytest.fixture
def box(terminal, monkeypatch):
    monkeypatch.setenv("HOME", str(terminal.home))
    monkeypatch.setenv("XDG_CACHE_HOME", str(terminal.home / "cache"))
    return terminal


@pytest.mark.parametrize("file", [".claude/settings.json", ".claude.json"])
@pytest.mark.parametrize(
    ("name", "others"),
    [("ANTHROPIC_BASE_URL", {}), ("ANTHROPIC_BEDROCK_BASE_URL", {"CLAUDE_CODE_USE_BEDROCK": "1"})],
)
@pytest.mark.parametrize("url", [USUAL, PRIVATE, ""])
def test_claudes_user_settings_win_over_the_sessions_variables(box, file, name, others, url):
    merge_json(box.home / file, {"env": {name: USUAL}})
    session = others | {name: url}
    assert is_sent(box, "claude", model_of(box, "claude", session), session) == (url == USUAL)


@pytest.mark.parametrize("url", [USUAL, PRIVATE])
def test_geminis_env_file_counts_for_its_helper(box, url):
    (box.home / ".gemini").mkdir()
    (box.home / ".gemini" / ".env").write_text(f'export GOOGLE_GEMINI_BASE_URL="{USUAL}"\n')
    model = model_of(box, "gemini", {"GOOGLE_GEMINI_BASE_URL": url})
    assert is_sent(box, "gemini", model, {}) == (url == USUAL)
    if url == USUAL:
        assert f"GOOGLE_GEMINI_BASE_URL={USUAL}\n" in (box.home / "variables").read_text()


@pytest.mark.parametrize("login", ["gemini-api-key", "vertex-ai", "oauth-personal"])
def test_geminis_ways_of_logging_in_are_different_servers(box, login):
    for folder, chosen in ((box.home, "gemini-api-key"), (box.project, login)):
        merge_json(folder / ".gemini" / "settings.json", {"security": {"auth": {"selectedType": chosen}}})
    assert is_sent(box, "gemini", model_of(box, "gemini", {}), {}) == (login == "gemini-api-key")


@pytest.mark.parametrize(
    ("providers", "variables", "expected"),
    [
        ({"mock": {"options": {"baseURL": USUAL}}}, {}, True),
        ({"mock": {"options": {"baseURL": PRIVATE}}}, {}, False),
        (
            {"mock": {"options": {"baseURL": USUAL}, "models": {"m": {"provider": {"api": PRIVATE}}}}},
            {},
            False,
        ),
        ({"mock": {"options": {"baseURL": USUAL}}}, {"MOCK_BASE_URL": PRIVATE}, False),
        ({}, {}, False),
        (None, {}, False),
    ],
)
def test_opencodes_provider_must_have_the_same_address(box, providers, variables, expected):
    (box.home / "merged.json").write_text(json.dumps({"provider": {"mock": {"options": {"baseURL": USUAL}}}}))
    model = model_of(box, "opencode", variables, provider="mock", model="m", providers=providers)
    assert is_sent(box, "opencode", model, {}) == expected


@pytest.mark.parametrize("model", ["claude:haiku", "codex:mock/m", "gemini:flash", "opencode:mock/m"])
def test_a_helper_that_the_user_named_is_not_compared(box, model):
    assert is_sent(box, model.partition(":")[0], model, {})


@pytest.mark.slow
def test_codexs_server_is_the_one_that_it_started_with(box):
    def configure(url, file=box.home / ".codex" / "config.toml"):
        file.parent.mkdir(exist_ok=True)
        file.write_text(f'[model_providers.mock]\nbase_url = "{url}"\n')

    def start(*flags):
        """Run the hook below a shell that is named codex and has these flags."""
        (shell := box.home / "codex").unlink(missing_ok=True)
        shell.symlink_to("/bin/sh")
        line = f"{shlex.quote(sys.executable)} -m pi_memory hook codex; true"
        stdin = event(box, "SessionStart", transcript_path=str(path), source="resume")
        assert box.run(str(shell), "-c", line, *flags, stdin=stdin).stderr == ""

    def goes():
        return is_sent(box, "codex", model_of(box, "codex", {}, transcript_path=str(path)), {})

    path = recorded_session(box, "codex")
    configure(USUAL)
    assert not goes(), "its start was not seen"
    start("-c", "model=other")
    assert goes()
    configure(PRIVATE)
    assert not goes()
    configure(USUAL)

    configure(PRIVATE, box.home / ".codex" / "work.config.toml")
    for flags in (["-c", f"model_providers.mock.base_url={PRIVATE}"], ["--profile", "work"], ["--oss"]):
        start(*flags)
        assert not goes(), flags
    start()
    assert goes()
    configure(PRIVATE, box.project / ".codex" / "config.toml")
    start()
    assert not goes()
