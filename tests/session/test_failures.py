"""A background job that fails is seen: in `status`, in the log, and once by the next session."""

import pytest

from support.harness import Reply, until
from support.learning import EMPTY_EXPORT, LearningFolder

TOKEN = "ghp_" + "a1B2c3D4e5" * 4


@pytest.fixture
def folder(terminal):
    return LearningFolder(terminal)


def told(sidecar, **fields):
    return [notice for notice in sidecar.ask("start", **fields)["notices"] if "failed" in notice]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "cure"),
    [(401, "PI_MEMORY_OPENAI_COMPAT_API_KEY"), (404, "model's name"), (429, "credit"), (500, "tried again")],
)
def test_status_names_a_failing_helper_with_the_cure_until_it_answers(folder, status, cure):
    folder.queued_session("One.")
    folder.queued_session("Two.")
    folder.llm.default = Reply("no", status=status)
    folder.drain()
    [problem] = folder.run("status")["problems"]
    assert f"HTTP {status}" in problem and "small" in problem and cure in problem
    folder.llm.default = EMPTY_EXPORT
    folder.drain()
    assert folder.run("status")["problems"] == []


@pytest.mark.slow
def test_the_next_session_is_told_once_however_often_it_fails(folder):
    folder.queued_session("One.")
    folder.llm.default = Reply("no", status=401)
    folder.drain()
    with folder.sidecar() as sidecar:
        assert not told(sidecar, subagent=True)
        [notice] = told(sidecar)
        assert "HTTP 401" in notice
        folder.queued_session("Two.")
        folder.drain()
        assert not told(sidecar)
        folder.llm.default = EMPTY_EXPORT
        folder.drain()
        folder.queued_session("Three.")
        folder.llm.default = Reply("no", status=500)
        folder.drain()
        assert "HTTP 500" in told(sidecar)[0]


def test_a_failed_consolidation_is_kept_too(folder):
    folder.save("Packages come from npm.", "Packages come from pnpm.")
    folder.llm.default = Reply("no", status=500)
    folder.consolidate("--force")
    assert folder.run("status")["problems"][0].startswith("Tidying memory failed")


@pytest.mark.slow
def test_a_failed_rewrite_of_a_prompt_is_kept_too(folder):
    folder.run("topics", "config", "enabled", "off")
    folder.llm.default = Reply("no", status=401)
    with folder.sidecar() as sidecar:
        sidecar.ask("preflight", prompt="what did we decide last time about the cache?")
        assert "HTTP 401" in until(lambda: folder.run("status")["problems"])[0]


def test_the_log_has_the_traceback_without_secrets_and_verbose_shows_it(folder):
    folder.queued_session("One.")
    folder.llm.default = Reply(f"bad key {TOKEN}", status=401)
    quiet, verbose = (folder.terminal.cli("drain-shutdown-queue", *flags) for flags in ([], ["--verbose"]))
    assert "Traceback" not in quiet.stderr and "Traceback" in verbose.stderr
    log = (folder.root / "logs" / "pi-memory.log").read_text()
    shown = folder.terminal.cli("status", "--verbose").stdout
    for text in (log, shown, verbose.stderr):
        assert "Traceback" in text and "HTTP 401" in text and TOKEN not in text
    assert "Traceback" not in folder.terminal.cli("status").stdout


def test_a_command_that_fails_shows_its_traceback_only_when_verbose(terminal):
    assert len(terminal.cli("forget", "abc").stderr.splitlines()) == 1
    assert "Traceback" in terminal.cli("forget", "abc", "--verbose").stderr


def test_the_log_is_rotated_and_a_purge_reaches_all_of_it(folder):
    secret = "The merger closes in May"
    entry = folder.run("remember", secret)
    folder.queued_session("One.")
    folder.llm.default = Reply(f"refused: {secret} ", status=400)
    folder.drain()
    log = folder.root / "logs" / "pi-memory.log"
    with log.open("a") as file:
        file.write("filler\n" * 150_000)
    folder.drain()
    assert log.stat().st_size < 100_000 and secret in log.with_name("pi-memory.log.1").read_text()
    folder.run("forget", entry["id"], "--purge")
    assert not [path for path in folder.root.rglob("*") if path.is_file() and b"merger" in path.read_bytes()]
