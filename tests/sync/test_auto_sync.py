"""Sync that runs by itself: two machines, real git, and the real worker process."""

import json
import shutil
import socket
import threading
from contextlib import suppress

import pytest

from pi_memory import PiMemoryError
from pi_memory._sync import background, run
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

from support.conversation import Conversation
from support.harness import Terminal, until
from support.learning import LearningFolder, export
from support.machines import git

pytestmark = pytest.mark.slow
AUTO = {"PI_MEMORY_AUTO_SYNC": "1"}


@pytest.fixture(autouse=True)
def no_worker_is_left(tmp_path):
    """Stop syncing, as a user would, and wait for each worker to notice."""
    yield
    for local in tmp_path.glob("*/local"):
        (local / "sync" / "setup.json").unlink(missing_ok=True)
        with files.locked(local / "sync-worker.lock", 60):
            pass


@pytest.fixture
def session_on(terminal, llm, tmp_path):
    """Starts a machine's sidecar, with sync left to itself, and opens a session there."""
    started = []

    def start(machine):
        box = Terminal(llm, tmp_path / f"home-{len(started)}")
        box.folder = machine.root
        box.set(agent_dir=machine.root, auto_sync=1)
        box.start_sidecar()
        started.append(chat := Conversation(box, terminal.project))
        return chat

    yield start
    for chat in started:
        chat.close()
        chat.sandbox.close()


def on_remote(remote):
    return git("-C", remote, "log", "--all", "--patch")


def was_asked(machine):
    return (machine.root / "local" / "sync-request.json").exists()


def set_up_as(machine, **fields):
    path = machine.root / "local" / "sync" / "setup.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | fields))


def test_saves_from_a_terminal_travel_with_no_sidecar_and_together(two, remote):
    a, _ = two
    commits = int(git("-C", remote, "rev-list", "--count", "HEAD"))
    with files.locked(a.root / "local" / "sync.lock"):  # both commands return though no sync can
        a("remember", "Staging needs the VPN", env=AUTO)
        a("remember", "发布前先跑迁移", env=AUTO)
    until(lambda: "发布前先跑迁移" in on_remote(remote))
    assert "VPN" in on_remote(remote) and int(git("-C", remote, "rev-list", "--count", "HEAD")) == commits + 1
    assert not (a.root / "local" / "sidecar.json").exists()


@pytest.mark.parametrize("value", ["0", "nonsense"])
def test_nothing_is_asked_for_with_auto_sync_off_or_by_a_command_that_only_reads(two, value):
    a, _ = two
    a("remember", "a fact", env={"PI_MEMORY_AUTO_SYNC": value})
    a("list", env=AUTO)
    assert not was_asked(a)


def test_the_laptop_does_not_resume_work_that_the_desktop_finished(two, remote, session_on):
    desktop, laptop = two
    there = session_on(desktop)
    topic = there.prompt("fix the retry loop of the billing webhook")["topic"]
    there.settle("fix the retry loop of the billing webhook", "The backoff is half done.")
    there.request("shutdown", {"reason": "quit"})
    until(lambda: topic in on_remote(remote), timeout=40)  # a turn alone would wait a minute
    here = session_on(laptop)
    here.request("start", {})
    until(lambda: topic in laptop.topics())
    assert here.prompt("continue", auto_sync=0)["topic"] == topic

    desktop("topics", "status", topic, "done", env=AUTO)
    until(lambda: '"done"' in git("-C", remote, "show", "HEAD:topic-memory.json"))
    later = Conversation(here.sandbox, here.project)
    later.request("start", {})
    until(lambda: laptop.topics()[topic]["status"] == "done")
    assert later.prompt("continue")["topic"] != topic
    later.close()


def test_a_session_left_open_fetches_at_a_prompt_and_memory_sync_at_once(two, session_on):
    a, b = two
    chat = session_on(b)
    a.add("first news")
    a.sync()
    chat.request("start", {}, off=1)
    chat.prompt("hello")
    assert "1 received" in str(chat.command("memory", "sync")) and not was_asked(b)
    a.add("second news")
    a.sync()
    set_up_as(b, last_sync="2020-01-01T00:00:00+00:00")
    chat.prompt("hello again")
    until(lambda: "second news" in b.texts())


def test_what_the_sidecar_learns_is_sent(terminal, remote, tmp_path):
    folder = LearningFolder(terminal)
    folder.use_folder(tmp_path / "a")
    folder.run("sync", "init", remote)
    folder.llm.default = export("Staging deploys need the VPN")
    folder.queued_session("Remember that staging deploys need the VPN", "Noted.")
    folder.set(auto_sync=1)
    with folder.sidecar() as sidecar:
        sidecar.ask("start", settings={"consolidate_debounce_ms": 0, "auto_sync": 0})
        until(lambda: "need the VPN" in on_remote(remote))


def test_being_offline_is_only_a_note_and_the_save_goes_when_it_is_over(two, remote, session_on):
    a, _ = two
    away = remote.rename(remote.with_name("away"))
    a("remember", "saved on a train", env=AUTO)
    until(lambda: a.sync_state()["last_error"])
    status = a("status")
    assert status["sync"]["offline"] and not status["problems"] and "Offline" in str(status["notes"])
    assert not session_on(a).request("start", {}, auto_sync=0)["notices"]
    away.rename(remote)
    until(lambda: not a.sync_state()["last_error"])
    assert "on a train" in on_remote(remote)


@pytest.mark.parametrize("cause", ["no repo", "no answer"])
def test_another_failure_or_days_without_an_answer_is_told_once(two, remote, session_on, cause):
    a, _ = two
    if cause == "no answer":
        with socket.create_server(("127.0.0.1", 0)) as ours:
            url = f"git://127.0.0.1:{ours.getsockname()[1]}/m.git"
        set_up_as(a, url=url, last_sync="2020-01-01T00:00:00+00:00")
    else:
        set_up_as(a, url=str(remote.parent))
    a("remember", "a fact of the project", env=AUTO)
    until(lambda: a("status")["failed_jobs"])
    assert ["Check the URL" in problem for problem in a("status")["problems"]] == [True]
    chat = session_on(a)
    first, second = (str(chat.request("start", {}, auto_sync=0)["notices"]) for _ in range(2))
    assert "Check the URL" in first and "Check the URL" not in second
    a.join(remote)
    assert not a("status")["problems"]


def test_the_waits_after_failures_grow_whatever_is_saved_and_a_new_session_shortens_one(two, monkeypatch):
    class Clock:
        now = 1000.0

        def time(self):
            return self.now

        def sleep(self, _):
            self.now += 5
            background.ask(folder, pytest.fail, 0, urgent=len(tries) == 7)

    def fail():
        tries.append(clock.now - 1000)
        return False

    folder, clock, tries = Folder(two[0].root), Clock(), []
    monkeypatch.setattr(background, "time", clock)
    monkeypatch.setattr(background, "_START_SECONDS", float("inf"))  # this thread is the worker
    background.serve(folder, fail, 60)
    assert tries == [0, 5, 15, 35, 75, 155, 315, 330, 630]


@pytest.mark.parametrize("step", ["fetch", "push"])
def test_stopping_sync_while_one_runs_holds(two, monkeypatch, step):
    a, _ = two
    a.add("a fact")
    real = getattr(run.SyncRepo, step)

    def stop_first(*arguments):
        shutil.rmtree(a.root / "local" / "sync")
        return real(*arguments)

    monkeypatch.setattr(run.SyncRepo, step, stop_first)
    with suppress(PiMemoryError):
        a.sync()
    assert a.sync_state() is None


@pytest.mark.parametrize("saves", [1, 7])
def test_a_save_during_the_merge_neither_waits_nor_is_lost(two, monkeypatch, saves):
    a, b = two
    b.add("from the other machine")
    b.sync()
    real, facts = run.merge, [f"saved meanwhile {number}" for number in range(saves)]
    waiting, memory = list(facts), a.memory()

    def merge(*arguments, **options):
        if waiting:
            saver = threading.Thread(
                target=memory.remember, args=(waiting.pop(),), kwargs={"scope": "global"}
            )
            saver.start()
            saver.join()
        return real(*arguments, **options)

    monkeypatch.setattr(run, "merge", merge)
    a.sync()
    memory.close()
    b.sync()
    assert {"from the other machine", *facts} < set(a.texts()) and a.texts() == b.texts()
