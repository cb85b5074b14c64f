"""Upkeep clears the copies that a killed write leaves behind."""

import os
import sys

import pytest

KILLED_AT_RENAME = """
import os, runpy, signal
real = os.replace
os.replace = lambda old, new: os.kill(os.getpid(), signal.SIGKILL) if "MEMORY" in str(new) else real(old, new)
runpy.run_module("pi_memory", run_name="__main__")
"""


@pytest.mark.slow
@pytest.mark.parametrize("command", ["maintenance", "consolidate"])
@pytest.mark.parametrize("where", ["--global", "--project", "linked"])
def test_upkeep_clears_what_a_killed_write_staged(machine, terminal, tmp_path, command, where):
    one = machine("a")
    one.add("a fact")
    if where == "linked":
        one.main.symlink_to(one.main.rename(tmp_path / "MEMORY-elsewhere.md"))
    (own := tmp_path / ".notes.md.0123abcd.tmp").write_text("not ours")
    arguments = "remember", "new", where.replace("linked", "--global"), "--agent-dir", one.root
    assert terminal.run(sys.executable, "-c", KILLED_AT_RENAME, *arguments).returncode == -9
    leftovers = set(tmp_path.rglob(".*.tmp"))
    assert leftovers - {own}
    one(command, "--dry-run")
    assert set(tmp_path.rglob(".*.tmp")) == leftovers
    one(command)
    assert list(tmp_path.rglob(".*.tmp")) == [own]


def test_a_copy_that_may_still_be_in_use_is_left_until_it_is_old(machine):
    one = machine("a")
    one.add("a fact")
    (staged := one.root / "local" / "caps" / ".global.json.0123abcd.tmp").touch()
    one("maintenance")
    assert staged.exists()
    os.utime(staged, (0, 0))
    one("maintenance")
    assert not staged.exists()
