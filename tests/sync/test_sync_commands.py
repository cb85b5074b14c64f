"""The steps of docs/sync.md, through the CLI, in two home folders."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from sync.test_sync import bare, git


class Home:
    def __init__(self, path, checkout, origin):
        self.folder, self.project = path / ".pi" / "pi-memory-data", path / checkout
        self.env = os.environ | {"HOME": str(path), "USERPROFILE": str(path)}
        self.env |= {"PI_MEMORY_EMBEDDER": "hash", "PI_MEMORY_HELPER_MODEL": "off"}
        git("init", "--quiet", self.project)
        git("-C", self.project, "remote", "add", "origin", origin)

    def __call__(self, *arguments):
        command = [sys.executable, "-m", "pi_memory", *map(str, arguments), "--json"]
        done = subprocess.run(command, cwd=self.project, env=self.env, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def holds(self, text):
        return any(text.encode() in path.read_bytes() for path in self.folder.rglob("*") if path.is_file())


@pytest.fixture
def laptop(tmp_path):
    return Home(tmp_path / "laptop", "code/api", "git@example.invalid:team/api.git")


@pytest.fixture
def desktop(tmp_path):
    return Home(tmp_path / "desktop", "工作/the api", "https://example.invalid/team/api")


def test_a_fact_is_recalled_on_another_machine_and_two_edits_are_reviewed(tmp_path, laptop, desktop):
    remote = bare(tmp_path / "memory.git")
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


def test_a_purge_reaches_the_other_machine_and_a_new_remote_has_no_trace(tmp_path, laptop, desktop):
    remote = bare(tmp_path / "memory.git")
    entry = laptop("remember", "The merger closes in March", "--global")
    laptop("sync", "init", remote)
    desktop("sync", "init", remote)
    assert desktop("recall", "merger closes March")
    laptop("forget", entry["id"], "--purge")
    laptop("sync")
    desktop("sync")
    assert not desktop.holds("merger")

    shutil.rmtree(remote)
    shutil.rmtree(desktop.folder / ".git")
    desktop("sync", "init", bare(remote))
    for repo in (remote, desktop.folder):
        log = git("-C", repo, "log", "--all", "-p")
        assert entry["id"] in log and "merger" not in log
