"""memory.vec.sqlite and the tables in memory: what is embedded, when, and what survives."""

import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_memory._embedding.hashing import HashEmbedder
from pi_memory._recall.chunks import chunks, key_of
from pi_memory._recall.index import stored_stats

from support.recalling import Shelf, Watched, until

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


@pytest.fixture
def opened(home):
    shelves = []

    def open_shelf(embedder=None, **settings):
        shelves.append(Shelf(home / "memory", embedder or Watched(), **settings))
        return shelves[-1]

    yield open_shelf
    for shelf in shelves:
        shelf.close()


@pytest.fixture
def shelf(opened):
    shelf = opened()
    shelf.add(*FACTS)
    assert shelf.index.complete() == 3
    shelf.embedder.texts.clear()
    return shelf


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def rebuilds(shelf):
    log = shelf.folder.logs / "index.log"
    return log.read_text("utf-8").count("rebuilt") if log.exists() else 0


def sessions(shelf, monkeypatch, texts):
    """Run one process for each list of texts, all let go at once, and return what each recalled."""
    monkeypatch.setenv("PI_MEMORY_EMBEDDER", "hash")
    command, pipes = [sys.executable, "-c", SESSION, shelf.folder.root], {"stdin": -1, "stdout": -1}
    processes = [subprocess.Popen([*command, *own], text=True, **pipes) for own in texts]
    assert all(process.stdout.readline() == "ready\n" for process in processes)
    for process in processes:
        process.stdin.close()
    with_output = [(process.stdout.read().strip(), process.wait()) for process in processes]
    return [output for output, code in with_output if code == 0]


def foreign(path):
    path.unlink()
    sql(path, "CREATE TABLE memory_chunks (content TEXT); INSERT INTO memory_chunks VALUES ('walnut');")


def of_another_embedder(path):
    sql(path, """UPDATE meta SET identity = '["ollama", "other", 768]'""")


DAMAGE = {
    "garbage": lambda path: path.write_bytes(b"not a database" * 1000),
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:9000]),
    "foreign": foreign,
    "another embedder's": of_another_embedder,
}


def test_only_new_text_is_embedded(shelf):
    (added,) = shelf.add("Clay is ordered in March")
    shelf.writer.edit(shelf.writer.entries()[0].id, section="Todos")
    assert shelf.index.complete() == 4 and shelf.embedder.texts == [added.text]


def test_a_restart_embeds_nothing(shelf, opened):
    again = opened()
    assert again.index.complete() == 3 and again.embedder.texts == []
    assert stored_stats(shelf.folder.index)[1:] == (3, 0, shelf.embedder.identity)


def test_a_new_entry_is_found_by_the_next_prompt(shelf):
    shelf.add("Clay is ordered in March")
    (hit,) = shelf.rank("when is clay ordered?").hits
    assert hit.entry.text == "Clay is ordered in March" and hit.semantic > 0


def test_edits_by_hand_count_from_the_next_prompt(shelf):
    assert shelf.recall("kiln fired") == FACTS[:1]
    path = shelf.folder.root / "MEMORY.md"
    kept = [line for line in path.read_text("utf-8").splitlines() if "kiln" not in line]
    path.write_text("\r\n".join([*kept, "* The wheel needs a new belt"]), "utf-8-sig")
    assert shelf.recall("kiln fired") == [] and shelf.recall("wheel belt") == ["The wheel needs a new belt"]


def test_a_ticked_off_entry_is_not_recalled(shelf):
    (todo,) = shelf.writer.remember_many(["Repair the wheel"], section="Todos", scope="global")
    assert shelf.recall("repair wheel")
    shelf.writer.edit(todo.id, done=True)
    assert not shelf.recall("repair wheel")


def test_a_prompt_is_answered_while_the_backlog_is_stuck(shelf):
    shelf.embedder.open.clear()
    shelf.embedder.waiting.clear()
    shelf.add(*NOTES)
    shelf.index.warm([""])
    assert shelf.embedder.waiting.wait(60)
    assert shelf.recall("where is sample42x?")[0] == NOTES[42] and shelf.recall("kiln fired") == FACTS[:1]
    assert shelf.index.stats().pending == 100
    shelf.embedder.open.set()
    until(lambda: stored_stats(shelf.folder.index)[1:3] == (103, 0))


def test_no_thread_is_left_once_the_backlog_is_done(shelf):
    before = set(threading.enumerate())
    shelf.add(*NOTES)
    shelf.recall("sample7x")
    until(lambda: not shelf.index.stats().pending and set(threading.enumerate()) <= before)


def test_a_repeated_prompt_is_cached_until_an_entry_changes(shelf):
    assert [shelf.rank("kiln fired").cached for _ in range(2)] == [False, True]
    assert shelf.embedder.texts == ["kiln fired"] and not shelf.rank("kiln fired", top_k=1).cached
    shelf.add("The kiln is fired with gas")
    assert len(shelf.recall("kiln fired")) == 2


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unusable_index_is_rebuilt_once(shelf, opened, damage):
    DAMAGE[damage](shelf.folder.index)
    for embedded in (3, 0):
        again = opened()
        assert again.index.complete() == 3 and len(again.embedder.texts) == embedded
        assert again.recall("kiln fired") == FACTS[:1]
    assert rebuilds(shelf) == 1


@pytest.mark.parametrize(
    "blob", ["x'00'", "'text'", "x'" + "ff" * 4 * 768 + "'"], ids=["short", "text", "NaN"]
)
def test_a_damaged_vector_is_made_again(shelf, opened, blob):
    sql(shelf.folder.index, f"UPDATE vectors SET vector = {blob} WHERE key = x'{key_of(FACTS[0]).hex()}'")
    again = opened()
    assert again.index.complete() == 3 and again.embedder.texts == FACTS[:1]


def test_a_deleted_index_is_written_back_from_memory(shelf):
    shelf.folder.index.unlink()
    assert shelf.index.complete() == 3 and not shelf.embedder.texts
    assert stored_stats(shelf.folder.index).chunks == 3


def test_recall_needs_no_index_file(opened, home):
    (home / "memory" / "memory.vec.sqlite").mkdir(parents=True)
    shelf = opened()
    shelf.add(*FACTS)
    assert shelf.index.complete() == 3 and shelf.recall("kiln fired") == FACTS[:1]


def test_two_embedders_do_not_keep_taking_the_index_from_each_other(shelf, opened):
    other = opened(HashEmbedder(64))
    for note in NOTES[:4]:
        shelf.add(note)
        assert [each.index.complete([""]) for each in (other, shelf)] == [len(shelf.writer.entries())] * 2
    assert rebuilds(shelf) == 1


def test_eight_processes_rebuild_a_corrupt_index_once(shelf, monkeypatch):
    DAMAGE["garbage"](shelf.folder.index)
    assert sessions(shelf, monkeypatch, [[]] * 8) == FACTS[:1] * 8
    assert rebuilds(shelf) == 1 and stored_stats(shelf.folder.index).chunks == 3


def test_processes_share_the_vectors_that_each_makes(shelf, monkeypatch):
    assert sessions(shelf, monkeypatch, [NOTES[n::4] for n in range(4)]) == FACTS[:1] * 4
    assert shelf.index.complete() == 103 and shelf.embedder.texts == []


def test_the_index_holds_no_text_and_a_purge_leaves_no_vector(shelf):
    (entry,) = shelf.add("The walnut tree hides the spare key")
    shelf.index.complete()
    traces = key_of(entry.text), HashEmbedder().embed([entry.text]).tobytes()

    def on_disk():
        return b"".join(path.read_bytes() for path in shelf.folder.root.glob("memory.vec.sqlite*"))

    assert all(trace in on_disk() for trace in traces) and b"walnut" not in on_disk()
    assert shelf.recall("walnut tree")
    shelf.writer.forget(entry.id, purge=True)
    assert not shelf.recall("walnut tree")
    shelf.index.close()
    assert not any(trace in on_disk() for trace in traces) and stored_stats(shelf.folder.index).chunks == 3


def test_a_purge_deletes_a_foreign_index_which_may_hold_text(shelf):
    foreign(shelf.folder.index)
    shelf.index.purge()
    assert not shelf.folder.index.exists()


def test_secrets_typed_by_hand_or_in_a_prompt_never_reach_the_embedder(shelf):
    secret = "ghp_" + "a1B2c3D4e5F6" * 3
    with (shelf.folder.root / "MEMORY.md").open("a", encoding="utf-8") as file:
        file.write(f"\n- The token is {secret}\n- {'word ' * 100}{secret} {'more ' * 100}\n")
    shelf.index.complete()
    shelf.recall(f"try {secret}")
    shelf.recall(f"{secret}\n{'line of output' * 20_000}\nerror: {secret}")
    assert len(shelf.embedder.texts) > 4 and not any(secret[4:16] in text for text in shelf.embedder.texts)


def test_a_long_entry_is_found_by_its_end_and_returned_once(shelf):
    (entry,) = shelf.add(
        " ".join([*(f"Step {n} of the firing is routine." for n in range(60)), "Vent the flue."])
    )
    assert shelf.recall("vent the flue") == [entry.text]
    assert shelf.recall("routine firing step", min_relevance=0).count(entry.text) == 1
    assert shelf.index.stats().chunks > 6


@given(st.text("ab 中。.\n", max_size=700), st.integers(128, 300))
def test_chunks_keep_every_character_within_the_limit(text, limit):
    pieces = chunks(text, limit)
    assert max(map(len, pieces)) <= limit and "".join("".join(pieces).split()) == "".join(text.split())
    assert chunks(text, 0) == [text]
