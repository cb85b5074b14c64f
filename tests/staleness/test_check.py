"""Entries that name what the repository no longer has."""

import json
from contextlib import closing

import pytest

from pi_memory import Memory

from support.conversation import Conversation
from support.harness import until
from support.repository import GitRepository

CODE = "def charge():\n    return 'one'\n" * 5


@pytest.fixture
def repository(terminal):
    return GitRepository(terminal)


def stale(terminal, *notes):
    """Save the notes, and return the reason for each that `check` lists."""
    with Memory(terminal.folder, terminal.project) as memory:
        memory.remember_many(notes)
    return {entry["text"]: entry["stale"] for entry in terminal.json("check")}


def test_a_path_that_was_removed_or_renamed_is_named_with_its_new_name(terminal, repository):
    repository.commit({"src/pay.py": CODE, "src/old.py": "x", "lib/a/b.go": "b", "文档/部署 说明.md": "d"})
    repository.commit({"src/pay.py": None, "src/bill.py": CODE + "#", "src/old.py": None})
    repository.git("mv", "src/bill.py", "src/billing.py")
    repository.git("mv", "lib", "pkg")
    repository.commit({"文档/部署 说明.md": None})
    renamed, removed = "src/pay.py is now src/billing.py", "src/old.py is no longer in the repository"
    expected = {
        "Charges are in `src/pay.py:12`.": renamed,
        "扣款逻辑在src/pay.py里": renamed,
        "See src\\old.py.": removed,
        f"See {terminal.project.resolve()}/src/old.py": removed,
        "Edit **pay.py** with care": "pay.py is now src/billing.py",
        "Go code is under ./lib/a/": "lib/a is now pkg/a",
        "Lint lib/**": "lib is now pkg",
        "见 `文档/部署 说明.md`": "文档/部署 说明.md is no longer in the repository",
    }
    assert stale(terminal, *expected) == expected
    assert len(terminal.texts()) == len(expected)


def test_what_is_not_the_repositorys_or_is_still_there_is_not_stale(terminal, repository):
    had = ["dist/app.js", "local.env", "etc/nginx.conf", "src/old.py", "a/util.py", "back.txt", "keep.py"]
    repository.commit({name: name * 9 for name in had})
    repository.git("mv", "a/util.py", "util.py")
    repository.git("mv", "keep.py", "kept.py")
    repository.commit({".gitignore": "*.env\n"} | dict.fromkeys([*had[:4], "back.txt"]))
    repository.write({"back.txt": "untracked"})
    fine = [
        "The bundle is dist/app.js",
        "Secrets are in local.env",
        "On the server, edit /etc/nginx.conf or ~/etc/nginx.conf or web1:etc/nginx.conf or C:\\src\\old.py",
        "Read https://example.invalid/src/old.py and deploy@host:src/old.py",
        "Helpers are in util.py, notes in back.txt, plans in src/never.py, and/or in Node.js",
        "src/old.py was removed",
        "Do not recreate `src/old.py`",
        "keep.py became kept.py",
    ]
    terminal.json("remember", "Everywhere, mind src/old.py", "--global")
    assert list(stale(terminal, *fine, "Mind src/old.py")) == ["Mind src/old.py"]


def test_a_file_on_another_live_branch_is_not_stale(terminal, repository):
    repository.commit({"a.py": "a", "b.py": "b"}, date="2020-01-01T00:00:00")
    repository.git("branch", "abandoned")
    repository.commit({"a.py": None})
    repository.git("switch", "-qc", "feature")
    repository.commit({"new.py": "n"})
    repository.git("switch", "-q", "main")
    repository.commit({"b.py": None})
    assert list(stale(terminal, "See a.py", "See b.py", "See new.py")) == ["See a.py"]
    repository.git("branch", "-D", "feature")
    assert list(stale(terminal)) == ["See a.py", "See b.py"]


def test_a_branch_that_was_merged_is_not_live_but_the_main_branch_is(terminal, repository):
    repository.commit({"a.py": "a", "b.py": "b"})
    repository.git("branch", "merged")
    repository.commit({"a.py": None})
    repository.git("switch", "-qc", "feature")
    repository.commit({"b.py": None})
    assert list(stale(terminal, "See a.py", "See b.py")) == ["See a.py"]


def test_scripts_and_make_targets(terminal, repository):
    def package(**scripts):
        return json.dumps({"scripts": scripts})

    makefile = "seed:\n\t./seed\ndocs:\n\t./docs\ntest-db:\n\t./t\nall:\n\t./all\n"
    repository.commit({"package.json": package(e2e="pw", lint="es", dev="vite"), "Makefile": makefile})
    repository.commit(
        {
            "package.json": package(**{"test:e2e": "pw"}),
            "web/package.json": package(dev="vite"),
            "Makefile": "db-seed:\n\t./seed\ntest-%:\n\t./t $*\nall:\n\t./all\n",
        }
    )
    expected = {
        "Run `npm run e2e` first": "the script e2e is now test:e2e",
        "提交前运行pnpm lint。": "the script lint is no longer in the repository",
        "Run make -j4 seed.": "the make target seed is now db-seed",
        "`make all docs` publishes": "the make target docs is no longer in the repository",
    }
    fine = ["yarn dev starts it", "make sure to pnpm install", "make test-db", "npm run never"]
    assert stale(terminal, *expected, *fine) == expected


def test_review_lists_a_stale_entry_and_no_verdict_removes_it(terminal, repository):
    repository.commit({"a.py": "a", "b.py": "b"})
    repository.commit({"a.py": None, "b.py": None})
    stale(terminal, "See a.py", "See b.py")
    terminal.json("review", "approve", "--all")
    first, second = terminal.json("review")
    assert first["action"] == "stale" and "a.py is no longer" in terminal.cli("review").stdout
    terminal.json("review", "reject", first["id"])
    assert list(stale(terminal)) == ["See b.py"] and len(terminal.texts()) == 2
    terminal.json("edit", second["id"], "See c.py")
    assert terminal.json("review") == [] and not any(entry["stale"] for entry in terminal.json("list"))


def test_a_purge_takes_the_reason_too(terminal, repository):
    repository.commit({"acquisition-plan.md": "a"})
    repository.commit({"acquisition-plan.md": None})
    stale(terminal, "See acquisition-plan.md")
    terminal.json("forget", terminal.json("list")[0]["id"], "--purge")
    assert not [f for f in terminal.folder.rglob("*") if f.is_file() and b"acquisition" in f.read_bytes()]


def test_it_says_what_it_cannot_check(terminal):
    assert "no git repository" in terminal.cli("check").stderr
    origin = GitRepository(terminal)
    assert stale(terminal, "See a.py") == {}  # no commit yet
    origin.commit({"a.py": "a"})
    origin.commit({"a.py": None})
    origin.git("clone", "-q", "--depth=1", origin.root.as_uri(), terminal.home / "ci")
    assert "shallow" in terminal.cli("check", cwd=terminal.home / "ci").stderr


@pytest.mark.slow
def test_when_head_moves_the_model_is_told_once_and_later_sessions_start_with_the_mark(terminal, repository):
    repository.commit({"src/pay.py": CODE})
    terminal.json("remember", "Refunds are computed in src/pay.py")
    mark = "src/pay.py [possibly outdated: src/pay.py is now src/billing.py]"
    terminal.sidecar()
    with closing(Conversation(terminal, terminal.project)) as session:
        assert "outdated" not in (first := session.prompt("where are refunds computed?")["message"])
        assert "Refunds" in first
        repository.commit({"src/pay.py": None, "src/billing.py": CODE})
        assert until(lambda: mark in session.prompt("continue")["message"])
        assert session.prompt("where are refunds computed?")["message"].count("Refunds are") == 0
    with closing(Conversation(terminal, terminal.project)) as later:
        assert mark in later.request("cap", {})["cap"]["text"]
        assert mark in later.prompt("where are refunds computed?")["message"]
        assert mark in later.tool("memory_search", query="refunds")
