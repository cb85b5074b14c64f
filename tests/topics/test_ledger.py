"""The topic ledger's file, and what a user can do to topics."""

import json
import subprocess
import sys
import time

import pytest

from support import DATA
from support.harness import files_holding
from support.topical import SECRET, LedgerFile, decisions

LEGACY = DATA / "legacy"


@pytest.fixture
def ledger(terminal):
    return LedgerFile(terminal, terminal.project)


def rows(*ids):
    return [{"id": id_, "title": f"Work on {id_}"} for id_ in ids]


def listed(terminal):
    """Every topic by its id, as the command line prints it."""
    return {topic["id"]: topic for topic in terminal.json("topics", "list", "--all")}


def export_of(path, topics):
    path.write_text(
        json.dumps({"format": "pi-memory", "version": 1, "projects": {}, "entries": [], "topics": topics})
    )
    return path


@pytest.mark.parametrize("name", ["topic-memory.json", "topic-memory.readme-shape.json"])
@pytest.mark.parametrize("saved", [lambda b: b, lambda b: b"\xef\xbb\xbf" + b.replace(b"\n", b"\r\n")])
def test_the_originals_ledger_is_adopted_whole_and_left_untouched(terminal, ledger, name, saved):
    original, content = terminal.agent_dir / "topic-memory.json", saved((LEGACY / name).read_bytes())
    original.write_bytes(content)
    topics, theirs = listed(terminal), json.loads(content)["topics"]
    assert list(ledger.topics()) == [row["id"] for row in theirs]
    for row in theirs:
        topic = topics[row["id"]]
        assert decisions(topic) == [d if isinstance(d, str) else d["text"] for d in row["decisions"]]
        assert topic["status"] == row["status"].replace("completed", "done")
        assert (topic["title"], topic["outcome"]) == (row["title"], row["outcome"])
    terminal.json("topics", "clear", "--yes")
    assert not listed(terminal)
    assert original.read_bytes() == content


def test_an_old_path_maps_to_its_project(terminal, ledger):
    ledger.write(*rows("a"), {"id": "b", "title": "Elsewhere", "project": str(terminal.new_project())})
    assert [topic["id"] for topic in terminal.json("topics", "list")] == ["a"]
    assert len(listed(terminal)) == 2


def test_a_status_and_a_type_are_read_however_they_were_typed(terminal, ledger):
    ledger.write({"id": "a", "title": "A", "status": " Completed.", "type": "BUG"})
    topic = listed(terminal)["a"]
    assert (topic["status"], topic["type"]) == ("done", "bug")


def test_unknown_fields_survive_an_edit(terminal, ledger):
    row = {"id": "a", "title": "A", "colour": [1], "decisions": [{"at": 1, "text": "x", "by": "me"}]}
    ledger.write(row | {"source": {"firstSeen": "p", "via": "rpc"}}, theme="dark")
    terminal.json("topics", "rename", "a", "B")
    (new,) = ledger.topics().values()
    assert (new["title"], new["colour"], new["decisions"]) == ("B", [1], row["decisions"])
    assert (new["source"]["via"], ledger.read()["config"]["theme"]) == ("rpc", "dark")


@pytest.mark.parametrize(
    "content",
    [
        b'{"topics": [',
        b'{"version": 2, "topics": []}',
        b"[]",
        b'{"topics": 3}',
        b'{"topics": [{"id": "a"}]}',
        json.dumps({"topics": rows("a", "a")}).encode(),
        "{}".encode("utf-16"),
    ],
)
def test_a_corrupt_or_newer_ledger_is_reported_and_kept(chat, content):
    chat.ledger.path.write_bytes(content)
    try:
        assert "topic-memory.json" in str(chat.session().prompt("add a cache")["notices"])
        cleared = chat.sandbox.cli("topics", "clear", "--yes")
        assert cleared.returncode == 1 and "topic-memory.json" in cleared.stderr
        assert chat.ledger.path.read_bytes() == content
    finally:
        chat.ledger.write()


def test_the_ninth_decision_moves_the_first_to_history(terminal, ledger):
    ledger.write(*rows("a"))
    for number in range(9):
        topic = terminal.json("topics", "decide", "a", f"Decision {number}")
    assert decisions(topic) == [f"Decision {number}" for number in range(1, 9)]
    assert decisions(terminal.json("history")[-1]["before"])[0] == "Decision 0"
    terminal.json("undo")
    assert decisions(listed(terminal)["a"]) == [f"Decision {number}" for number in range(8)]


def test_deleting_clears_references_and_undo_restores_them(terminal, ledger):
    ledger.write(*rows("a", "b"), {"id": "c", "title": "C", "derivedFrom": "a"})
    terminal.json("topics", "link", "a", "b")
    before = listed(terminal)
    assert before["b"]["links"] == ["a"]
    terminal.json("topics", "delete", "a")
    after = listed(terminal)
    assert not after["b"]["links"] and not after["c"]["derivedFrom"]
    terminal.json("undo")
    assert listed(terminal) == before


def test_a_merge_keeps_decisions_and_takes_over_references(terminal, ledger):
    ledger.write(
        {"id": "a", "title": "A", "decisions": [{"at": 2, "text": "second"}], "links": ["c"], "tags": ["x"]},
        {"id": "b", "title": "B", "decisions": [{"at": 1, "text": "first"}], "status": "done"},
        {"id": "c", "title": "C", "derivedFrom": "a", "links": ["a"]},
    )
    merged = terminal.json("topics", "merge", "a", "b")
    assert decisions(merged) == ["first", "second"]
    assert (merged["tags"], merged["status"]) == (["x"], "in_progress")
    child = listed(terminal)["c"]
    assert (child["derivedFrom"], child["links"]) == ("b", ["b"])


def test_clearing_keeps_the_config(terminal, ledger):
    ledger.write(*rows("a", "b"))
    terminal.json("topics", "config", "threshold", "0.6")
    assert terminal.json("topics", "clear", "--yes") == {"deleted": 2}
    assert (ledger.topics(), ledger.read()["config"]["matchThreshold"]) == ({}, 0.6)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["tag", "a1", "w", "x", "y", "z"], "at most 3"),
        (["status", "a1", "paused"], "not a status"),
        (["decide", "a1", "x" * 201], "limit is 200"),
        (["decide", "a1", SECRET], "only a secret"),
        (["rename", "a", "New"], "fits 2 topics"),
        (["rename", "zz", "New"], "No topic has"),
        (["link", "a1", "a1"], "two different"),
        (["config", "threshold", "7"], "above 0"),
        (["config", "colour", "red"], "not a topic setting"),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(terminal, ledger, args, message):
    ledger.write(*rows("a1", "a2"))
    before = ledger.path.read_bytes()
    done = terminal.cli("topics", *args)
    assert done.returncode == 1 and message in done.stderr
    assert ledger.path.read_bytes() == before


def test_a_model_cannot_change_a_title_that_the_user_chose(terminal, ledger):
    ledger.write(*rows("a"))
    terminal.json("topics", "rename", "a", "Mine")
    done = terminal.cli("topics", "rename", "a", "Theirs", env={"PI_SESSION_ID": "s1"})
    assert "the user chose" in done.stderr and ledger.topics()["a"]["title"] == "Mine"


def test_an_import_skips_known_ids_and_names_bad_rows(terminal, ledger, tmp_path):
    ledger.write(*rows("a"))
    export = export_of(tmp_path / "export.json", [*rows("a"), {"id": "b", "title": f"Use {SECRET}"}, 7])
    report = terminal.json("import", export)
    assert (report["repeats"], len(report["refused"]), list(ledger.topics())) == (1, 1, ["a", "b"])
    assert not files_holding(terminal.home, SECRET)


IMPORT_EACH = """
import contextlib, runpy, sys
for path in sys.argv[1:]:
    sys.argv[1:] = ["import", path]
    with contextlib.suppress(SystemExit):
        runpy.run_module("pi_memory", run_name="__main__")
"""


@pytest.mark.slow
def test_processes_that_write_at_once_lose_nothing(terminal, ledger, tmp_path):
    def start_writer(name):
        exports = [export_of(tmp_path / f"{name}{n}.json", rows(f"{name}{n}")) for n in range(10)]
        return subprocess.Popen([sys.executable, "-c", IMPORT_EACH, *exports], env=terminal.env)

    writers = [start_writer(name) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(ledger.topics()) == 30


def test_the_tree_draws_the_lineage_and_survives_a_loop(terminal, ledger):
    parents = {"a": "", "b": "a", "c": "b", "d": "a", "x": "y", "y": "x"}
    ledger.write(*({"id": id_, "title": "T", "derivedFrom": parent} for id_, parent in parents.items()))
    drawn = [line.partition("  T")[0] for line in terminal.cli("topics", "tree").stdout.splitlines()]
    assert drawn == ["a", "├─ b", "│  └─ c", "└─ d", "x", "└─ y"]


def test_a_card_is_bounded_and_masked(chat):
    long, three_days_ago = "word " * 500, int(time.time() - 3.5 * 86_400) * 1000
    row = {"id": "a", "title": f"Rotate {SECRET}", "derivedFrom": "b", "links": list("bcde")}
    row |= {"decisions": [f"{n} {long}" for n in range(8)], "outcome": long, "progress": long}
    chat.ledger.write(row | {"lastUpdated": three_days_ago}, *rows(*"bcde"))
    message = chat.prompt("continue").card
    card = message[message.index("Topic: ") : message.index("\n</private_memory>")]
    assert len(card) <= 2000 and SECRET not in message
    parts = ("3 days ago", "- 7 word", "Where it stands", "Outcome", "Grew out of: Work on b", "and 1 more")
    assert [part for part in parts if part not in card] == []
