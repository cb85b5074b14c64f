"""The index on disk: what is embedded, when, and what survives."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress

import pytest

from pi_memory import Memory

from support import internals
from support.harness import until
from support.internals import InProcessIndex, overwrite_vectors, stored_vectors
from support.recalling import EmbeddingServer, RecallProject, injected

FACTS = ["The kiln is fired on Mondays", "Glaze recipes are in the blue binder", "设备清单放在 NAS"]


NOTES = [f"Crate {n} holds sample{n}x" for n in range(100)]


SESSION = """
import sys
from pi_memory import Memory
with Memory(sys.argv[1]) as memory:
    print("ready", flush=True)
    sys.stdin.read()
    memory.remember_many(sys.argv[2:], scope="global")
    print(memory.recall("when is the kiln fired?")[0].entry.text)
"""


@pytest.fixture(autouse=True)
def server(terminal, monkeypatch):
    """The embedder of this process, of `terminal`, and of what they start."""
    with closing(EmbeddingServer()) as server:
        terminal.set(embedder="ollama", ollama_base_url=server.url, reindex_debounce_ms=0)
        monkeypatch.setenv("PI_MEMORY_EMBEDDER", "ollama")
        monkeypatch.setenv("PI_MEMORY_OLLAMA_BASE_URL", server.url)
        yield server


@pytest.fixture
def memory(server, terminal):
    """FACTS as global entries, already embedded."""
    with Memory(terminal.folder) as memory:
        memory.remember_many(FACTS)
        assert memory.reindex() == 3
        server.take_texts()
        yield memory


@pytest.fixture
def index_file(memory, terminal):
    """The global scope's index, which no process has open."""
    memory.close()
    return internals.index_file(terminal.folder)


@pytest.fixture
def served(memory, terminal):
    """A project without entries of its own, and a sidecar that has loaded FACTS."""
    terminal.sidecar().close()
    return RecallProject(terminal)


def recall(memory, prompt):
    return [match.entry.text for match in memory.recall(prompt)]


def stored(terminal):
    """How many chunks the index file has, and how many of them lack a vector."""
    index = terminal.json("status")["index"]
    return index["chunks"], index["pending"]


class RebuildCounter:
    """Counts the files that take the index's place, among those there when `look` is called."""

    def __init__(self, index_file):
        self._path, self._inodes, self._open_files = index_file, set(), ExitStack()
        self.look()

    def look(self):
        with suppress(FileNotFoundError):
            # A file that is kept open cannot pass its inode on to the next.
            file = self._open_files.enter_context(self._path.open("rb"))
            inode = os.fstat(file.fileno()).st_ino
            if inode in self._inodes:
                file.close()
            self._inodes.add(inode)
        return len(self._inodes) - 1

    def close(self):
        self._open_files.close()


def recall_in_processes(folder, texts, meanwhile=lambda: None):
    """Run one process for each list of texts to save, all let go at once, and return what each recalled."""
    command, pipes = (
        [sys.executable, "-c", SESSION, folder],
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    processes = [subprocess.Popen([*command, *own], text=True, **pipes) for own in texts]
    assert all(process.stdout.readline() == "ready\n" for process in processes)
    for process in processes:
        process.stdin.close()
    while any(process.poll() is None for process in processes):
        meanwhile()
        time.sleep(0.001)
    return [process.stdout.read().strip() for process in processes if process.returncode == 0]


def make_foreign(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            "CREATE TABLE memory_chunks (content TEXT); INSERT INTO memory_chunks VALUES ('walnut');"
        )


def index_bytes(terminal):
    return b"".join(path.read_bytes() for path in (terminal.folder / "local" / "index").glob("*/*"))


def set_cues(terminal, entry, *cues, triggers=()):
    line = json.dumps({"id": entry.id, "cues": cues, "triggers": triggers})
    assert terminal.json("cues", "--set", "-", stdin=line) == 1


DAMAGE = {
    "garbage": lambda path: path.write_bytes(b"not a database" * 1000),
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:9000]),
    "foreign": make_foreign,
}


def test_only_new_text_is_embedded(memory, server):
    added = memory.remember("Clay is ordered in March")
    memory.edit(memory.entries()[0].id, section="Todos")
    assert memory.reindex() == 4 and server.texts == [added.text]


def test_a_restart_embeds_nothing(memory, server, terminal):
    assert terminal.json("reindex") == {"indexed": 3} and server.texts == []
    assert stored(terminal) == (3, 0)
    assert terminal.json("status")["index"]["embedder"] == "ollama nomic-embed-text 768"


@pytest.mark.slow
def test_a_new_entry_is_found_by_the_next_prompt(memory, served):
    memory.remember("Clay is ordered in March")
    (hit,) = served.trace("when is clay ordered?")["injected"]
    assert hit["text"] == "Clay is ordered in March" and hit["semantic"] > 0


@pytest.mark.slow
def test_edits_by_hand_count_from_the_next_prompt(served, terminal):
    assert injected(served.trace("kiln fired")) == FACTS[:1]
    path = terminal.folder / "MEMORY.md"
    kept = [line for line in path.read_text("utf-8").splitlines() if "kiln" not in line]
    path.write_text("\r\n".join([*kept, "* The wheel needs a belt"]), "utf-8-sig")
    assert injected(served.trace("kiln fired")) == []
    assert injected(served.trace("wheel belt")) == ["The wheel needs a belt"]


def test_a_ticked_off_entry_is_not_recalled(memory):
    todo = memory.remember("Repair the wheel", section="Todos")
    assert recall(memory, "repair wheel")
    memory.edit(todo.id, done=True)
    assert not recall(memory, "repair wheel")


@pytest.mark.slow
def test_a_prompt_is_answered_while_the_backlog_is_stuck(memory, served, server, terminal):
    server.holds = lambda text: text in NOTES
    memory.remember_many(NOTES)
    with served.session() as session:
        session.request("start", {})
        assert server.holding.wait(60)
        assert injected(served.trace("where is sample42x?"))[0] == NOTES[42]
        assert injected(served.trace("kiln fired")) == FACTS[:1]
        assert session.request("stats", {})["pending"] == 100
    server.release()
    until(lambda: stored(terminal) == (103, 0))


@pytest.mark.slow
def test_a_vector_that_is_late_is_not_waited_for(served, server):
    server.holds = lambda text: text == "kiln fired"
    trace = served.trace("kiln fired", preflight_budget_ms=250)
    assert server.holding.wait(60) and not trace["semantic"] and injected(trace) == FACTS[:1]


def test_no_thread_is_left_once_the_backlog_is_done(memory, terminal):
    before = set(threading.enumerate())
    memory.remember_many(NOTES)
    with closing(InProcessIndex(terminal.folder)) as index:
        index.rank("sample7x")
        until(lambda: not index.pending() and set(threading.enumerate()) <= before)


@pytest.mark.slow
def test_a_repeated_prompt_is_cached_until_an_entry_changes(memory, served, server):
    def timing(**settings):
        with served.session() as session:
            return session.prompt("kiln fired", debug=1, **settings)["timing"]

    assert [timing()["cache_hit"] for _ in range(2)] == [False, True]
    assert server.texts == ["kiln fired"] and not timing(top_k=1)["cache_hit"]
    memory.remember("The kiln is fired with gas")
    assert timing()["results"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unusable_index_is_rebuilt_once(server, terminal, index_file, damage):
    DAMAGE[damage](index_file)
    with closing(RebuildCounter(index_file)) as rebuilds:
        for embedded in (3, 0):
            server.take_texts()
            with Memory(terminal.folder) as again:
                assert again.reindex() == 3 and len(server.texts) == embedded
                assert recall(again, "kiln fired") == FACTS[:1]
            assert rebuilds.look() == 1


@pytest.mark.parametrize("value", [b"\0", "text"], ids=["short", "text"])
def test_a_damaged_vector_is_made_again(server, terminal, index_file, value):
    overwrite_vectors(index_file, value)
    with Memory(terminal.folder) as memory:
        assert recall(memory, "kiln fired") == FACTS[:1]
        assert memory.reindex() == 3 and set(FACTS) <= set(server.texts)


def test_an_index_that_is_deleted_while_in_use_is_made_again(memory, terminal):
    internals.index_file(terminal.folder).unlink()
    assert recall(memory, "kiln fired") == FACTS[:1] and stored(terminal) == (3, 0)


def test_recall_works_where_no_index_can_be_written_and_status_says_so(terminal):
    with Memory(terminal.folder) as memory:
        memory.remember_many(FACTS)
        (terminal.folder / "local" / "index").write_text("a file where the folder belongs")
        assert recall(memory, "kiln fired") == FACTS[:1]
    assert "cannot be written" in terminal.json("status")["problems"][0]


def test_the_first_releases_index_is_removed(terminal):
    with Memory(terminal.folder) as memory:
        memory.remember_many(FACTS)
        (terminal.folder / "memory.vec.sqlite").write_bytes(b"vectors")
        assert recall(memory, "kiln fired") and not list(terminal.folder.glob("memory.vec*"))


def test_two_embedders_leave_each_others_vectors_alone(memory, server, terminal, monkeypatch):
    monkeypatch.setenv("PI_MEMORY_EMBEDDER", "hash")
    with Memory(terminal.folder) as other:
        for note in NOTES[:3]:
            memory.remember(note)
            assert recall(other, note)[0] == recall(memory, note)[0] == note
    assert set(server.texts) == set(NOTES[:3])


def test_a_turn_opens_no_other_projects_index(memory, terminal):
    other = RecallProject(terminal, "Invoices are numbered per customer")
    with Memory(terminal.folder, terminal.project) as here:
        here.remember("Clay is ordered in March", scope="project")
        assert recall(here, "when is clay ordered?")
    names = [path.name for path in (terminal.folder / "local" / "index").glob("*/*.sqlite")]
    assert len(names) == 2 and not any(other.path.name in name for name in names)


def test_cues_count_from_the_next_prompt_until_they_are_replaced_or_the_entry_is_edited(memory, terminal):
    kiln, prompt = memory.entries()[0], "book the pottery oven"
    assert recall(memory, prompt) == []
    set_cues(terminal, kiln, "when can I use the pottery oven?")
    assert recall(memory, prompt) == FACTS[:1]
    set_cues(terminal, kiln, "which weekday is taken?")
    assert recall(memory, prompt) == [] and recall(memory, "weekday taken") == FACTS[:1]
    memory.edit(kiln.id, "The kiln is fired on Tuesdays")
    assert recall(memory, "weekday taken") == []
    memory.undo()
    assert recall(memory, "weekday taken") == FACTS[:1]
    (terminal.folder / "cues.jsonl").unlink()
    assert recall(memory, "weekday taken") == []


@pytest.mark.slow
def test_eight_processes_rebuild_a_corrupt_index_once(terminal, index_file):
    DAMAGE["garbage"](index_file)
    with closing(RebuildCounter(index_file)) as rebuilds:
        assert recall_in_processes(terminal.folder, [[]] * 8, meanwhile=rebuilds.look) == FACTS[:1] * 8
        assert rebuilds.look() == 1 and stored(terminal) == (3, 0)


@pytest.mark.slow
def test_processes_share_the_vectors_that_each_makes(memory, server, terminal):
    assert recall_in_processes(terminal.folder, [NOTES[n::4] for n in range(4)]) == FACTS[:1] * 4
    server.take_texts()
    assert memory.reindex() == 103 and server.texts == []


def test_a_purge_leaves_no_word_cue_trigger_or_vector_in_any_index(memory, terminal, monkeypatch):
    memory.remember_many(NOTES)
    entry = memory.remember("The walnut tree hides the spare key")
    set_cues(terminal, entry, "locked out of the zeppelin", triggers=["quokka/**"])
    monkeypatch.setenv("PI_MEMORY_EMBEDDER", "hash")
    assert recall(memory, "walnut tree")
    # FTS5 stores a term without what it shares with the one before.
    traces = [
        b"alnut",
        b"eppelin",
        b"quokka",
        stored_vectors(internals.index_file(terminal.folder), entry.id),
    ]
    with Memory(terminal.folder) as other_embedder:
        assert recall(other_embedder, "walnut tree")
    assert all(trace in index_bytes(terminal) for trace in traces)
    terminal.json("forget", entry.id, "--purge")
    assert [trace for trace in traces if trace in index_bytes(terminal)] == []
    assert entry.text not in recall(memory, "walnut tree") and stored(terminal) == (103, 0)


def test_a_purge_replaces_a_foreign_index_which_may_hold_text(terminal, index_file):
    make_foreign(index_file)
    terminal.json("forget", terminal.json("list")[0]["id"], "--purge")
    assert b"walnut" not in index_bytes(terminal)


def test_secrets_typed_by_hand_or_in_a_prompt_never_reach_the_embedder(memory, server, terminal):
    secret = "ghp_" + "a1B2c3D4e5F6" * 3
    with (terminal.folder / "MEMORY.md").open("a", encoding="utf-8") as file:
        file.write(f"\n- The token is {secret}\n- {'word ' * 100}{secret} {'more ' * 100}\n")
    # The client of a server masks once more, so only an embedder in this process shows what the index does.
    with closing(InProcessIndex(terminal.folder)) as index:
        for prompt in (f"try {secret}", f"{secret}\n{'line of output' * 20_000}\nerror: {secret}"):
            memory.recall(prompt)
            index.rank(prompt)
        until(lambda: not index.pending())
    for texts in (server.texts, index.texts):
        assert len(texts) > 4 and not any(secret[4:16] in text for text in texts)
    assert secret[4:16].lower().encode() not in index_bytes(terminal).lower()
    assert recall(memory, "what is the token?")[0] == f"The token is {secret}"


def test_a_long_entry_is_found_by_its_end_and_returned_once(memory, terminal):
    steps = [f"Step {n} of the firing is routine." for n in range(60)]
    entry = memory.remember(" ".join([*steps, "Vent the flue."]))
    assert recall(memory, "vent the flue") == [entry.text]
    assert [match.entry for match in memory.search("routine firing step")].count(entry) == 1
    assert stored(terminal)[0] > 6
