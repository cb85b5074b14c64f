"""Sync when things go wrong: memory stays whole, the message says what to do, and the next sync recovers."""

import itertools
import os
import shutil
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pi_memory import PiMemoryError
from pi_memory._sync import git as transport

from support.machines import LOGIN, bare, git, settle

KEY = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def after(monkeypatch, method, action):
    """Run `action` once, when a step on the network has just ended."""
    real = getattr(transport.SyncRepo, method)

    def step(*arguments):
        monkeypatch.setattr(transport.SyncRepo, method, real)
        result = real(*arguments)
        action()
        return result

    monkeypatch.setattr(transport.SyncRepo, method, step)


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.fixture
def refusing_server(terminal):
    offered = []

    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            offered.append(self.headers["Authorization"])
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    terminal.env["no_proxy"] = "127.0.0.1"
    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", offered
        server.shutdown()


@pytest.mark.parametrize("url", ["--upload-pack=touch x", "ext::sh -c true", " ", "a\nb"])
def test_what_is_no_remote_is_refused(machine, url):
    with pytest.raises(PiMemoryError, match="not a git remote"):
        machine("a").join(url)
    with pytest.raises(PiMemoryError, match="sync init URL"):
        machine("a").sync()


@pytest.mark.slow
@pytest.mark.parametrize("branch", ["master", "trunk"])
def test_an_empty_remote_gets_its_own_default_branch(machine, tmp_path, home, branch):
    a = machine("a")
    a.add("a fact")
    a.cwd = home
    a.join(bare(home / "remote.git", branch).name)
    a.cwd = tmp_path
    a.sync()
    assert "a fact" in git("-C", home / "remote.git", "show", f"{branch}:MEMORY.md")


def test_other_files_on_the_remote_stay_there_and_no_link_comes_in(machine, tmp_path):
    remote, clone, outside = bare(tmp_path / "remote.git", "master"), tmp_path / "clone", tmp_path / "outside"
    outside.mkdir()
    git("clone", "--quiet", remote, clone)
    for name in ("README.md", "local/device", "auto-x.md/file", "projects/api-1/MEMORY.md"):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_text("- theirs\n")
    (clone / "MEMORY.md").symlink_to(outside / "file")
    (clone / "history").symlink_to(outside)
    git("add", ".", cwd=clone)
    git("commit", "-m", "start", cwd=clone)
    git("push", "origin", "HEAD", cwd=clone)
    a = machine("a")
    a.add("ours")
    a.join(remote)
    assert machine("b").join(remote).texts() == a.texts() == ["ours", "theirs"]
    assert git("-C", remote, "show", "master:README.md") == "- theirs"
    assert not list(outside.iterdir()) and not any(path.is_symlink() for path in a.root.rglob("*"))
    assert not (a.root / "README.md").exists() and "theirs" not in (a.root / "local/device").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("inner", ["", "pi/memory"])
def test_the_users_own_repo_and_settings_are_left_alone(machine, remote, tmp_path, home, inner):
    own = tmp_path / "dotfiles"
    git("init", "--quiet", own)
    git("commit", "--allow-empty", "-m", "mine", cwd=own)
    for hook in ("pre-push", "reference-transaction"):
        script(home / "hooks" / hook, f"test \"$(cd $GIT_DIR; pwd)\" = '{remote}'")
    (home / "ignore").write_text("*.md\n")
    (home / ".gitconfig").write_text(
        f"[core]\nautocrlf=true\nhooksPath={home}/hooks\nexcludesFile={home}/ignore\n"
        "[commit]\ngpgSign=true\n[push]\ngpgSign=true\n[user]\nuseConfigOnly=true\n"
    )
    before = {path: path.read_bytes() for path in (own / ".git").rglob("*") if path.is_file()}
    a = machine(own / inner)
    a.add("a fact")
    a(
        "sync",
        "init",
        remote,
        env={"GIT_DIR": str(own / ".git"), "GIT_INDEX_FILE": str(own / ".git" / "index")},
    )
    assert machine("b").join(remote).files() == a.files()
    assert before == {path: path.read_bytes() for path in (own / ".git").rglob("*") if path.is_file()}
    assert "sync/" not in git("status", "--porcelain", "-uall", cwd=own)
    assert list(own.rglob(".git")) == [own / ".git"]


@pytest.mark.slow
def test_a_typed_secret_is_named_by_line_and_never_enters_git(two, remote):
    a, b = two
    b.add("from b")
    b.sync()
    tip = git("-C", remote, "rev-parse", "HEAD")
    a.type(f"the token is {KEY}", "## Todos\n")
    with pytest.raises(PiMemoryError) as refusal:
        a.sync()
    line = a.main.read_text().splitlines().index(f"the token is {KEY}") + 1
    assert f"MEMORY.md, line {line}," in str(refusal.value) and KEY not in str(refusal.value)
    assert "from b" in a.texts() and git("-C", remote, "rev-parse", "HEAD") == tip
    a.rewrite(KEY, "in the vault")
    a.ledger.write_text(f'{{"topics": [\n{{"id": "t", "title": "use {KEY}"}}]}}')
    settle(a, b)
    assert b.topics()["t"]["title"] == "use [REDACTED]"
    assert KEY not in git("-C", a.root, "log", "--all", "-p")


@pytest.mark.slow
def test_offline_is_reported_and_the_next_sync_recovers(two, remote, tmp_path):
    a, b = two
    a.add("saved offline")
    remote.rename(tmp_path / "away")
    with pytest.raises(PiMemoryError, match="Check the URL and the network") as failure:
        a.sync()
    assert a.sync_state()["last_error"] == str(failure.value) and a.sync_state()["waiting"]
    (tmp_path / "away").rename(remote)
    settle(a, b)
    assert "saved offline" in b.texts() and not a.sync_state()["last_error"]


def test_refused_credentials_prompt_for_nothing_and_are_not_shown(machine, home, terminal, refusing_server):
    host, offered = refusing_server
    a = machine("a")
    terminal.env["GIT_ASKPASS"] = str(script(home / "ask", f"touch {home}/asked"))
    for url in (f"http://{host}/m.git", f"http://{LOGIN}@{host}/m.git"):
        with pytest.raises(PiMemoryError, match="refused the sign-in") as failure:
            a.join(url)
        assert "hunter2" not in str(failure.value)
    assert not (home / "asked").exists() and a.sync_state() is None
    git("config", "--global", "credential.helper", "!echo username=u; echo password=p; true")
    with pytest.raises(PiMemoryError):
        a.join(f"http://{host}/m.git")
    assert offered[-1] == "Basic dTpw"


def test_the_users_ssh_command_is_used_and_the_state_shows_no_credentials(machine, remote, home):
    a = machine("a")
    git(
        "config",
        "--global",
        "core.sshCommand",
        script(home / "ssh", 'for last; do :; done; exec sh -c "$last"'),
    )
    a.add("a fact")
    a.join(f"ssh://{LOGIN}@example.invalid{remote}")
    assert "a fact" in git("-C", remote, "show", "HEAD:MEMORY.md")
    assert a.sync_state()["remote"] == f"ssh://example.invalid{remote}"


def test_a_password_with_a_slash_is_not_shown(machine, refusing_server):
    with pytest.raises(PiMemoryError) as failure:
        machine("a").join(f"http://localhost:hun/ter2@{refusing_server[0]}/m.git")
    assert "ter2" not in str(failure.value) and f"http://{refusing_server[0]}/m.git" in str(failure.value)


def test_a_remote_that_never_answers_times_out(machine, monkeypatch):
    monkeypatch.setattr(transport, "ANSWER_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(PiMemoryError, match="took over"):
        machine("a").join(f"git://127.0.0.1:{silent.getsockname()[1]}/m.git")


def test_missing_git_is_named(machine, tmp_path, terminal):
    terminal.env["PATH"] = str(tmp_path)
    with pytest.raises(PiMemoryError, match="Install git"):
        machine("a").join(tmp_path / "remote.git")


@pytest.mark.slow
def test_a_lost_race_is_run_again_and_writes_meanwhile_survive(two, monkeypatch):
    a, b = two

    def meanwhile():
        writer = threading.Thread(target=a.add, args=("remembered",))  # another thread must take the lock
        writer.start()
        writer.join()
        a.type("- typed")
        b.add("pushed first")
        b.sync()

    after(monkeypatch, "fetch", meanwhile)
    report = a.sync()
    b.sync()
    assert (report.received, report.sent) == (1, 2)
    assert {"remembered", "typed", "pushed first"} < set(b.texts())


@pytest.mark.slow
def test_a_hand_edit_while_the_merge_is_written_survives(two, monkeypatch):
    a, b = two
    b.add("from b")
    b.sync()
    real = os.replace

    def replace(source, target):
        real(source, target)
        if str(target).endswith("journal") and "typed" not in a.texts():
            a.type("- typed")

    monkeypatch.setattr(os, "replace", replace)
    a.sync()
    assert {"typed", "from b"} < set(a.texts())


@pytest.mark.slow
def test_a_push_that_the_remote_declines_is_reported(two, remote):
    a, _ = two
    script(remote / "hooks" / "pre-receive", "echo read-only mirror >&2; exit 1")
    a.add("a fact")
    with pytest.raises(PiMemoryError, match="read-only mirror"):
        a.sync()


@pytest.mark.slow
def test_a_kill_at_any_write_loses_nothing_and_brings_nothing_back(
    two, tmp_path, tmp_path_factory, monkeypatch
):
    (a, b), work, start = two, tmp_path, tmp_path_factory.mktemp("copy") / "start"
    b.add("arrives", "arrives and is edited")
    b.add("arrives in a project", scope="project")
    b.edit("设备清单放在 NAS", scope="project")
    b.purge("we use npm")
    b.sync()
    a.add("leaves", "stays")
    shutil.copytree(work, start)
    real = os.replace
    for point in itertools.count():
        shutil.rmtree(work)
        shutil.copytree(start, work)
        writes = itertools.count()

        def replace(source, target, point=point, writes=writes):
            if next(writes) == point:
                kill()
            real(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace)
            try:
                a.sync()
                break
            except Killed:
                pass
        expected = {"stays", "arrives in a project", "设备清单放在 NAS"}
        assert {"stays", "leaves", "设备清单放在 NAS"} <= set(a.texts())
        if "arrives" in a.texts():
            a.rewrite("- [user] arrives <", "<")
            a.rewrite("arrives and is edited", "was edited")
            expected |= {"was edited"}
        else:
            expected |= {"arrives", "arrives and is edited"}
        a.rewrite("- [user] leaves <", "<")
        a.sync()
        b.sync()
        assert a.texts() == b.texts() == sorted(expected), point
        assert not a.holds("we use npm"), point
    assert point >= 8


@pytest.mark.slow
def test_a_purge_between_a_kill_and_the_next_sync_takes_only_its_own_entry(two, monkeypatch):
    a, b = two
    b.add("arrives")
    b.sync()
    real = os.replace
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(os, "replace", lambda old, new: kill() if new.name == "MEMORY.md" else real(old, new))
        a.sync()
    a.purge("we use npm")
    settle(a, b)
    assert b.texts() == ["arrives", "设备清单放在 NAS"] and not a.holds("we use npm")


@pytest.mark.slow
def test_machines_that_sync_at_the_same_moment_all_get_through(machine, remote, terminal):
    machines = [machine(name) for name in "abcd"]
    for each in machines:
        each.add(f"from {each.root.name}")
    with ThreadPoolExecutor(len(machines)) as pool:
        join = [sys.executable, "-m", "pi_memory", "sync", "init", remote, "--agent-dir"]
        assert not any(pool.map(lambda each: terminal.run(*join, each.root).returncode, machines))
    settle(*machines)
    assert machines[0].texts() == ["from a", "from b", "from c", "from d"]


@pytest.mark.slow
def test_a_killed_process_and_the_locks_of_its_git_block_nothing(two, remote, tmp_path, terminal):
    a, b = two
    a.add("from a")
    hook = script(remote / "hooks" / "pre-receive", f"kill -9 $(cat {tmp_path}/pid); exit 1")
    sync = [sys.executable, "-m", "pi_memory", "sync", "--agent-dir", a.root]
    assert terminal.run("sh", "-c", f'echo $$ > {tmp_path}/pid; exec "$@"', "sh", *sync).returncode == -9
    hook.unlink()
    for name in ("index", "HEAD", "config", "refs/fetched", "refs/outgoing"):
        (a.root / ".git" / f"{name}.lock").touch()
    b.add("from b")
    settle(b, a)
    assert {"from a", "from b"} < set(b.texts())


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["deleted", "emptied", "recreated"])
def test_a_lost_file_is_not_taken_for_forgotten_entries(two, remote, harm):
    a, b = two
    a.add("1", "2", "3")
    settle(a, b)
    a.main.write_text("") if harm == "emptied" else a.main.unlink()
    if harm == "recreated":
        a.add("new")
    with pytest.raises(PiMemoryError, match=r"MEMORY\.md is missing or emptied"):
        a.sync()
    assert set(a.join(remote).texts()) - {"new"} == set(b.texts())


@pytest.mark.slow
def test_a_project_deleted_on_purpose_goes_everywhere_by_force(two):
    a, b = two
    a.add("old work", scope="project")
    settle(a, b)
    shutil.rmtree((a.root / a.entry("old work").file).parent)
    with pytest.raises(PiMemoryError, match="--force"):
        a.sync()
    a.sync("--force")
    b.sync()
    assert not list(b.root.glob("projects/*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "cure"),
    [
        ("MEMORY.md", "- 清单".encode("gbk"), "Save it as UTF-8"),
        ("topic-memory.json", b'{"topics": [', "Repair"),
    ],
)
def test_an_unreadable_file_stops_the_sync_and_stays(two, remote, name, content, cure):
    a, _ = two
    tip = git("-C", remote, "rev-parse", "HEAD")
    (a.root / name).write_bytes(content)
    with pytest.raises(PiMemoryError, match=f"(?i){name}.*{cure}"):
        a.sync()
    assert (a.root / name).read_bytes() == content and git("-C", remote, "rev-parse", "HEAD") == tip


@pytest.mark.slow
def test_a_rewound_or_replaced_remote_and_a_deleted_repo_lose_nothing(two, remote):
    a, b = two
    a.add("later")
    a.sync()
    git("-C", remote, "update-ref", "HEAD", "HEAD~")
    settle(a, b)
    assert "later" in b.texts()
    shutil.rmtree(remote)
    shutil.rmtree(b.root / ".git")
    bare(remote)
    settle(a, b)
    assert a.texts() == ["later", "we use npm", "设备清单放在 NAS"]
