"""The topic ledger's file, and what a user can do to topics."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pi_memory._errors import PiMemoryError
from pi_memory._topics import actions, browse, card

from support import DATA
from support.topical import AGENT, USER, Desk, decisions

LEGACY = DATA / "legacy"
SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture
def desk(home):
    with Desk(home) as desk:
        yield desk


def rows(*ids):
    return [{"id": id_, "title": f"Work on {id_}"} for id_ in ids]


@pytest.mark.parametrize("name", ["topic-memory.json", "topic-memory.readme-shape.json"])
@pytest.mark.parametrize("saved", [lambda b: b, lambda b: b"\xef\xbb\xbf" + b.replace(b"\n", b"\r\n")])
def test_the_originals_ledger_is_adopted_whole_and_left_untouched(desk, name, saved):
    original, content = desk.pi_dir / "topic-memory.json", saved((LEGACY / name).read_bytes())
    desk.pi_dir.mkdir()
    original.write_bytes(content)
    topics, theirs = desk.saved(), json.loads(content)["topics"]
    assert list(topics) == [row["id"] for row in theirs]
    for row in theirs:
        topic = topics[row["id"]]
        assert decisions(topic) == [d if isinstance(d, str) else d["text"] for d in row["decisions"]]
        assert topic.status == row["status"].replace("completed", "done")
        assert (topic.title, topic.outcome) == (row["title"], row["outcome"])
    actions.clear(desk.ledger, USER)
    with Desk(desk.home) as again:
        assert not again.saved()
    assert original.read_bytes() == content


def test_an_old_path_maps_to_its_project(desk):
    desk.write(*rows("a"), {"id": "b", "title": "Elsewhere", "project": str(desk.project("blog").root)})
    assert [topic.id for topic in browse.listed(desk.saved(), desk.project())] == ["a"]
    assert len(browse.listed(desk.saved(), desk.project(), everywhere=True)) == 2


def test_a_status_and_a_type_are_read_however_they_were_typed(desk):
    desk.write({"id": "a", "title": "A", "status": " Completed.", "type": "BUG"})
    assert (desk.saved()["a"].status, desk.saved()["a"].type) == ("done", "bug")


def test_unknown_fields_survive_an_edit(desk):
    row = {"id": "a", "title": "A", "colour": [1], "decisions": [{"at": 1, "text": "x", "by": "me"}]}
    desk.write(row | {"source": {"firstSeen": "p", "via": "rpc"}}, theme="dark")
    actions.rename(desk.ledger, USER, "a", "B")
    document = json.loads(desk.folder.ledger.read_bytes())
    (new,) = document["topics"]
    assert (new["title"], new["colour"], new["decisions"]) == ("B", [1], row["decisions"])
    assert (new["source"]["via"], document["config"]["theme"]) == ("rpc", "dark")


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
def test_a_corrupt_or_newer_ledger_is_reported_and_kept(desk, content):
    desk.folder.create()
    desk.folder.ledger.write_bytes(content)
    for attempt in (lambda: desk.choose("add a cache"), lambda: actions.clear(desk.ledger, USER)):
        with pytest.raises(PiMemoryError, match=r"topic-memory\.json"):
            attempt()
    assert desk.folder.ledger.read_bytes() == content


def test_the_ledger_is_parsed_again_only_when_it_changes(desk):
    desk.write(*rows("a"))
    assert desk.ledger.topics() is desk.ledger.topics()
    desk.write(*rows("b"))
    assert list(desk.ledger.topics()) == ["b"]


def test_the_ninth_decision_moves_the_first_to_history(desk):
    desk.write(*rows("a"))
    for number in range(9):
        topic = actions.add_decision(desk.ledger, USER, "a", f"Decision {number}")
    assert decisions(topic) == [f"Decision {number}" for number in range(1, 9)]
    last = desk.history.changes()[-1]
    assert last.before["decisions"][0]["text"] == "Decision 0"
    actions.revert(desk.ledger, [last], USER, last.step)
    assert decisions(desk.saved()["a"]) == [f"Decision {number}" for number in range(8)]


def test_deleting_clears_references_and_undo_restores_them(desk):
    desk.write(*rows("a", "b"), {"id": "c", "title": "C", "derivedFrom": "a"})
    actions.link(desk.ledger, USER, "a", "b")
    before = dict(desk.saved())
    assert before["b"].links == ("a",)
    actions.delete(desk.ledger, USER, "a")
    assert (desk.saved()["b"].links, desk.saved()["c"].derived_from) == ((), "")
    step = desk.history.changes()[-1].step
    actions.revert(desk.ledger, [c for c in desk.history.changes() if c.step == step], USER, step)
    assert desk.saved() == before


def test_a_merge_keeps_decisions_and_takes_over_references(desk):
    desk.write(
        {"id": "a", "title": "A", "decisions": [{"at": 2, "text": "second"}], "links": ["c"], "tags": ["x"]},
        {"id": "b", "title": "B", "decisions": [{"at": 1, "text": "first"}], "status": "done"},
        {"id": "c", "title": "C", "derivedFrom": "a", "links": ["a"]},
    )
    merged = actions.merge(desk.ledger, USER, "a", "b")
    assert (decisions(merged), merged.tags, merged.status) == (["first", "second"], ("x",), "in_progress")
    assert (desk.saved()["c"].derived_from, desk.saved()["c"].links) == ("b", ("b",))


def test_clearing_keeps_the_config(desk):
    desk.write(*rows("a", "b"))
    actions.configure(desk.ledger, USER, "threshold", "0.6")
    assert actions.clear(desk.ledger, USER) == 2
    assert (desk.saved(), desk.ledger.config().match_threshold) == ({}, 0.6)


@pytest.mark.parametrize(
    ("action", "arguments", "message"),
    [
        (actions.set_tags, ("a1", ["w", "x", "y", "z"]), "at most 3"),
        (actions.set_status, ("a1", "paused"), "not a status"),
        (actions.add_decision, ("a1", "x" * 201), "limit is 200"),
        (actions.add_decision, ("a1", SECRET), "only a secret"),
        (actions.rename, ("a", "New"), "fits 2 topics"),
        (actions.rename, ("zz", "New"), "No topic has"),
        (actions.link, ("a1", "a1"), "two different"),
        (actions.configure, ("threshold", "7"), "above 0"),
        (actions.configure, ("colour", "red"), "not a topic setting"),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(desk, action, arguments, message):
    desk.write(*rows("a1", "a2"))
    before = desk.folder.ledger.read_bytes()
    with pytest.raises(PiMemoryError, match=message):
        action(desk.ledger, USER, *arguments)
    assert desk.folder.ledger.read_bytes() == before


def test_a_model_cannot_change_a_title_that_the_user_chose(desk):
    desk.write(*rows("a"))
    actions.rename(desk.ledger, USER, "a", "Mine")
    with pytest.raises(PiMemoryError, match="the user chose"):
        actions.rename(desk.ledger, AGENT, "a", "Theirs")


def test_an_import_skips_known_ids_and_names_bad_rows(desk):
    desk.write(*rows("a"))
    report = actions.import_topics(desk.ledger, USER, [*rows("a"), {"id": "b", "title": f"Use {SECRET}"}, 7])
    assert (report.skipped, len(report.refused), list(desk.saved())) == (1, 1, ["a", "b"])
    assert SECRET not in desk.everything_written()


def test_processes_that_write_at_once_lose_nothing(desk):
    script = """
import sys
from pi_memory._entries.history import History
from pi_memory._entries.model import Actor
from pi_memory._topics import actions, ledger
folder = ledger.Folder("memory")
ours = ledger.Ledger(folder, History(folder), ledger.Projects(folder), folder.root / "none")
for number in range(10):
    actions.import_topics(ours, Actor("user"), [{"id": f"{sys.argv[1]}{number}", "title": "Work"}])
"""
    writers = [subprocess.Popen([sys.executable, "-c", script, name], cwd=desk.home) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(desk.saved()) == 30


def test_a_thread_that_reads_meanwhile_costs_no_write(desk):
    done = threading.Event()

    def read():
        while not done.is_set():
            desk.ledger.topics()

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            for number in range(15):
                actions.import_topics(desk.ledger, USER, rows(f"t{number}"))
        finally:
            done.set()
        reader.result()
    assert len(json.loads(desk.folder.ledger.read_bytes())["topics"]) == 15


def test_the_tree_draws_the_lineage_and_survives_a_loop(desk):
    parents = {"a": "", "b": "a", "c": "b", "d": "a", "x": "y", "y": "x"}
    desk.write(*({"id": id_, "title": "T", "derivedFrom": parent} for id_, parent in parents.items()))
    drawn = [line.partition("  T")[0] for line in browse.tree(desk.saved().values())]
    assert drawn == ["a", "├─ b", "│  └─ c", "└─ d", "x", "└─ y"]


def test_a_card_is_bounded_and_masked_and_its_mark_ignores_age(desk):
    long = "word " * 500
    row = {
        "id": "a",
        "title": f"Rotate {SECRET}",
        "derivedFrom": "b",
        "links": list("bcde"),
        "lastUpdated": 1,
    }
    row |= {"decisions": [f"{n} {long}" for n in range(8)], "outcome": long, "progress": long}
    desk.write(row, *rows(*"bcde"))
    now, later = (card.render(desk.saved()["a"], desk.saved(), at) for at in (1, 3 * 86_400_000 + 1))
    assert len(now.text) <= card.MAX_CHARS and SECRET not in now.text and now.mark == later.mark
    parts = ("3 days ago", "- 7 word", "Where it stands", "Outcome", "Grew out of: Work on b", "and 1 more")
    assert all(part in later.text for part in parts)
