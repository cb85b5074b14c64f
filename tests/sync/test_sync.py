"""What arrives on the other machines, with real git and a bare remote."""

import json
import os
import subprocess

import pytest
from msgspec.structs import replace

from pi_memory import _sync
from pi_memory._entries.history import PURGED, without
from pi_memory._entries.model import Actor, Entry, new_id, now
from pi_memory._entries.store import Store
from pi_memory._topics import edits
from pi_memory._topics.ledger import Ledger
from pi_memory._topics.model import Config, Decision, Topic
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.project import Projects, scopes_of

USER = Actor("user")
LOGIN = "me:" + "hunter2"


def git(*arguments, cwd=None):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    done = subprocess.run(["git", *identity, *map(str, arguments)], cwd=cwd, capture_output=True, check=True)
    return done.stdout.decode().strip()


def bare(path, branch="main"):
    git("init", "--quiet", "--bare", "--template=", "-b", branch, path)
    return path


class Machine:
    def __init__(self, root):
        self.root, self.main, self.folder = root, root / "MEMORY.md", Folder(root)
        self.store, self.projects = Store(self.folder), Projects(self.folder)
        self.ledger = Ledger(self.folder, self.store.history, self.projects, root / "no-pi")

    def join(self, remote):
        _sync.join(self.store, str(remote))
        return self

    def sync(self, **options):
        return _sync.sync(self.store, **options)

    def entries(self):
        return self.store.entries(self.store.scopes())

    def texts(self):
        return sorted(entry.text for entry in self.entries())

    def entry(self, text):
        return next(entry for entry in self.entries() if entry.text == text)

    def add(self, *texts, section="Findings", scope=""):
        with self.store.step(USER, "test") as step:
            for text in texts:
                step.add(Entry(id=new_id(), section=section, text=text, timestamp=now(), project_id=scope))

    def edit(self, old, **fields):
        with self.store.step(USER, "test") as step:
            step.replace(self.entry(old), replace(self.entry(old), **fields))

    def forget(self, text, op="forget", why="test"):
        with self.store.step(USER, why) as step:
            step.remove(self.entry(text), op=op)
        return step.written[0]

    def undo(self, change):
        with self.store.step(USER, "undo", undoes=change.step) as step:
            step.revert(change.id, None, change.before)

    def purge(self, text):
        self.store.history.blank([self.forget(text, "purge").id], [text])
        with self.ledger.erasing() as draft:
            for id_, topic in draft.topics.items():
                draft.topics[id_] = edits.rewritten(topic, lambda value: without(value, [text]))

    def rewrite(self, old, new):
        content = self.main.read_bytes()
        assert old.encode() in content
        self.main.write_bytes(content.replace(old.encode(), new.encode(), 1))

    def type(self, line, heading="## Findings\n"):
        self.rewrite(heading, f"{heading}{line}\n")

    def topic(self, id_, **fields):
        with self.ledger.editing(USER, "test") as draft:
            draft.topics[id_] = replace(draft.topics.get(id_) or Topic(id=id_, title=id_), **fields)
            edits.mend(draft.topics)

    def files(self):
        patterns = ("*.md", "projects/*/*", "history/*")
        return {
            str(p.relative_to(self.root)): p.read_bytes() for glob in patterns for p in self.root.glob(glob)
        }

    def holds(self, text):
        return any(text.encode() in path.read_bytes() for path in self.root.rglob("*") if path.is_file())


def settle(*machines):
    for machine in (*machines, *machines[:-1]):
        machine.sync()
    assert all(machine.files() == machines[0].files() for machine in machines)


def pair(folder):
    """Two machines that share two entries, and their remote."""
    remote, a = bare(folder / "remote.git"), Machine(folder / "a")
    a.add("we use npm", "设备清单放在 NAS")
    return a.join(remote), Machine(folder / "b").join(remote), remote


@pytest.fixture
def two(tmp_path):
    return pair(tmp_path)[:2]


def test_joining_keeps_what_both_sides_hold_and_then_nothing_more_is_committed(tmp_path):
    remote, a, b = bare(tmp_path / "remote.git"), Machine(tmp_path / "a"), Machine(tmp_path / "b")
    a.add("from a")
    b.add("from b")
    b.add("tabs", section="Preferences")
    assert _sync.state(a.folder) is None and not _sync.is_set_up(a.folder)
    a.join(remote)
    report = _sync.join(b.store, str(remote))
    assert (report.received, report.sent, report.conflicts) == (1, 2, 0)
    tip = git("-C", remote, "rev-parse", "HEAD")
    settle(a, b)
    assert a.texts() == ["from a", "from b", "tabs"]
    assert a.main.read_text().count("## Findings") == a.main.read_text().count("# Memory") == 1
    assert git("-C", remote, "rev-parse", "HEAD") == git("-C", a.root, "rev-parse", "HEAD") == tip
    assert git("-C", a.root, "status", "--porcelain") == ""


def test_state_lists_what_waits(two):
    a, _ = two
    assert _sync.state(a.folder).waiting == () and _sync.state(a.folder).last_sync
    a.type("- typed")
    assert _sync.state(a.folder).waiting == ("MEMORY.md",)


def test_only_memory_travels(tmp_path):
    a, b, remote = pair(tmp_path)
    for name in (
        "memory.vec.sqlite",
        ".memory_shutdown_queue.jsonl",
        "logs/x.log",
        "local/review.jsonl",
        ".env",
    ):
        (a.root / name).write_text("private")
    a.topic("t")
    with a.ledger.editing(USER, "test") as draft:
        draft.config = Config(model="mine/only")
    settle(a, b)
    names = git("-C", remote, "ls-tree", "-r", "--name-only", "HEAD").split()
    assert names == ["MEMORY.md", f"history/{a.folder.device}.jsonl", "topic-memory.json"]
    b.topic("u")
    settle(b, a)
    assert (a.ledger.config().model, b.ledger.config().model) == ("mine/only", None)
    assert list(a.ledger.topics()) == ["t", "u"]


def test_one_repo_is_one_project_under_any_path_and_spelling(tmp_path):
    a, b, _ = pair(tmp_path)
    urls = {a: "git@example.invalid:team/api.git", b: f"https://{LOGIN}@example.invalid/team/api"}
    for machine, url in urls.items():
        git("init", "--quiet", checkout := tmp_path / f"src-{machine.root.name}")
        if machine is a:
            machine.projects.register(machine.projects.find(checkout))  # a folder from before the remote
        git("-C", checkout, "remote", "add", "origin", url)
        machine.projects.register(project := machine.projects.find(checkout))
        machine.add(f"from {machine.root.name}", scope=project.id)
    settle(a, b)
    for machine in urls:
        scopes = scopes_of(machine.projects.find(tmp_path / f"src-{machine.root.name}"))
        assert sorted(entry.text for entry in machine.store.entries(scopes[1:])) == ["from a", "from b"]
    assert not a.holds("hunter2")


def test_a_forget_holds_unless_the_other_side_edited(two):
    a, b = two
    a.forget("we use npm")
    a.forget("设备清单放在 NAS")
    b.edit("we use npm", text="we use pnpm")
    settle(a, b)
    assert a.texts() == ["we use pnpm"]
    assert b.store.history.forgettings("设备清单放在 NAS", [""])


def test_two_edits_both_stay_live_and_are_recorded_once(two):
    a, b = two
    a.edit("we use npm", text="we use pnpm")
    b.rewrite("we use npm", "we use yarn")
    a.sync()
    assert b.sync().conflicts == 1
    settle(a, b)
    assert a.texts() == ["we use pnpm", "we use yarn", "设备清单放在 NAS"]
    [conflict] = [change for change in a.store.history.changes() if change.op == "conflict"]
    assert (conflict.who, conflict.id) == ("sync", a.entry("we use yarn").id)
    assert (conflict.before["id"], conflict.after["text"]) == (a.entry("we use pnpm").id, "we use yarn")


def test_a_models_words_never_inherit_the_user_mark(two):
    a, b = two
    a.edit("we use npm", text="we use pnpm")
    b.rewrite("we use npm", "[user] we use npm")
    settle(a, b)
    assert (a.entry("we use npm").user, a.entry("we use pnpm").user) == (True, False)


def test_an_edit_follows_an_entry_into_another_section_and_scope(two):
    a, b = two
    a.edit("we use npm", section="Conventions", project_id="api-1")
    b.edit("we use npm", text="we use pnpm")
    settle(a, b)
    assert a.texts() == ["we use pnpm", "设备清单放在 NAS"]
    assert (a.entry("we use pnpm").section, a.entry("we use pnpm").project_id) == ("Conventions", "api-1")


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

    for n in range(10):
        a.forget(f"a{n}")
    with a.store.step(USER, "refill") as step:
        step.refile(a.entry("a199"))
    b.edit("a199", text="edited")
    settle(a, b)
    assert len(a.texts()) == 392 and "a199" not in a.texts()
    assert a.entry("edited").file == "MEMORY.md"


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


def test_paragraphs_written_at_one_place_stay_apart(two):
    a, b = two
    a.type("\nFrom a.\n", "## Todos\n")
    b.type("\nFrom b,\non two lines.\n", "## Todos\n")
    settle(a, b)
    assert "\n\nFrom a.\n\nFrom b,\non two lines.\n" in a.main.read_text()


def test_what_was_brought_back_after_a_forget_stays(two):
    a, b = two
    a.type("- typed")
    settle(a, b)
    forgotten = a.forget("we use npm")
    a.forget("typed")
    b.forget("typed")
    b.type("- typed")
    b.undo(b.forget("设备清单放在 NAS"))
    a.forget("设备清单放在 NAS")
    settle(a, b)
    assert a.texts() == ["typed", "设备清单放在 NAS"]
    a.undo(forgotten)
    settle(a, b)
    assert "we use npm" in b.texts()


def test_a_forget_that_lost_to_an_edit_does_not_undo_a_later_one(tmp_path):
    a, b, remote = pair(tmp_path)
    c = Machine(tmp_path / "c").join(remote)
    c.forget("we use npm")
    b.edit("we use npm", text="we use pnpm")
    settle(b, a)
    a.forget("we use pnpm")
    settle(c, a, b)
    assert c.texts() == ["设备清单放在 NAS"]


def test_an_old_copy_of_the_folder_brings_back_nothing_when_it_joins(tmp_path):
    a, _, remote = pair(tmp_path)
    (tmp_path / "c").mkdir()
    (tmp_path / "c" / "MEMORY.md").write_bytes(a.main.read_bytes())
    a.forget("设备清单放在 NAS")
    a.edit("we use npm", text="we use pnpm")
    a.sync()
    assert Machine(tmp_path / "c").join(remote).texts() == ["we use pnpm"]


def legacy(root, bullet):
    root.mkdir()
    (root / "MEMORY.md").write_text(f"# Memory\n\n## Findings\n- stays\n- {bullet}\n")
    return Machine(root)


@pytest.mark.parametrize("order", [1, -1])
def test_a_typed_bullet_forgotten_in_one_of_two_copies_stays_forgotten(tmp_path, order):
    remote, a, b = bare(tmp_path / "remote.git"), legacy(tmp_path / "a", "old"), legacy(tmp_path / "b", "old")
    a.forget("old")
    settle(*[machine.join(remote) for machine in (a, b)[::order]])
    assert a.texts() == ["stays"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("purged", [False, True])
def test_old_entries_that_only_share_a_line_number_are_strangers(tmp_path, order, purged):
    remote = bare(tmp_path / "remote.git")
    a, b = (
        legacy(tmp_path / n, f"from {n} <!-- id:MEMORY.md:5 ts:1970-01-01T00:00:00.000 -->") for n in "ab"
    )
    if purged:
        a.purge("from a")
    settle(*[machine.join(remote) for machine in (a, b)[::order]])
    assert a.texts() == ["from a", "from b", "stays"][purged:]
    assert not a.store.history.changes('"op":"conflict"')
    a.purge("from b")
    settle(a, b)
    assert not b.holds("from b")


@pytest.mark.parametrize("why", ["merged: see {}", "a repeat of {}"])
def test_two_consolidations_that_keep_different_copies_lose_no_fact(two, why):
    a, b = two
    a.add("npm is used", "the NAS has the list")
    settle(a, b)
    a.forget("we use npm", "remove", why.format(a.entry("npm is used").id))
    b.forget("npm is used", "remove", why.format(b.entry("we use npm").id))
    a.forget("设备清单放在 NAS", "remove", why.format(a.entry("the NAS has the list").id))
    b.forget("the NAS has the list")
    settle(a, b)
    assert a.texts() == ["npm is used", "we use npm"]


def test_a_typed_bullet_returns_to_its_place_when_a_synced_forget_is_undone(two):
    a, b = two
    a.type("Before a release:\n* [ ] bump\n* [ ] tag", "## Todos\n")
    settle(a, b)
    forgotten = b.forget("bump")
    a.add("meanwhile")
    settle(b, a)
    b.undo(forgotten)
    settle(b, a)
    assert "Before a release:\n* [ ] bump\n* [ ] tag\n" in a.main.read_text()


def test_a_purge_of_several_lines_reaches_a_topic_that_quotes_them_on_one(two):
    a, b = two
    a.add("the merger\ncloses in March")
    settle(a, b)
    b.topic("t", decisions=(Decision(at=1, text="the merger closes in March"),))
    a.purge("the merger\ncloses in March")
    settle(a, b)
    assert not a.holds("merger") and not b.holds("merger")


@pytest.mark.parametrize("purger_first", [True, False])
def test_a_purge_reaches_edits_copies_topics_and_history(two, purger_first):
    a, b = two
    b.edit("we use npm", text="we use npm at home")
    b.add("We use NPM.", scope="api-1")
    b.topic("t", decisions=(Decision(at=1, text="because we use npm at home"),))
    a.purge("we use npm")
    told = []
    for machine in (a, b, a) if purger_first else (b, a, b):
        machine.sync(on_purge=lambda ids, texts, machine=machine: machine is b and told.extend(texts))
    assert a.files() == b.files() and b.texts() == ["设备清单放在 NAS"]
    assert b.ledger.topics()["t"].decisions[0].text == f"because {PURGED}"
    assert not any(machine.holds(text) for machine in two for text in ("use npm", "use NPM", "at home"))
    assert {"we use npm", "we use npm at home", "We use NPM."} <= set(told)


def test_a_purge_takes_a_twin_that_its_author_had_not_seen(tmp_path):
    a, b, remote = pair(tmp_path)
    c = Machine(tmp_path / "c").join(remote)
    a.edit("we use npm", text="we use pnpm")
    b.edit("we use npm", text="we use yarn")
    settle(a, b)
    c.purge("we use npm")
    settle(c, a, b)
    assert not any(machine.holds("we use") for machine in (a, b, c))


def test_purging_a_twin_erases_its_words_and_keeps_the_other_version(two):
    a, b = two
    a.edit("we use npm", text="we use pnpm")
    b.edit("we use npm", text="we use yarn")
    settle(a, b)
    a.purge("we use yarn")
    settle(a, b)
    assert "we use pnpm" in b.texts() and not a.holds("yarn") and not b.holds("yarn")


def test_topics_merge_by_field_and_their_lists_unite(two):
    a, b = two
    for id_ in ("t", "x", "y", "gone"):
        a.topic(id_, decisions=(Decision(at=1, text="first"),))
    settle(a, b)
    first = a.ledger.topics()["t"].decisions
    a.topic("t", decisions=(*first, Decision(at=3, text="a")), links=("x",), status="done", last_updated=3)
    a.topic("t", title="Mine", user_title=True)
    b.topic("t", decisions=(*first, Decision(at=2, text="b")), links=("y",), extra={"new": 1}, last_updated=4)
    b.topic("t", title="A model's")
    with a.ledger.editing(USER, "test") as draft:
        edits.remove(draft.topics, "gone")
    settle(a, b)
    topic = a.ledger.topics()["t"]
    assert a.ledger.topics() == b.ledger.topics() and "gone" not in b.ledger.topics()
    assert [decision.text for decision in topic.decisions] == ["first", "b", "a"]
    assert (set(topic.links), topic.status, topic.title, topic.extra) == (
        {"x", "y"},
        "done",
        "Mine",
        {"new": 1},
    )


def test_old_topics_that_only_share_an_id_both_stay(two):
    for created, machine in enumerate(two, 1):
        row = {"id": "fix-login", "title": "Fix login", "created": created, "outcome": f"outcome {created}"}
        machine.folder.ledger.write_text(json.dumps({"version": 1, "topics": [row]}))
    settle(*two)
    assert sorted(topic.outcome for topic in two[0].ledger.topics().values()) == ["outcome 1", "outcome 2"]


def test_two_copies_of_an_old_ledger_keep_what_either_filled_in(two):
    for machine, fields in zip(two, ({"outcome": "shipped"}, {"lastUpdated": 9, "tags": ["x"]}), strict=True):
        row = {"id": "fix-login", "title": "Fix login", "created": 1, **fields}
        machine.folder.ledger.write_text(json.dumps({"version": "1", "topics": [row]}))
    settle(*two)
    [topic] = two[0].ledger.topics().values()
    assert (topic.outcome, topic.tags) == ("shipped", ("x",))


def test_a_topic_remembers_what_each_machine_merged_into_it(two):
    a, b = two
    for id_ in "txy":
        a.topic(id_)
    settle(a, b)
    for machine, source in zip(two, "xy", strict=True):
        with machine.ledger.editing(USER, "test") as draft:
            edits.merge(draft.topics, source, "t")
    settle(a, b)
    assert [sorted(topic.merged_from) for topic in a.ledger.topics().values()] == [["x", "y"]]


def test_a_symlinked_file_syncs_its_content_and_stays_a_link(two, tmp_path):
    a, b = two
    os.replace(a.main, tmp_path / "notes.md")
    a.main.symlink_to(tmp_path / "notes.md")
    a.add("from a")
    b.add("from b")
    settle(a, b)
    assert a.main.is_symlink() and not b.main.is_symlink()
    assert {"from a", "from b"} < set(b.texts())
