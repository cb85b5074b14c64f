"""The state database: it is pruned, it survives damage, and it takes in the first release's files."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from pi_memory._workspace.folder import Folder
from pi_memory._workspace.state import MIGRATIONS, State

from support.learning import LearningFolder, export


@pytest.fixture
def state(home):
    with closing(State(Folder(home / "memory"))) as opened:
        yield opened


def test_a_table_keeps_its_latest_records_and_leaves_the_others_alone(state):
    small, other = state.records("small", int, keep=2), state.records("other", int, keep=2)
    other.put("x", 0)
    for number, key in enumerate("abac"):
        small.put(key, number)
    assert (small.all(), other.all()) == ({"a": 2, "c": 3}, {"x": 0})


def test_reading_creates_no_folder(state, home):
    assert state.records("any", int, keep=1).get("a") is None and not (home / "memory").exists()


def test_a_deleted_database_is_made_again_under_a_running_process(state, home):
    table = state.records("any", int, keep=5)
    table.put("a", 1)
    (home / "memory" / "local" / "state.sqlite").unlink()
    table.put("b", 2)
    with closing(State(Folder(home / "memory"))) as other:
        assert other.records("any", int, keep=5).all() == {"b": 2}


def test_a_damaged_database_starts_afresh_and_says_so(terminal):
    terminal.json("remember", "A fact")
    (terminal.folder / "local" / "state.sqlite").write_bytes(b"not a database" * 100)
    assert terminal.json("status")["problems"] == []
    assert "was damaged" in terminal.json("status")["notes"][0]
    assert "was damaged" in (terminal.folder / "logs" / "pi-memory.log").read_text()


def test_a_later_releases_database_is_used_as_it_is(state, home):
    table = state.records("any", int, keep=5)
    table.put("a", 1)
    state.close()
    with closing(sqlite3.connect(home / "memory" / "local" / "state.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    assert table.all() == {"a": 1}


@pytest.mark.slow
def test_a_folder_of_the_first_release_opens_whole(terminal, first_release, llm):
    folder, present = LearningFolder(terminal), dict(terminal.env)

    def released(*args):
        done = terminal.run(sys.executable, "-m", "pi_memory", *args, "--json", env=first_release)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert released("status")["version"] == "1.0.0"
    own = released("remember", "The API listens on port 8080")
    released("forget", released("remember", "Deploys go out on Fridays")["id"])
    learned, waiting = folder.session("LEARNED words."), folder.session("WAITING words.")
    llm.default = export("Use pnpm.", f"The API listens on port 9090 [replaces {own['id']}]")
    terminal.env |= first_release
    with folder.sidecar() as sidecar:
        sidecar.ask("shutdown", learned)
        released("drain-shutdown-queue")
        turn = {"prompt": "add retries to the Stripe webhook handler", "settings": {"helper_model": "off"}}
        topic = sidecar.ask("preflight", waiting, **turn)["topic"]
        sidecar.ask("settle", waiting, reply="We decided to retry five times.", **turn)
        sidecar.ask("shutdown", waiting)
    terminal.env = present
    commands = (["list", "--all"], ["review"], ["history"], ["topics", "list"], ["why"])
    before, status = [released(*command) for command in commands], released("status")
    assert all(before) and (folder.root / "local" / "learned").exists()

    for command, old in zip(commands, before, strict=True):
        assert holds(folder.run(*command), old), command
    for field in ("entries", "topics", "review", "queued_sessions", "helper_today"):
        assert folder.run("status")[field] == status[field]
    assert not {"learned", "news.json", "spend.json", "traces"} & {
        p.name for p in folder.root.glob("local/*")
    }
    with folder.sidecar() as sidecar:
        greeting = sidecar.ask("start", waiting, dialogs=True)
        assert "Use pnpm." in greeting["news"] and "webhook" in greeting["status"]
        assert sidecar.ask("preflight", waiting, prompt="continue")["topic"] == topic
    llm.requests.clear()
    llm.default = export("Deploys go out on Fridays")
    folder.queue(learned.path)
    assert folder.drain().refused == 1 and "WAITING" in folder.sent() and "LEARNED" not in folder.sent()
    folder.run("review", "approve", "--all")
    assert "The API listens on port 9090" in folder.texts()
    folder.run("undo")
    folder.run("undo", next(change["step"] for change in before[2] if change["op"] == "forget"))
    assert folder.texts() == ["Deploys go out on Fridays", "The API listens on port 8080", "Use pnpm."]


def holds(new, old):
    """Whether `new` has all that `old` has. A later release may add fields."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old
