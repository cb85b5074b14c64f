"""A job uses its own session's helper model and key, never another session's."""

import json

import pytest

from support.harness import MockLLM, until
from support.learning import EMPTY_EXPORT, LearningFolder, SessionFile, days_ago

NO_SERVER = {"openai_compat_model": "", "openai_compat_base_url": ""}


@pytest.fixture
def folder(terminal):
    """Its scripted model is a stranger's: that of a session in another project."""
    learning = LearningFolder(terminal)
    learning.run("topics", "config", "enabled", "off")
    return learning


@pytest.fixture
def own():
    with MockLLM(default=EMPTY_EXPORT) as server:
        yield server


def on(server, **more):
    return {"openai_compat_model": "own", "openai_compat_base_url": server.url} | more


def private_session(folder):
    (cwd := folder.home / "private").mkdir(exist_ok=True)
    session = SessionFile(folder.home, cwd)
    session.say("The merger closes in May.")
    return session


def end(folder, session, settings):
    """End a session in a sidecar that exits before it has drained anything."""
    with folder.sidecar() as sidecar:
        sidecar.ask("shutdown", session, settings)


@pytest.mark.slow
def test_a_session_goes_to_the_server_that_it_chose(folder, own):
    end(folder, private_session(folder), on(own))
    with folder.sidecar() as sidecar:
        sidecar.run_due_jobs()
    assert "merger" in str(own.requests) and not folder.llm.requests


@pytest.mark.slow
def test_a_session_that_chose_ollama_does_not_go_to_a_later_sessions_server(folder, own):
    end(
        folder, private_session(folder), NO_SERVER | {"ollama_llm_model": "local", "ollama_base_url": own.url}
    )
    with folder.sidecar() as sidecar:
        sidecar.run_due_jobs()
    assert [request["model"] for request in own.requests] == ["local"] and not folder.llm.requests


@pytest.mark.slow
def test_a_session_is_not_sent_through_another_projects_pi(folder):
    folder.terminal.env["PI_BIN"] = str(folder.home / "absent")
    end(folder, private_session(folder), NO_SERVER)
    with folder.sidecar(lambda _: EMPTY_EXPORT) as sidecar:
        sidecar.run_due_jobs()
    assert not sidecar.calls and not folder.llm.requests
    assert "Pi was not found" in folder.run("status")["problems"][0]


@pytest.mark.slow
@pytest.mark.parametrize("command", [["drain-shutdown-queue"], ["maintenance"], ["maintenance", "--cron"]])
def test_a_command_leaves_a_session_with_the_helper_that_it_named(folder, own, command):
    end(folder, private_session(folder), on(own))
    folder.run(*command)
    assert len(own.requests) == 1 and not folder.llm.requests


def test_the_user_can_reassign_the_queue_to_their_present_helper(folder, own):
    end(folder, private_session(folder), on(own))
    assert folder.drain("--reassign").sessions == 1
    assert "merger" in folder.sent() and not own.requests


def test_the_daily_job_does_not_learn_a_session_whose_helper_was_off(folder):
    end(folder, private_session(folder), {"helper_model": "off"})
    folder.run("maintenance", "--cron")
    assert not folder.llm.requests and folder.queued() == 1


@pytest.mark.slow
def test_a_models_command_sends_no_other_session_to_its_own_helper(folder):
    end(folder, private_session(folder), {"helper_model": "off"})
    as_a_model = {"PI_SESSION_ID": "s1"}
    assert folder.terminal.json("learn", env=as_a_model)["waiting"] == 1
    assert "another helper" in folder.terminal.cli("learn", "--reassign", env=as_a_model).stderr
    assert not folder.llm.requests and folder.queued() == 1


@pytest.mark.slow
def test_without_its_key_a_session_waits_says_so_and_goes_on_when_its_project_brings_it(folder, own):
    session, keyed = private_session(folder), on(own, openai_compat_api_key="key-of-the-private-project")
    end(folder, session, keyed)
    stored = b"".join(path.read_bytes() for path in folder.root.rglob("*") if path.is_file())
    assert b"key-of-the" not in stored
    with folder.sidecar() as sidecar:
        sidecar.ask("start", folder.session(), on(own, openai_compat_api_key="another-projects-key"))
        sidecar.run_due_jobs()
        assert not own.requests and not folder.llm.requests
        assert "needs its key" in folder.run("status")["problems"][0]
        sidecar.ask("start", private_session(folder), keyed | {"consolidate_debounce_ms": 0})
        until(lambda: not folder.queued())
    assert own.keys == ["Bearer key-of-the-private-project"] and not folder.run("status")["problems"]


def test_a_password_in_the_base_url_is_not_stored(folder, own):
    url = own.url.replace("//", "//user:hunter2@")
    end(folder, private_session(folder), on(own, openai_compat_base_url=url))
    assert "hunter2" not in folder.queue_file.read_text()
    assert "needs its key" in folder.drain().notes[0]
    assert folder.drain(**on(own, openai_compat_base_url=url)).sessions == len(own.requests) == 1


def test_a_line_of_the_extensions_names_its_helper_by_variables(folder, own):
    env = {"PI_MEMORY_OPENAI_COMPAT_MODEL": "own", "PI_MEMORY_OPENAI_COMPAT_BASE_URL": own.url}
    folder.queue(private_session(folder).path, env=env, helper="")
    assert folder.drain().sessions == len(own.requests) == 1 and not folder.llm.requests


@pytest.mark.slow
def test_a_line_without_a_route_does_not_go_to_the_session_that_started_the_sidecar(folder):
    folder.terminal.env |= {"PI_MEMORY_STARTED_BY_SESSION": "1", "PI_BIN": str(folder.home / "absent")}
    folder.queue(private_session(folder).path, helper="")
    with folder.sidecar() as sidecar:
        sidecar.run_due_jobs()
    assert not folder.llm.requests and folder.queued() == 1


@pytest.mark.slow
def test_a_project_is_consolidated_by_its_own_helper_alone(folder, own):
    session = private_session(folder)
    project = folder.terminal.json("remember", "A note", cwd=session.cwd)["project_id"]
    for scope in (project, "never-visited"):
        folder.save("Packages come from npm.", "Packages come from pnpm.", project_id=scope)
    end(folder, session, on(own))
    (folder.root / ".memory_gc").write_text(days_ago(8) + "\n")
    folder.terminal.env["PI_MEMORY_STARTED_BY_SESSION"] = "1"
    with folder.sidecar() as sidecar:
        sidecar.run_due_jobs()
    assert json.dumps(own.requests).count("<group>\\n") == 1 and not folder.llm.requests
