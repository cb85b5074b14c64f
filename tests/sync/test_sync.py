"""What arrives on the other machines, with real git and a bare remote."""

import json
import os
import re

import pytest

from pi_memory import PiMemoryError
from pi_memory._entries.model import Actor
from pi_memory._entries.store import Store
from pi_memory._workspace.folder import Folder

from support.harness import repo
from support.machines import LOGIN, git, settle


@pytest.mark.slow
def test_joining_keeps_what_both_sides_hold_and_then_nothing_more_is_committed(machine, remote):
    a, b = machine("a"), machine("b")
    a.add("from a")
    b.add("from b")
    b.add("tabs", section="Preferences")
    assert a.sync_state() is None
    a.join(remote)
    report = b("sync", "init", remote)
    assert (report["received"], report["sent"], report["conflicts"]) == (1, 2, 0)
    tip = git("-C", remote, "rev-parse", "HEAD")
    settle(a, b)
    assert a.texts() == ["from a", "from b", "tabs"]
    assert a.main.read_text().count("## Findings") == a.main.read_text().count("# Memory") == 1
    assert git("-C", remote, "rev-parse", "HEAD") == git("-C", a.root, "rev-parse", "HEAD") == tip
    assert git("-C", a.root, "status", "--porcelain") == ""


def test_state_lists_what_waits(two):
    a, _ = two
    assert a.sync_state()["waiting"] == [] and a.sync_state()["last_sync"]
    a.type("- typed")
    assert a.sync_state()["waiting"] == ["MEMORY.md"]


@pytest.mark.slow
def test_only_memory_travels(two, remote):
    a, b = two
    for name in (
        "memory.vec.sqlite",
        ".memory_shutdown_queue.jsonl",
        "logs/x.log",
        "local/review.jsonl",
        ".env",
    ):
        (a.root / name).write_text("# private")
    a.topic("t")
    a("topics", "config", "model", "mine/only")
    settle(a, b)
    names = git("-C", remote, "ls-tree", "-r", "--name-only", "HEAD").split()
    [project] = (path.name for path in a.root.glob("projects/*"))
    history = f"history/{a.history()[0].device}.jsonl"
    assert names == ["MEMORY.md", history, f"projects/{project}/project.json", "topic-memory.json"]
    b.topic("u")
    settle(b, a)
    assert [each("topics", "config")["model"] for each in two] == ["mine/only", "default"]
    assert list(a.topics()) == ["t", "u"]


@pytest.mark.slow
def test_one_repo_is_one_project_under_any_path_and_spelling(two, tmp_path):
    a, b = two
    urls = {a: "git@example.invalid:team/api.git", b: f"https://{LOGIN}@example.invalid/team/api"}
    for each, url in urls.items():
        each.cwd = repo(tmp_path / f"src-{each.root.name}")
        if each is a:
            a.add("from before the remote", scope="project")
        git("-C", each.cwd, "remote", "add", "origin", url)
        each.add(f"from {each.root.name}", scope="project")
    settle(a, b)
    for each in urls:
        here = [entry["text"] for entry in each("list") if entry["scope"] == "project"]
        assert sorted(here) == ["from a", "from b", "from before the remote"]
    assert not a.holds("hunter2")


@pytest.mark.slow
def test_a_forget_holds_unless_the_other_side_edited(two):
    a, b = two
    a.forget("we use npm")
    a.forget("设备清单放在 NAS")
    b.edit("we use npm", text="we use pnpm")
    settle(a, b)
    assert a.texts() == ["we use pnpm"]
    with pytest.raises(PiMemoryError, match="forgotten"):
        b.add("设备清单放在 NAS", agent=True)


@pytest.mark.slow
def test_two_edits_both_stay_live_and_are_recorded_once(two):
    a, b = two
    a.edit("we use npm", text="we use pnpm")
    b.rewrite("we use npm", "we use yarn")
    a.sync()
    assert b.sync().conflicts == 1
    settle(a, b)
    assert a.texts() == ["we use pnpm", "we use yarn", "设备清单放在 NAS"]
    [conflict] = a.history("conflict")
    assert (conflict.who, conflict.id) == ("sync", a.entry("we use yarn").id)
    assert (conflict.before["id"], conflict.after["text"]) == (a.entry("we use pnpm").id, "we use yarn")


@pytest.mark.slow
def test_a_models_words_never_inherit_the_user_mark(two):
    a, b = two
    a.edit("we use npm", text="we use pnpm", agent=True)
    b.rewrite("we use npm", "[user] we use npm")
    settle(a, b)
    assert (a.entry("we use npm").user, a.entry("we use pnpm").user) == (True, False)


@pytest.mark.slow
def test_an_edit_follows_an_entry_into_another_section_and_scope(two):
    a, b = two
    a.edit("we use npm", section="Conventions", scope="project")
    b.edit("we use npm", text="we use pnpm")
    settle(a, b)
    assert a.texts() == ["we use pnpm", "设备清单放在 NAS"]
    assert (a.entry("we use pnpm").section, a.entry("we use pnpm").scope) == ("Conventions", "project")


@pytest.mark.slow
def test_files_keep_their_bound_and_a_moved_entry_stays_one(two):
    a, b = two
    a.add(*(f"a{n}" for n in range(200)))
    b.add(*(f"b{n}" for n in range(200)), section="Todos")
    settle(a, b)
    assert len(set(a.texts())) == len(a.texts()) == 402
    assert {entry.section for entry in a.entries() if entry.text[0] == "b"} == {"Todos"}
    assert max(path.read_bytes().count(b"\n") for path in a.root.glob("*.md")) <= 150
    [pointer] = [line for line in a.main.read_text().splitlines() if "(overflow)" in line]
    assert all(path.name in pointer for path in a.root.glob("auto-*.md"))

    for text in [entry.text for entry in a.entries() if entry.file == "MEMORY.md"][-10:]:
        a.forget(text)
    overflowed = {entry.text for entry in a.entries() if entry.file != "MEMORY.md"}
    a("consolidate", "--force")
    moved = next(e.text for e in a.entries() if e.file == "MEMORY.md" and e.text in overflowed)
    b.edit(moved, text="edited")
    settle(a, b)
    assert len(a.texts()) == 392 and moved not in a.texts()
    assert a.entry("edited").file == "MEMORY.md"


@pytest.mark.slow
def test_prose_and_line_ends_survive_beside_typed_bullets(two):
    a, b = two
    a.type("A note from a.\n\n```\n- not an entry\n```\n* typed on a", "## Todos\n")
    b.type("  Indented words from b.\n\n• typed on b", "## Todos\n")
    b.rewrite("# Memory", "# My memory")
    b.main.write_bytes(b"\xef\xbb\xbf" + b.main.read_bytes().replace(b"\n", b"\r\n"))
    settle(a, b)
    assert a.texts() == ["typed on a", "typed on b", "we use npm", "设备清单放在 NAS"]
    text = a.main.read_bytes().decode()
    assert text.startswith("\ufeff# My memory\r\n") and text.count("\n") == text.count("\r\n")
    for line in (
        "A note from a.",
        "- not an entry",
        "* typed on a",
        "  Indented words from b.",
        "• typed on b",
    ):
        assert line in text.splitlines()


@pytest.mark.slow
def test_paragraphs_written_at_one_place_stay_apart(two):
    a, b = two
    a.type("\nFrom a.\n", "## Todos\n")
    b.type("\nFrom b,\non two lines.\n", "## Todos\n")
    settle(a, b)
    assert "\n\nFrom a.\n\nFrom b,\non two lines.\n" in a.main.read_text()


@pytest.mark.slow
def test_what_was_brought_back_after_a_forget_stays(two):
    a, b = two
    a.type("- typed")
    settle(a, b)
    forgotten = a.forget("we use npm")
    a.forget("typed")
    b.forget("typed")
    b.type("- typed")
    b("undo", b.forget("设备清单放在 NAS"))
    a.forget("设备清单放在 NAS")
    settle(a, b)
    assert a.texts() == ["typed", "设备清单放在 NAS"]
    a("undo", forgotten)
    settle(a, b)
    assert "we use npm" in b.texts()


@pytest.mark.slow
def test_a_forget_that_lost_to_an_edit_does_not_undo_a_later_one(two, remote, machine):
    a, b = two
    c = machine("c").join(remote)
    c.forget("we use npm")
    b.edit("we use npm", text="we use pnpm")
    settle(b, a)
    a.forget("we use pnpm")
    settle(c, a, b)
    assert c.texts() == ["设备清单放在 NAS"]


@pytest.mark.slow
def test_an_old_copy_of_the_folder_brings_back_nothing_when_it_joins(two, remote, machine, tmp_path):
    a, _ = two
    (tmp_path / "c").mkdir()
    (tmp_path / "c" / "MEMORY.md").write_bytes(a.main.read_bytes())
    a.forget("设备清单放在 NAS")
    a.edit("we use npm", text="we use pnpm")
    a.sync()
    assert machine("c").join(remote).texts() == ["we use pnpm"]


def legacy(machine, bullet):
    machine.root.mkdir()
    machine.main.write_text(f"# Memory\n\n## Findings\n- stays\n- {bullet}\n")
    return machine


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_a_typed_bullet_forgotten_in_one_of_two_copies_stays_forgotten(machine, remote, order):
    a, b = legacy(machine("a"), "old"), legacy(machine("b"), "old")
    a.forget("old")
    settle(*[each.join(remote) for each in (a, b)[::order]])
    assert a.texts() == ["stays"]


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("purged", [False, True])
def test_old_entries_that_only_share_a_line_number_are_strangers(machine, remote, order, purged):
    a, b = (legacy(machine(n), f"from {n} <!-- id:MEMORY.md:5 ts:1970-01-01T00:00:00.000 -->") for n in "ab")
    if purged:
        a.purge("from a")
    settle(*[each.join(remote) for each in (a, b)[::order]])
    assert a.texts() == ["from a", "from b", "stays"][purged:]
    assert not a.history("conflict")
    a.purge("from b")
    settle(a, b)
    assert not b.holds("from b")


def merge_away(machine, text, into):
    """What a consolidation does, whose choice of the copy to keep a test cannot steer."""
    with Store(Folder(machine.root)).step(Actor("user"), "test") as step:
        step.remove(machine.entry(text), merged_into=machine.entry(into).id)


@pytest.mark.slow
@pytest.mark.parametrize("old_why", [None, "merged: see", "a repeat of"])
def test_two_consolidations_that_keep_different_copies_lose_no_fact(two, old_why):
    a, b = two
    a.add("npm is used", "the NAS has the list")
    settle(a, b)
    merge_away(a, "we use npm", into="npm is used")
    merge_away(b, "npm is used", into="we use npm")
    merge_away(a, "设备清单放在 NAS", into="the NAS has the list")
    b.forget("the NAS has the list")
    for path in (*a.root.glob("history/*"), *b.root.glob("history/*")) if old_why else ():
        as_released = re.sub(r',"merged_into":"\w+"', "", path.read_text())
        path.write_text(as_released.replace("merged: see", old_why))
    settle(a, b)
    assert a.texts() == ["npm is used", "we use npm"]


@pytest.mark.slow
def test_a_typed_bullet_returns_to_its_place_when_a_synced_forget_is_undone(two):
    a, b = two
    a.type("Before a release:\n* [ ] bump\n* [ ] tag", "## Todos\n")
    settle(a, b)
    forgotten = b.forget("bump")
    a.add("meanwhile")
    settle(b, a)
    b("undo", forgotten)
    settle(b, a)
    assert "Before a release:\n* [ ] bump\n* [ ] tag\n" in a.main.read_text()


@pytest.mark.slow
def test_a_purge_of_several_lines_reaches_a_topic_that_quotes_them_on_one(two):
    a, b = two
    a.add("the merger\ncloses in March")
    settle(a, b)
    b.topic("t", decisions=[{"at": 1, "text": "the merger closes in March"}])
    a.purge("the merger\ncloses in March")
    settle(a, b)
    assert not a.holds("merger") and not b.holds("merger")


@pytest.mark.slow
@pytest.mark.parametrize("purger_first", [True, False])
def test_a_purge_reaches_edits_copies_topics_and_history(two, purger_first):
    a, b = two
    b.edit("we use npm", text="we use npm at home")
    b.add("We use NPM.", scope="project")
    b.topic("t", decisions=[{"at": 1, "text": "because we use npm at home"}])
    a.purge("we use npm")
    (log := b.root / "logs" / "old.log").write_text("we use npm\nwe use npm at home\nWe use NPM.\n")
    for each in (a, b, a) if purger_first else (b, a, b):
        each.sync()
    assert a.files() == b.files() and b.texts() == ["设备清单放在 NAS"]
    assert b.topics()["t"]["decisions"][0]["text"] == "because [PURGED]"
    assert not any(each.holds(text) for each in two for text in ("use npm", "use NPM", "at home"))
    assert log.read_text() == "[PURGED]\n" * 3


@pytest.mark.slow
def test_a_purge_takes_a_twin_that_its_author_had_not_seen(two, remote, machine):
    a, b = two
    c = machine("c").join(remote)
    a.edit("we use npm", text="we use pnpm")
    b.edit("we use npm", text="we use yarn")
    settle(a, b)
    c.purge("we use npm")
    settle(c, a, b)
    assert not any(each.holds("we use") for each in (a, b, c))


@pytest.mark.slow
def test_purging_a_twin_erases_its_words_and_keeps_the_other_version(two):
    a, b = two
    a.edit("we use npm", text="we use pnpm")
    b.edit("we use npm", text="we use yarn")
    settle(a, b)
    a.purge("we use yarn")
    settle(a, b)
    assert "we use pnpm" in b.texts() and not a.holds("yarn") and not b.holds("yarn")


@pytest.mark.slow
def test_topics_merge_by_field_and_their_lists_unite(two):
    a, b = two
    first = {"at": 1, "text": "first"}
    for id_ in ("t", "x", "y", "gone"):
        a.topic(id_, decisions=[first])
    settle(a, b)
    a.topic("t", decisions=[first, {"at": 3, "text": "a"}], links=["x"], status="done", lastUpdated=3)
    a.topic("t", title="Mine", userTitle=True)
    b.topic("t", decisions=[first, {"at": 2, "text": "b"}], links=["y"], new=1, lastUpdated=4)
    b.topic("t", title="A model's")
    a("topics", "delete", "gone")
    settle(a, b)
    topic = a.topics()["t"]
    assert a.topics() == b.topics() and "gone" not in b.topics()
    assert [decision["text"] for decision in topic["decisions"]] == ["first", "b", "a"]
    assert set(topic["links"]) == {"x", "y"}
    assert (topic["status"], topic["title"], topic["new"]) == ("done", "Mine", 1)


@pytest.mark.slow
def test_old_topics_that_only_share_an_id_both_stay(two):
    for created, each in enumerate(two, 1):
        row = {"id": "fix-login", "title": "Fix login", "created": created, "outcome": f"outcome {created}"}
        each.ledger.write_text(json.dumps({"version": 1, "topics": [row]}))
    settle(*two)
    assert sorted(topic["outcome"] for topic in two[0].topics().values()) == ["outcome 1", "outcome 2"]


@pytest.mark.slow
def test_two_copies_of_an_old_ledger_keep_what_either_filled_in(two):
    for each, fields in zip(two, ({"outcome": "shipped"}, {"lastUpdated": 9, "tags": ["x"]}), strict=True):
        row = {"id": "fix-login", "title": "Fix login", "created": 1, **fields}
        each.ledger.write_text(json.dumps({"version": "1", "topics": [row]}))
    settle(*two)
    [topic] = two[0].topics().values()
    assert (topic["outcome"], topic["tags"]) == ("shipped", ["x"])


@pytest.mark.slow
def test_a_topic_remembers_what_each_machine_merged_into_it(two):
    a, b = two
    for id_ in "txy":
        a.topic(id_)
    settle(a, b)
    for each, source in zip(two, "xy", strict=True):
        each("topics", "merge", source, "t")
    settle(a, b)
    assert [sorted(topic["mergedFrom"]) for topic in a.topics().values()] == [["x", "y"]]


@pytest.mark.slow
def test_a_symlinked_file_syncs_its_content_and_stays_a_link(two, tmp_path):
    a, b = two
    os.replace(a.main, tmp_path / "notes.md")
    a.main.symlink_to(tmp_path / "notes.md")
    a.add("from a")
    b.add("from b")
    settle(a, b)
    assert a.main.is_symlink() and not b.main.is_symlink()
    assert {"from a", "from b"} < set(b.texts())
