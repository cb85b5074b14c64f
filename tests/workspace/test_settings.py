"""Settings fail closed: what cannot be understood never sends or writes more than the user allowed."""

import pytest

from pi_memory import Memory, PiMemoryError

from support.learning import LearningFolder

OFF = b"PI_MEMORY_HELPER_MODEL=off\n"


@pytest.fixture
def folder(terminal):
    """A helper is named in the environment, and a session waits for it."""
    learning = LearningFolder(terminal)
    learning.queued_session("The merger closes in May.")
    return learning


def write(terminal, content):
    (terminal.agent_dir / "pi-memory.env").write_bytes(content)


@pytest.mark.parametrize(
    "content",
    [
        OFF + b"PI_MEMORY_TOP_K 5\n",
        b'PI_MEMORY_TOP_K="5\n' + OFF + b'OTHER="x"\n',
        b"# caf\xe9\n" + OFF,
        b"\xef\xbb\xbfexport pi_memory_helper_model = 'OFF' # for now\r\n",
        *(b"PI_MEMORY_HELPER_MODEL=" + word for word in (b"false", b"0", b"no", b"None", b"disabled")),
    ],
)
def test_a_good_line_holds_whatever_is_around_it(folder, content):
    write(folder.terminal, content)
    assert folder.drain().waiting == 1 and not folder.llm.requests


@pytest.mark.parametrize(
    "line",
    [
        b"PI_MEMORY_HELPER_MODEL off",
        b"PI_MEMORY_HELPER_MODEL: off",
        b'PI_MEMORY_HELPER_MODEL="off',
        b"set PI_MEMORY_HELPER_MODEL=off",
        "PI_MEMORY_HELPER_MODEL＝off".encode(),
        b"PI_MEMORY_HELPER_MODEL=of",
        b"PI_MEMORY_HELPER_MODLE=off",
        b"HELPER_MODEL=off",
        b"FOO=1 PI_MEMORY_HELPER_MODEL=off",
        b"SERVER=http://127.0.0.1:1/v1PI_MEMORY_HELPER_MODEL=off",
        b"PI_MEMORY_HELPER_DAILY_CALLS=zero",
        b"PI_MEMORY_OLLAMA_LLM_MODEL qwen",
    ],
)
def test_a_spoiled_choice_of_helper_means_none_and_is_named(folder, line):
    write(folder.terminal, b"\n" + line)
    assert folder.drain().waiting == 1 and not folder.llm.requests
    [problem] = folder.run("status")["problems"]
    assert "pi-memory.env, line 2" in problem and "PI_MEMORY_HELPER_MODEL is off" in problem


def test_a_spoiled_review_setting_holds_a_models_writes(terminal):
    write(terminal, b"PI_MEMORY_REVIEW=yse")
    assert terminal.json("remember", "A fact", env={"PI_SESSION_ID": "s"})["status"] == "review"


@pytest.mark.parametrize("kind", ["utf-16", "broken link", "folder", "named and missing"])
def test_a_settings_file_that_cannot_be_read_stops_everything(terminal, kind):
    path = terminal.agent_dir / "pi-memory.env"
    if kind == "utf-16":
        path.write_text(OFF.decode(), "utf-16")
    elif kind == "broken link":
        path.symlink_to(terminal.home / "away")
    elif kind == "folder":
        path.mkdir()
    else:
        terminal.set(env_file=path)
    done = terminal.cli("remember", "A fact")
    assert done.returncode == 1 and str(path) in done.stderr
    assert str(path) in terminal.json("status")["problems"][0] and not terminal.folder.exists()


@pytest.mark.parametrize("value", ["$HOME/memory", "${HOME}/memory", "~/memory", '"$HOME/memory"'])
def test_the_memory_folder_is_expanded(terminal, value):
    write(terminal, f"PI_MEMORY_AGENT_DIR={value}".encode())
    terminal.json("remember", "A fact", "--global")
    assert (terminal.home / "memory" / "MEMORY.md").exists() and not list(terminal.project.iterdir())


@pytest.mark.parametrize("line", ["=memory", "=./memory", "=$UNSET/memory", " /tmp/memory"])
def test_a_memory_folder_that_is_relative_or_spoiled_is_refused(terminal, line):
    write(terminal, f"PI_MEMORY_AGENT_DIR{line}".encode())
    assert "PI_MEMORY_AGENT_DIR" in terminal.cli("remember", "A fact").stderr
    with pytest.raises(PiMemoryError, match="PI_MEMORY_AGENT_DIR"):
        Memory()
    assert not list(terminal.project.iterdir()) and not terminal.folder.exists()
    assert terminal.json("remember", "A fact", "--agent-dir", "chosen")["status"] == "saved"
