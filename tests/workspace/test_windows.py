"""What is done for Windows, as far as another system can show it: with its refusals and programs imitated."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest

from pi_memory._workspace import processes, windows


@pytest.mark.parametrize(("refusals", "saved"), [(3, True), (1000, False)])
def test_a_write_waits_for_a_reader_to_close_the_file_but_not_for_ever(
    terminal, monkeypatch, refusals, saved
):
    terminal.cli("remember", "--global", "first")
    replace, left = os.replace, iter(range(refusals))

    def refuse_while_open(source, target):
        if str(target).endswith("MEMORY.md") and next(left, None) is not None:
            raise PermissionError(13, "Access is denied", str(target))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refuse_while_open)
        patch.setattr(windows, "IS_WINDOWS", True)
        patch.setattr(windows, "time", SimpleNamespace(sleep=lambda _: None))
        done = terminal.cli("remember", "--global", "second")
    assert (done.returncode == 0) == saved and ("Access is denied" in done.stderr) != saved
    assert ("second" in (terminal.folder / "MEMORY.md").read_text()) == saved


def test_a_time_out_has_taskkill_end_the_whole_tree(home, monkeypatch):
    taskkill = home / "System32" / "taskkill.exe"
    taskkill.parent.mkdir()
    taskkill.write_text(f'#!/bin/sh\necho "$@" >"{home}/called"\n')
    taskkill.chmod(0o755)
    monkeypatch.setenv("SYSTEMROOT", str(home))
    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="win32"))
    with subprocess.Popen([sys.executable, "-c", ""]) as child:
        processes._kill_with_children(child.pid)
    assert (home / "called").read_text() == f"/F /T /PID {child.pid}\n"


def test_sqlite_takes_the_uri_of_a_file_on_a_share(home):
    assert windows.sqlite_uri(PureWindowsPath(r"C:\a b\x.db")) == "file:///C:/a%20b/x.db"
    # Here //tmp/folder/file is an ordinary path, so real SQLite can open what has the form of a share.
    uri = windows.sqlite_uri(PureWindowsPath(f"/{home}/记忆 #1.db"))
    with closing(sqlite3.connect(f"{uri}?mode=rwc", uri=True)) as database:
        database.execute("CREATE TABLE t (x)")
    assert (home / "记忆 #1.db").exists()


def test_the_cmd_link_holds_other_characters_only_where_it_is_read_as_utf_8():
    lines = windows.batch_file([r"C:\Users\张三\python.exe", r"D:\100% & co\pi-memory"], "ours").split("\r\n")
    (at,) = [number for number, line in enumerate(lines) if not line.isascii()]
    assert lines[at].endswith(r'"C:\Users\张三\python.exe" "D:\100%% & co\pi-memory"')
    assert lines[at - 1].startswith("chcp 65001") and lines[at + 1].startswith("chcp %_code_page%")
    assert "chcp" not in windows.batch_file([r"C:\Python\python.exe"], "ours")
