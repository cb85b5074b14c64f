"""Sync when things go wrong: memory stays whole, the message says what to do, and the next sync recovers."""

import itertools
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from sync.test_sync import LOGIN, Machine, bare, git, pair, settle

from pi_memory import Memory, _sync
from pi_memory._errors import PiMemoryError
from pi_memory._sync import git as transport

KEY = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def after(monkeypatch, method, action):
    """Run `action` once, when a step on the network has just ended."""
    real = getattr(transport.Repo, method)

    def step(*arguments):
        monkeypatch.setattr(transport.Repo, method, real)
        result = real(*arguments)
        action()
        return result

    monkeypatch.setattr(transport.Repo, method, step)


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.fixture
def refusing_server(monkeypatch):
    offered = []

    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            offered.append(self.headers["Authorization"])
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", offered
        server.shutdown()


@pytest.mark.parametrize("url", ["--upload-pack=touch x", "ext::sh -c true", " ", "a\nb"])
def test_what_is_no_remote_is_refused(tmp_path, url):
    with pytest.raises(PiMemoryError, match="not a git remote"):
        Machine(tmp_path).join(url)
    with pytest.raises(PiMemoryError, match="sync init URL"):
        Machine(tmp_path).sync()


@pytest.mark.parametrize("branch", ["master", "trunk"])
def test_an_empty_remote_gets_its_own_default_branch(tmp_path, home, branch):
    machine = Machine(tmp_path / "a")
    machine.add("a fact")
    machine.join(bare(home / "remote.git", branch).name)
    os.chdir(tmp_path)
    machine.sync()
    assert "a fact" in git("-C", home / "remote.git", "show", f"{branch}:MEMORY.md")


def test_other_files_on_the_remote_stay_there_and_no_link_comes_in(tmp_path):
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
    machine = Machine(tmp_path / "a")
    machine.add("ours")
    machine.join(remote)
    assert Machine(tmp_path / "b").join(remote).texts() == machine.texts() == ["ours", "theirs"]
    assert git("-C", remote, "show", "master:README.md") == "- theirs"
    assert not list(outside.iterdir()) and not any(path.is_symlink() for path in machine.root.rglob("*"))
    assert (
        not (machine.root / "README.md").exists()
        and "theirs" not in (machine.root / "local/device").read_text()
    )


@pytest.mark.parametrize("inner", ["", "pi/memory"])
def test_the_users_own_repo_and_settings_are_left_alone(tmp_path, home, monkeypatch, inner):
    remote, own = bare(tmp_path / "remote.git"), tmp_path / "dotfiles"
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
    machine = Machine(own / inner)
    machine.add("a fact")
    with monkeypatch.context() as patch:
        patch.setenv("GIT_DIR", str(own / ".git"))
        patch.setenv("GIT_INDEX_FILE", str(own / ".git" / "index"))
        machine.join(remote)
    assert Machine(tmp_path / "b").join(remote).files() == machine.files()
    assert before == {path: path.read_bytes() for path in (own / ".git").rglob("*") if path.is_file()}
    assert "sync/" not in git("status", "--porcelain", "-uall", cwd=own)
    assert list(own.rglob(".git")) == [own / ".git"]


def test_a_typed_secret_is_named_by_line_and_never_enters_git(tmp_path):
    a, b, remote = pair(tmp_path)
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
    a.folder.ledger.write_text(f'{{"topics": [\n{{"id": "t", "title": "use {KEY}"}}]}}')
    with pytest.raises(PiMemoryError, match=r"topic-memory\.json, line 2,"):
        a.sync()
    a.folder.ledger.unlink()
    settle(a, b)
    assert KEY not in git("-C", a.root, "log", "--all", "-p")


def test_offline_is_reported_and_the_next_sync_recovers(tmp_path):
    a, b, remote = pair(tmp_path)
    a.add("saved offline")
    remote.rename(tmp_path / "away")
    with pytest.raises(PiMemoryError, match="Check the URL and the network") as failure:
        a.sync()
    assert _sync.state(a.folder).last_error == str(failure.value) and _sync.state(a.folder).waiting
    (tmp_path / "away").rename(remote)
    settle(a, b)
    assert "saved offline" in b.texts() and not _sync.state(a.folder).last_error


def test_refused_credentials_prompt_for_nothing_and_are_not_shown(
    tmp_path, home, monkeypatch, refusing_server
):
    host, offered = refusing_server
    machine = Machine(tmp_path / "a")
    monkeypatch.setenv("GIT_ASKPASS", str(script(home / "ask", f"touch {home}/asked")))
    for url in (f"http://{host}/m.git", f"http://{LOGIN}@{host}/m.git"):
        with pytest.raises(PiMemoryError, match="refused the sign-in") as failure:
            machine.join(url)
        assert "hunter2" not in str(failure.value)
    assert not (home / "asked").exists() and not _sync.is_set_up(machine.folder)
    git("config", "--global", "credential.helper", "!echo username=u; echo password=p; true")
    with pytest.raises(PiMemoryError):
        machine.join(f"http://{host}/m.git")
    assert offered[-1] == "Basic dTpw"


def test_the_users_ssh_command_is_used_and_the_state_shows_no_credentials(tmp_path, home):
    remote, machine = bare(tmp_path / "remote.git"), Machine(tmp_path / "a")
    git(
        "config",
        "--global",
        "core.sshCommand",
        script(home / "ssh", 'for last; do :; done; exec sh -c "$last"'),
    )
    machine.add("a fact")
    machine.join(f"ssh://{LOGIN}@example.invalid{remote}")
    assert "a fact" in git("-C", remote, "show", "HEAD:MEMORY.md")
    assert _sync.state(machine.folder).remote == f"ssh://example.invalid{remote}"


def test_a_password_with_a_slash_is_not_shown(tmp_path, refusing_server):
    with pytest.raises(PiMemoryError) as failure:
        Machine(tmp_path).join(f"http://localhost:hun/ter2@{refusing_server[0]}/m.git")
    assert "ter2" not in str(failure.value) and f"http://{refusing_server[0]}/m.git" in str(failure.value)


def test_a_remote_that_never_answers_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "ANSWER_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(PiMemoryError, match="took over"):
        Machine(tmp_path).join(f"git://127.0.0.1:{silent.getsockname()[1]}/m.git")


def test_missing_git_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PiMemoryError, match="Install git"):
        Machine(tmp_path).join(tmp_path / "remote.git")


def test_a_lost_race_is_run_again_and_writes_meanwhile_survive(tmp_path, monkeypatch):
    a, b, _ = pair(tmp_path)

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


def test_a_hand_edit_while_the_merge_is_written_survives(tmp_path, monkeypatch):
    a, b, _ = pair(tmp_path)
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


def test_a_push_that_the_remote_declines_is_reported(tmp_path):
    a, _, remote = pair(tmp_path)
    script(remote / "hooks" / "pre-receive", "echo read-only mirror >&2; exit 1")
    a.add("a fact")
    with pytest.raises(PiMemoryError, match="read-only mirror"):
        a.sync()


def test_a_kill_at_any_write_loses_nothing_and_brings_nothing_back(tmp_path, monkeypatch):
    start = tmp_path / "start"
    a, b, _ = pair(work := tmp_path / "work")
    b.add("arrives", "arrives and is edited")
    b.add("arrives in a project", scope="api-1")
    b.edit("设备清单放在 NAS", project_id="api-1")
    b.purge("we use npm")
    b.sync()
    a.add("leaves", "stays")
    shutil.copytree(work, start)
    real = os.replace
    for point in itertools.count():
        shutil.rmtree(work)
        shutil.copytree(start, work)
        a, b, writes = Machine(a.root), Machine(b.root), itertools.count()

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
            a.rewrite("- arrives <", "<")
            a.rewrite("arrives and is edited", "was edited")
            expected |= {"was edited"}
        else:
            expected |= {"arrives", "arrives and is edited"}
        a.rewrite("- leaves <", "<")
        a.sync()
        b.sync()
        assert a.texts() == b.texts() == sorted(expected), point
        assert not a.holds("we use npm"), point
    assert point >= 8


def test_a_purge_between_a_kill_and_the_next_sync_takes_only_its_own_entry(tmp_path, home, monkeypatch):
    a, b, _ = pair(tmp_path)
    b.add("arrives")
    b.sync()
    real = os.replace
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(os, "replace", lambda old, new: kill() if new.name == "MEMORY.md" else real(old, new))
        a.sync()
    monkeypatch.setenv("PI_MEMORY_EMBEDDER", "hash")
    with Memory(a.root) as memory:
        memory.forget(a.entry("we use npm").id, purge=True)
    settle(a, b)
    assert b.texts() == ["arrives", "设备清单放在 NAS"] and not a.holds("we use npm")


def test_machines_that_sync_at_the_same_moment_all_get_through(tmp_path):
    remote, machines = bare(tmp_path / "remote.git"), [Machine(tmp_path / name) for name in "abcd"]
    for machine in machines:
        machine.add(f"from {machine.root.name}")
    with ThreadPoolExecutor(len(machines)) as pool:
        list(pool.map(lambda machine: machine.join(remote), machines))
    settle(*machines)
    assert machines[0].texts() == ["from a", "from b", "from c", "from d"]


def test_a_killed_process_and_the_locks_of_its_git_block_nothing(tmp_path):
    a, b, remote = pair(tmp_path)
    a.add("from a")
    hook = script(remote / "hooks" / "pre-receive", f"kill -9 $(cat {tmp_path}/pid); exit 1")
    code = (
        "import os, pathlib, sys; from pi_memory import _sync; "
        "from pi_memory._entries.store import Store, Folder;"
        "pathlib.Path(sys.argv[2]).write_text(str(os.getpid())); _sync.sync(Store(Folder(sys.argv[1])))"
    )
    assert subprocess.run([sys.executable, "-c", code, a.root, tmp_path / "pid"]).returncode == -9
    hook.unlink()
    for name in ("index", "HEAD", "config", "refs/fetched", "refs/outgoing"):
        (a.root / ".git" / f"{name}.lock").touch()
    b.add("from b")
    settle(b, a)
    assert {"from a", "from b"} < set(b.texts())


@pytest.mark.parametrize("harm", ["deleted", "emptied", "recreated"])
def test_a_lost_file_is_not_taken_for_forgotten_entries(tmp_path, harm):
    a, b, remote = pair(tmp_path)
    a.add("1", "2", "3")
    settle(a, b)
    a.main.write_text("") if harm == "emptied" else a.main.unlink()
    if harm == "recreated":
        a.add("new")
    with pytest.raises(PiMemoryError, match=r"MEMORY\.md is missing or emptied"):
        a.sync()
    assert set(a.join(remote).texts()) - {"new"} == set(b.texts())


def test_a_project_deleted_on_purpose_goes_everywhere_by_force(tmp_path):
    a, b, _ = pair(tmp_path)
    a.add("old work", scope="api-1")
    settle(a, b)
    shutil.rmtree(a.root / "projects" / "api-1")
    with pytest.raises(PiMemoryError, match="--force"):
        a.sync()
    a.sync(force=True)
    b.sync()
    assert b.store.scopes() == [""]


@pytest.mark.parametrize(
    ("name", "content", "cure"),
    [
        ("MEMORY.md", "- 清单".encode("gbk"), "Save it as UTF-8"),
        ("topic-memory.json", b'{"topics": [', "Repair"),
    ],
)
def test_an_unreadable_file_stops_the_sync_and_stays(tmp_path, name, content, cure):
    a, _, remote = pair(tmp_path)
    tip = git("-C", remote, "rev-parse", "HEAD")
    (a.root / name).write_bytes(content)
    with pytest.raises(PiMemoryError, match=f"{name}.*{cure}"):
        a.sync()
    assert (a.root / name).read_bytes() == content and git("-C", remote, "rev-parse", "HEAD") == tip


def test_a_rewound_or_replaced_remote_and_a_deleted_repo_lose_nothing(tmp_path):
    a, b, remote = pair(tmp_path)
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
