"""The daily job: its files read by real parsers, and installed against stand-ins for the schedulers."""

import json
import os
import plistlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from support import ROOT

AWKWARD = '我的 记忆 100%h $HOME it\'s "q" a&b <c> d=e \\% \\\\ `f` #g'
SYSTEMD_ANALYZE = shutil.which("systemd-analyze")
STAND_IN = """#!/bin/sh
name=${0##*/}
[ "$name" = git ] && exit 128
echo "$name $*" >>"$HOME/calls"
if [ -e "$HOME/$name-fails" ]; then echo "$name: permission denied" >&2; exit 1; fi
case "$name $1" in
"crontab -l") [ -e "$HOME/table" ] || { echo "no crontab for you" >&2; exit 1; }; /bin/cat "$HOME/table" ;;
"crontab -") /bin/cat >"$HOME/table" ;;
"launchctl bootout") exit 3 ;;
esac
"""
PYTHON = f"""#!{sys.executable}
import json, os, sys
print(json.dumps([sys.argv[1:], dict(os.environ)]))
print("warned", file=sys.stderr)
"""


class Machine:
    """A home folder with awkward paths, and a PATH that holds stand-ins alone.

    The Python that the job will run is a stand-in too, which prints its arguments and environment.
    """

    def __init__(self, terminal, monkeypatch):
        self.terminal, self.env, self.monkeypatch = terminal, terminal.env, monkeypatch
        self.home = home = terminal.home
        self.bin, self.tools = home / "bin", home.resolve() / AWKWARD / "tools"
        for folder, names in (
            (self.bin, ["launchctl", "systemctl", "crontab", "schtasks"]),
            (self.tools, ["pi", "node", "git", "python", "newer-python"]),
        ):
            folder.mkdir(parents=True)
            for name in names:
                (folder / name).write_text(PYTHON if "python" in name else STAND_IN)
                (folder / name).chmod(0o755)
        self.python, self.folder = self.tools / "python", home / AWKWARD / "memory"
        self.logs = self.folder / "logs"
        launcher = str(ROOT / "bin" / "pi-memory")
        self.arguments = [launcher, "maintenance", "--cron", "--agent-dir", str(self.folder)]
        self.plist = home / "Library/LaunchAgents/com.pi.memory.maintenance.plist"
        self.units, self.table = home / ".config/systemd/user", home / "table"
        self.env.clear()
        self.env |= {
            "HOME": str(home),
            "PATH": f"{self.bin}:{self.tools}",
            "PI_CODING_AGENT_DIR": str(home / AWKWARD / "pi"),
        }

    def cli(self, *args, platform="linux"):
        with self.monkeypatch.context() as patch:
            patch.setattr(sys, "executable", str(self.python))
            if platform == "win32":  # the standard library would reach for Windows' own modules
                patch.setattr("pi_memory._scheduler.schedule.sys", SimpleNamespace(platform=platform))
            else:
                patch.setattr(sys, "platform", platform)
            return self.terminal.cli("--agent-dir", self.folder, *args)

    def say(self, *args, **options):
        """Run a command that must succeed, and return what it printed."""
        done = self.cli(*args, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, *args):
        done = self.cli(*args)
        assert done.returncode == 1
        return done.stderr

    def calls(self):
        path = self.home / "calls"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return lines

    def assert_runs(self, command):
        subprocess.run(command, env={}, check=True)
        arguments, environment = json.loads((self.logs / "maintenance.log").read_text().splitlines()[-1])
        assert arguments == self.arguments
        assert environment["PI_CODING_AGENT_DIR"] == str(self.home / AWKWARD / "pi")
        assert shutil.which("pi", path=environment["PATH"]) == str(self.tools / "pi")
        assert (self.logs / "maintenance.err.log").read_text().endswith("warned\n")


@pytest.fixture
def machine(terminal, monkeypatch):
    return Machine(terminal, monkeypatch)


def test_launchd_gets_a_daily_agent_and_loses_the_old_labels(machine):
    machine.plist.parent.mkdir(parents=True)
    for label in ("dev.pi.memory-consolidate", "com.pi.memory.consolidate", "org.other"):
        machine.plist.with_name(f"{label}.plist").touch()
    machine.say("scheduler", "sync", platform="darwin")
    agent = plistlib.loads(machine.plist.read_bytes())
    assert agent["Label"] == machine.plist.stem
    assert agent["ProgramArguments"] == [str(machine.python), *machine.arguments]
    assert agent["StartCalendarInterval"] == {"Hour": 3, "Minute": 0}
    assert agent["StandardErrorPath"] == str(machine.logs / "maintenance.err.log")
    assert Path(agent["StandardOutPath"]).parent.is_dir()
    assert {path.stem for path in machine.plist.parent.iterdir()} == {agent["Label"], "org.other"}
    calls = machine.calls()
    assert f"launchctl bootout gui/{os.getuid()}/dev.pi.memory-consolidate" in calls
    assert calls[-1] == f"launchctl bootstrap gui/{os.getuid()} {machine.plist}"


def test_init_schedules_the_job_on_macos_alone_and_only_on_a_change(machine):
    machine.say("init", platform="linux")
    assert not machine.calls()
    machine.say("init", platform="darwin")
    assert machine.calls()
    (machine.home / "this-shell").symlink_to(machine.tools)
    machine.env["PATH"] = f"{machine.home}/venv:{machine.bin}:{machine.home}/this-shell"
    machine.say("init", platform="darwin")
    assert not machine.calls()
    machine.python = machine.tools / "newer-python"
    machine.say("init", platform="darwin")
    assert str(machine.python) in plistlib.loads(machine.plist.read_bytes())["ProgramArguments"]


def test_init_logs_a_failure_to_schedule(machine):
    (machine.home / "launchctl-fails").touch()
    machine.say("init", platform="darwin")
    assert "permission denied" in (machine.logs / "maintenance.err.log").read_text()


def test_a_removed_job_stays_removed_until_the_user_syncs(machine):
    machine.say("scheduler", "sync", platform="darwin")
    machine.say("scheduler", "remove", platform="darwin")
    machine.say("init", platform="darwin")
    assert not machine.plist.exists()
    machine.say("scheduler", "sync", platform="darwin")
    machine.plist.unlink()
    machine.say("init", platform="darwin")
    assert machine.plist.exists()


def test_systemd_gets_a_timer_whose_command_runs(machine):
    assert "systemd" in machine.say("scheduler", "sync")
    assert machine.calls()[-1] == "systemctl --user enable --now pi-memory-maintenance.timer"
    service = (machine.units / "pi-memory-maintenance.service").read_text()
    line = re.search("^ExecStart=(.*)", service, re.M)[1]
    assert not re.search("[%$]", re.sub(r"%%|\$\$", "", line))
    machine.assert_runs(shlex.split(line.replace("%%", "%").replace("$$", "$")))
    if SYSTEMD_ANALYZE:
        units = sorted(machine.units.iterdir())
        verdict = subprocess.run([SYSTEMD_ANALYZE, "verify", *units], capture_output=True, text=True)
        assert verdict.returncode == 0
        assert "pi-memory" not in verdict.stdout + verdict.stderr


@pytest.mark.parametrize("unescaped", ["$^", r"\\(%)", r"\\([%\\])"], ids=["busybox", "cronie", "debian"])
def test_without_a_user_manager_cron_gets_a_line_that_sh_runs(machine, unescaped):
    (machine.home / "systemctl-fails").touch()
    machine.say("scheduler", "sync")
    *when, command = machine.table.read_text().split(" ", 5)
    assert when == ["0", "3", "*", "*", "*"]
    assert "%" not in re.sub(r"\\.", "", command)
    machine.assert_runs(["/bin/sh", "-c", re.sub(unescaped, lambda match: match[1], command)])


def test_other_crontab_lines_are_kept_byte_for_byte(machine):
    theirs = b'MAILTO=""\n\n# caf\xe9\r\n5 * * * * pi-memory status'
    machine.table.write_bytes(theirs)
    machine.say("scheduler", "sync", "--kind", "cron")
    machine.python = machine.tools / "newer-python"
    machine.say("scheduler", "sync", "--kind", "cron")
    assert machine.table.read_bytes().count(b"--cron") == 1
    machine.say("scheduler", "remove", "--kind", "cron")
    assert machine.table.read_bytes() == theirs + b"\n"


def test_a_crontab_that_cannot_be_read_is_not_written(machine):
    (machine.home / "crontab-fails").touch()
    assert "permission denied" in machine.refusal("scheduler", "sync", "--kind", "cron")
    assert machine.calls() == ["crontab -l"]


def test_remove_on_linux_clears_both_schedulers(machine):
    machine.say("scheduler", "sync", "--kind", "systemd")
    machine.say("scheduler", "sync", "--kind", "cron")
    machine.say("scheduler", "remove")
    assert "systemctl --user disable --now pi-memory-maintenance.timer" in machine.calls()
    assert not list(machine.units.iterdir())
    assert machine.table.read_text() == ""


def test_windows_gets_a_daily_task_that_runs_a_batch_file(machine):
    machine.folder = machine.home / "记忆 100% & co"
    machine.say("scheduler", "sync", platform="win32")
    definition, batch = (
        machine.folder / "local" / "maintenance.xml",
        machine.folder / "local" / "maintenance.cmd",
    )
    assert machine.calls() == [f"schtasks /Create /TN PiMemoryMaintenance /XML {definition} /F"]
    task = ElementTree.parse(definition)
    assert task.findtext(".//{*}DaysInterval") == "1"
    assert task.findtext(".//{*}WorkingDirectory") == str(batch.parent)
    assert task.findtext(".//{*}Arguments").endswith(batch.name)
    assert f'"--agent-dir" "{machine.home}/记忆 100%% & co" >>' in batch.read_text()
    machine.say("scheduler", "remove", platform="win32")
    assert machine.calls() == ["schtasks /Delete /TN PiMemoryMaintenance /F"]
    assert not definition.exists() and not batch.exists()


@pytest.mark.parametrize("kind", ["launchd", "systemd", "cron", "windows"])
def test_a_dry_run_changes_nothing_and_shows_no_key(machine, kind):
    machine.env["PI_MEMORY_SKIP_SCHEDULER_SYNC"] = "1"
    machine.env["PI_MEMORY_HELPER_API_KEY"] = "not-for-the-job"
    machine.env["PI_MEMORY_ENV_FILE"] = "mine.env"
    (machine.terminal.project / "mine.env").touch()
    before = set(machine.home.rglob("*"))
    shown = machine.say("scheduler", "sync", "--kind", kind, "--dry-run")
    assert "--cron" in shown and str(machine.terminal.project / "mine.env") in shown
    assert "not-for-the-job" not in shown
    assert "maintenance" in machine.say("scheduler", "remove", "--kind", kind, "--dry-run").lower()
    assert not machine.calls() and set(machine.home.rglob("*")) == before


def test_the_skip_setting_holds(machine):
    machine.env["PI_MEMORY_SKIP_SCHEDULER_SYNC"] = "1"
    assert "SKIP_SCHEDULER_SYNC" in machine.say("scheduler", "sync")
    assert "SKIP_SCHEDULER_SYNC" in machine.say("scheduler", "remove")
    machine.say("init", platform="darwin")
    assert not machine.calls() and not machine.plist.exists()


def test_settings_that_the_job_will_not_see_are_named(machine):
    machine.env["PI_MEMORY_HELPER_MODEL"] = "off"
    assert "does not see this shell's PI_MEMORY_HELPER_MODEL" in machine.say("scheduler", "sync")


@pytest.mark.parametrize("flags", [[], ["--dry-run"]], ids=["real", "dry run"])
@pytest.mark.parametrize(
    ("name", "cure"),
    [
        *((name, "/login") for name in ("DEEPSEEK_API_KEY", "ANTHROPIC_OAUTH_TOKEN", "AWS_PROFILE")),
        *((name, "httpProxy") for name in ("https_proxy", "HTTP_PROXY", "all_proxy")),
        ("PI_MEMORY_HELPER_API_KEY", "pi-memory.env"),
    ],
)
def test_keys_and_proxies_that_the_job_will_not_see_are_named_but_never_shown(machine, name, cure, flags):
    assert "does not see" not in machine.say("scheduler", "sync", *flags)
    machine.env[name] = "for-this-shell-only"
    said = machine.say("scheduler", "sync", *flags)
    assert said.count("does not see") == 1 and f"this shell's {name}." in said and cure in said
    assert "for-this-shell-only" not in said + "".join(map(Path.read_text, machine.units.glob("*")))


def test_what_cannot_be_scheduled_is_refused_before_any_write(machine):
    (machine.bin / "launchctl").unlink()
    assert "`launchctl` is not on the PATH" in machine.refusal("scheduler", "sync", "--kind", "launchd")
    assert "launchd, systemd, cron, windows" in machine.refusal("scheduler", "sync", "--kind", "at")
    machine.folder = machine.home / "two\nlines"
    assert "on one line" in machine.refusal("scheduler", "sync", "--kind", "cron")
    assert not machine.plist.exists() and not machine.calls()
