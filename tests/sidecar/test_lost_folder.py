"""The memory folder stays private, and no sidecar outlives it."""

import os
import shutil
import signal
import threading
from contextlib import closing

import pytest

from pi_memory._workspace import files, log

from support.harness import until

TURN = {"session": "s", "prompt": "Where are the deploy notes kept?"}


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.fixture
def sidecar(terminal):
    """The process of a sidecar that has served a turn."""
    process = terminal.start_sidecar()
    terminal.json("remember", "The deploy notes are kept in the wiki")
    with closing(terminal.connect()) as frames:
        frames.call("preflight", **TURN, cwd=terminal.project)
        frames.call("settle", **TURN, cwd=terminal.project, reply="In the wiki.")
    until(lambda: terminal.json("topics", "list"))
    yield process
    process.kill()
    process.wait()


def delete(folder):
    """In one step, so that a background write cannot come between."""
    shutil.rmtree(folder.rename(folder.with_name("deleted")), ignore_errors=True)


@pytest.mark.parametrize("command", [("list",), ("status",), ("remember", "more")])
@pytest.mark.parametrize("left_out", [(), ("local",)])
def test_any_command_makes_a_restored_folder_private(terminal, command, left_out):
    terminal.json("remember", "a fact")
    backup = terminal.folder.rename(terminal.home / "backup")
    shutil.copytree(backup, terminal.folder, ignore=shutil.ignore_patterns(*left_out)).chmod(0o755)
    terminal.json(*command)
    assert mode(terminal.folder) == 0o700


def test_reading_leaves_alone_a_folder_that_holds_no_memory(terminal):
    terminal.json("list", "--agent-dir", terminal.project)
    assert mode(terminal.project) == 0o755


@pytest.mark.parametrize(
    "write",
    [
        lambda path: files.write(path, "x"),
        lambda path: files.append_lines(path, b"x\n"),
        lambda path: files.locked(path)(lambda: None)(),
        lambda path: log.topic_logger(path).warning("x"),
    ],
    ids=["write", "append", "lock", "log"],
)
def test_no_writer_makes_a_missing_folder_open_to_others(home, write):
    write(path := home / "memory" / "local" / "caps" / "file")
    assert [mode(folder) for folder in path.parents[:3]] == [0o700] * 3


@pytest.mark.slow
def test_a_running_sidecar_makes_its_folder_private_again(terminal, sidecar):
    terminal.folder.chmod(0o755)
    until(lambda: mode(terminal.folder) == 0o700)
    assert sidecar.poll() is None


@pytest.mark.slow
def test_stop_reaches_a_sidecar_whose_folder_was_deleted(terminal, sidecar):
    sidecar.send_signal(signal.SIGSTOP)  # or it might end by itself before `stop` looks
    delete(terminal.folder)
    threading.Timer(2, sidecar.send_signal, [signal.SIGCONT]).start()
    assert terminal.json("stop")["stopped"]
    assert sidecar.wait(60) == 0
    assert not terminal.folder.exists() or mode(terminal.folder) == 0o700  # a write may have been under way


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["deleted", "restored", "local", "socket"])
def test_a_sidecar_that_loses_its_folder_ends_and_the_next_one_serves(terminal, sidecar, loss):
    folder = terminal.folder
    if loss == "restored":
        backup = folder.rename(terminal.home / "backup")
        left_out = shutil.ignore_patterns("*.sock", "*.tmp", "*-wal", "*-shm")
        shutil.copytree(backup, folder, ignore=left_out, dirs_exist_ok=True).chmod(0o755)
    elif loss == "socket":
        (folder / "memory.sock").unlink()
    else:
        delete(folder / "local" if loss == "local" else folder)
    assert sidecar.wait(60) == 0
    terminal.json("remember", "The deploy notes are kept in the wiki")
    with closing(terminal.sidecar()) as frames:
        assert "wiki" in frames.call("preflight", **TURN, marks=[], cwd=terminal.project)["message"]
    assert mode(folder) == 0o700


@pytest.mark.slow
def test_a_sidecar_on_its_way_out_leaves_its_successor_alone(terminal, sidecar):
    sidecar.send_signal(signal.SIGSTOP)
    delete(terminal.folder)
    successor = terminal.start_sidecar()
    terminal.connect().close()
    sidecar.send_signal(signal.SIGCONT)
    assert sidecar.wait(60) == 0
    assert terminal.json("status")["sidecar"]["pid"] == successor.pid
    assert terminal.json("stop")["stopped"] and successor.wait(60) == 0
