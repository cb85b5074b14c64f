"""The steps of docs/sync.md, through the CLI, from two clones of one project."""

import shutil

import pytest

from support.harness import repo
from support.machines import bare, git


@pytest.fixture
def laptop(machine, tmp_path):
    laptop = machine("laptop")
    laptop.cwd = repo(tmp_path / "code/api", "git@example.invalid:team/api.git")
    return laptop


@pytest.fixture
def desktop(machine, tmp_path):
    desktop = machine("desktop")
    desktop.cwd = repo(tmp_path / "工作/the api", "https://example.invalid/team/api")
    return desktop


@pytest.mark.slow
def test_a_fact_is_recalled_on_another_machine_and_two_edits_are_reviewed(remote, laptop, desktop):
    entry = laptop("remember", "Staging deploys need the VPN")
    assert laptop("maintenance")["sync"] is None
    assert laptop("sync", "init", remote)["sent"] == desktop("sync", "init", remote)["received"] == 1
    [found] = desktop("recall", "staging deploys VPN")
    assert (found["id"], found["scope"]) == (entry["id"], "project")

    laptop("edit", entry["id"], "Staging deploys need the bastion")
    desktop("edit", entry["id"], "Staging deploys need nothing")
    assert entry["file"].endswith(laptop("status")["sync"]["waiting"][-1])
    assert laptop("maintenance")["sync"]["sent"] == desktop("sync")["conflicts"] == 1
    [conflict] = desktop("review")
    desktop("review", "reject", conflict["id"])
    desktop("sync")
    laptop("sync")
    assert [entry["text"] for entry in laptop("list")] == ["Staging deploys need the bastion"]
    assert laptop("review") == []


@pytest.mark.slow
def test_a_purge_reaches_the_other_machine_and_a_new_remote_has_no_trace(remote, laptop, desktop):
    entry = laptop("remember", "The merger closes in March", "--global")
    laptop("sync", "init", remote)
    desktop("sync", "init", remote)
    assert desktop("recall", "merger closes March")
    laptop("forget", entry["id"], "--purge")
    laptop("sync")
    desktop("sync")
    assert not desktop.holds("merger")

    shutil.rmtree(remote)
    shutil.rmtree(desktop.root / ".git")
    desktop("sync", "init", bare(remote))
    for path in (remote, desktop.root):
        log = git("-C", path, "log", "--all", "-p")
        assert entry["id"] in log and "merger" not in log
