"""A project's memory follows it to a new path, remote or machine, or is offered until the user decides."""

import json
import re
import shutil

import pytest

from pi_memory import PiMemoryError

from support.harness import git, repo
from support.learning import LearningFolder, export

OLD, NEW = "git@example.invalid:team/api", "git@example.invalid:platform/service"
FACTS = ["learned", "saved"]


@pytest.fixture
def here(machine):
    return machine("here")


def fill(machine, cwd):
    """Give the project at `cwd` a user's entry, a model's, a tombstone, a review item and a topic."""
    machine.cwd = cwd
    saved = machine("remember", "saved")
    machine("remember", "learned", agent=True)
    machine("forget", machine("remember", "forgotten")["id"])
    machine("remember", "held", agent=True, env={"PI_MEMORY_REVIEW": "1"})
    machine.topic("work", project=str(cwd), project_id=saved["project_id"])
    return everything(machine, cwd)


def everything(machine, cwd):
    """What a model sees of the project."""
    machine.cwd = cwd
    shown = {
        verb: machine(*verb.split(), agent=True) for verb in ("list", "history", "review", "topics list")
    }
    assert all(shown.values())
    with pytest.raises(PiMemoryError, match="forgotten"):
        machine("remember", "forgotten", agent=True)
    return shown


def seen(machine, cwd):
    machine.cwd = cwd
    return sorted(entry["text"] for entry in machine("list"))


def offered(machine, cwd):
    """The commands that `status` offers."""
    machine.cwd = cwd
    return [
        c.split() for c in re.findall(r"`pi-memory (adopt \S+)`", " ".join(machine("status")["problems"]))
    ]


def accept(machine, cwd):
    (command,) = offered(machine, cwd)
    machine(*command)
    assert offered(machine, cwd) == []


def test_memory_follows_a_renamed_repository_and_a_new_one_in_its_place_gets_none(home, here):
    before = fill(here, api := repo(home / "api"))
    (home / "work").mkdir()
    moved = api.rename(home / "work" / "service")
    assert seen(here, repo(api)) == []
    here("remember", "of the new one")
    assert everything(here, moved) == before and offered(here, moved) == []
    here("remember", "later")
    assert seen(here, moved.rename(home / "again")) == ["later", *FACTS]
    assert seen(here, api) == ["of the new one"]


def test_repositories_that_swap_names_keep_their_own(home, here):
    for here.cwd in (repo(home / "a"), repo(home / "b")):
        here("remember", here.cwd.name)
    for old, new in ("ac", "ba", "cb"):
        (home / old).rename(home / new)
    for name, fact in ("ab", "ba"):
        assert seen(here, home / name) == [fact]
        here("init")


def test_a_copy_is_another_project_and_is_offered_the_memory_once_the_original_has_gone(home, here):
    before = fill(here, api := repo(home / "api"))
    copy = shutil.copytree(api, home / "copy")
    assert seen(here, copy) == [] == offered(here, copy)
    shutil.rmtree(api)
    assert seen(here, copy) == []
    accept(here, copy)
    assert everything(here, copy) == before


def test_a_plain_folder_is_offered_its_namesake_or_adopts_by_name(home, here):
    (notes := home / "a" / "notes").mkdir(parents=True)
    here.cwd = notes
    here("remember", "saved")
    moved = notes.parent.rename(home / "b") / "notes"
    assert len(offered(here, moved)) == 1
    here.cwd = moved.rename(home / "diary")
    here("adopt", "notes")
    assert seen(here, here.cwd) == ["saved"]


@pytest.mark.slow
@pytest.mark.parametrize("change", [("set-url", "origin", NEW), ("remove", "origin")])
def test_a_changed_remote_is_offered_until_adopted_and_that_can_be_undone(home, here, change):
    before = fill(here, api := repo(home / "api", OLD))
    git(api, "remote", *change)
    here("remember", "since", "--global")
    here("init")
    here.said = ""
    assert seen(here, api) == ["since"] and "pi-memory adopt" in here.said
    here("forget", here.entry("since").id, "--purge")
    (command,) = offered(here, api)
    for flags in ((), ("--decline",)):
        with pytest.raises(PiMemoryError, match="Only the user"):
            here(*command, *flags, agent=True)
    accept(here, api)
    after = everything(here, api)
    assert after | {"history": after["history"][: len(before["history"])]} == before
    with pytest.raises(PiMemoryError, match="Only the user"):
        here("undo", agent=True)
    cap = json.loads((here.root / "local" / "projects.json").read_bytes())[str(api)]["id"]
    assert "saved" in (here.root / "local" / "caps" / f"{cap}.json").read_text()
    here("undo")
    assert seen(here, api) == [] and offered(here, api) == [command]
    assert "saved" not in (here.root / "local" / "caps" / f"{cap}.json").read_text()


def test_a_remote_that_changed_twice_brings_both_along_for_every_clone(home, here):
    here.cwd = api = repo(home / "api", OLD)
    for text, url in (("first", "git@example.invalid:between"), ("second", NEW)):
        here("remember", text)
        git(api, "remote", "set-url", "origin", url)
        accept(here, api)
    assert seen(here, repo(home / "clone", NEW)) == ["first", "second"]


def test_a_clone_that_was_never_used_under_its_old_remote_is_offered_that_memory(home, here):
    source = repo(home / "source")
    for name in ("used", "unused"):
        git(home, "clone", "-q", source, name)
    here.cwd = home / "used"
    here("remember", "saved")
    assert offered(here, home / "unused") == []
    git(home / "unused", "remote", "set-url", "origin", NEW)
    accept(here, home / "unused")
    assert seen(here, home / "unused") == ["saved"]


@pytest.mark.parametrize("noted", [True, False], ids=["queued by the sidecar", "queued by the extension"])
def test_a_queued_session_follows_a_rename(terminal, noted):
    folder = LearningFolder(terminal)
    folder.cwd = api = repo(terminal.home / "api")
    folder.run("init")
    session = folder.session("Use pnpm.").path
    folder.run("import", session) if noted else folder.queue(session)
    moved = api.rename(terminal.home / "service")
    if noted:
        folder.cwd = repo(api)
        folder.run("init")
    folder.cwd, folder.llm.default = terminal.home, export("Use pnpm.")
    folder.drain()
    assert terminal.texts(cwd=moved) == ["Use pnpm."] and terminal.texts(cwd=repo(api)) == []


def test_a_project_with_topics_alone_is_offered_and_an_empty_one_is_not(home, here):
    here.cwd = api = repo(home / "api", OLD)
    here("init")
    git(api, "remote", "set-url", "origin", NEW)
    assert offered(here, api) == []
    here.topic("work", project_id=next(here.root.glob("projects/*")).name)
    accept(here, api)
    assert [topic["id"] for topic in here("topics", "list")] == ["work"]


def test_clones_of_a_template_never_see_each_other_even_if_they_adopt_it(home, here):
    for name in "abc":
        here.cwd = clone = repo(home / name, OLD)
        here("init"), here("remember", "of the template")
        git(clone, "remote", "set-url", "origin", f"git@example.invalid:shop-{name}")
        here("remember", f"{name} before")
        assert seen(here, clone) == [f"{name} before"]
        (command,) = offered(here, clone)
        here(*command, *["--decline"] * (name == "c"))
        here("remember", f"{name} after")
        assert offered(here, clone) == []
    for name in "ab":
        assert seen(here, home / name) == [f"{name} after", f"{name} before", "of the template"]
    assert seen(here, home / "c") == ["c after", "c before"]
    assert seen(here, repo(home / "d", OLD)) == ["of the template"]
    here.cwd = repo(home / "a2", "git@example.invalid:shop-a")
    here("remember", "in another clone of a")
    assert "in another clone of a" not in seen(here, home / "b")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["api", "named-otherwise"])
def test_a_second_machine_is_offered_a_project_with_no_remote(home, here, machine, remote, name):
    here.cwd = api = repo(home / "api")
    here("remember", "saved")
    here.join(remote)
    there, copy = machine("there").join(remote), shutil.copytree(api, home / "elsewhere" / name)
    git(home, "init", "-q", "unrelated")
    assert seen(there, copy) == [] == offered(there, home / "unrelated")
    there.cwd = copy
    there("remember", "before")
    accept(there, copy)
    there("remember", "after")
    there.sync(), here.sync()
    assert seen(here, api) == seen(there, copy) == ["after", "before", "saved"] and not offered(here, api)
    there("undo", there.history("link")[-1].step)
    there.sync(), here.sync()
    assert (seen(here, api), seen(there, copy)) == (["after", "saved"], ["before"])


@pytest.mark.slow
def test_two_machines_that_adopt_each_other_at_once_agree(home, machine, remote):
    machines = {machine(name): repo(home / name / "api") for name in "ab"}
    for one, one.cwd in machines.items():
        one("remember", one.root.name)
        one.join(remote)
    for one in machines:
        one.sync()
    for one, cwd in machines.items():
        accept(one, cwd)
    for one in [*machines] * 2:
        one.sync()
    assert [seen(one, cwd) for one, cwd in machines.items()] == [["a", "b"]] * 2


def test_adopt_names_what_is_wrong(home, here):
    for here.cwd in (repo(home / "a" / "api"), repo(home / "b" / "api"), repo(home / "web")):
        here("remember", "a fact")
    for name, message in (("api", r"api-\w+, api-\w+"), ("..", "does not name"), ("web", "already")):
        with pytest.raises(PiMemoryError, match=message):
            here("adopt", name)
    here.cwd = home
    with pytest.raises(PiMemoryError, match="home folder"):
        here("adopt", "web")


@pytest.mark.slow
@pytest.mark.parametrize("url", [OLD, None])
def test_a_machine_on_the_first_release_loses_nothing(home, here, machine, remote, first_release, url):
    old = machine("old", first_release)
    old.cwd = theirs = repo(home / "theirs" / "api", url)
    old("remember", "saved")
    old.join(remote)
    here.cwd = ours = repo(home / "ours" / "api", url)
    here.join(remote)("init")
    if url:
        git(ours, "remote", "set-url", "origin", NEW)
    accept(here, ours)
    here("remember", "new")
    old("remember", "meanwhile")
    here.sync(), old.sync(), here.sync()
    assert seen(here, ours) == ["meanwhile", "new", "saved"] and old("history")
    if url:
        assert seen(old, theirs) == ["meanwhile", "saved"]
        git(theirs, "remote", "set-url", "origin", NEW)
    assert seen(old, theirs) == ["meanwhile", "new", "saved"]


@pytest.mark.slow
def test_a_repository_that_the_first_release_knew_is_offered_after_a_rename(
    home, here, machine, first_release
):
    old = machine("here", first_release)
    old.cwd = api = repo(home / "api")
    old("remember", "saved")
    accept(here, moved := api.rename(home / "service"))
    assert seen(here, moved) == ["saved"]
