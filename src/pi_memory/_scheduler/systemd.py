"""Linux: a systemd user timer."""

import os
import shlex
from pathlib import Path

from pi_memory._scheduler.job import DESCRIPTION, HOUR, DailyJob
from pi_memory._scheduler.steps import DeleteFile, RunCommand, SchedulerStep, WriteFile

_SERVICE, _TIMER = "pi-memory-maintenance.service", "pi-memory-maintenance.timer"
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$"})


def is_available() -> bool:
    """Whether this login can reach the user's systemd manager."""
    return _systemctl("show-environment").attempt().returncode == 0


def install(job: DailyJob) -> list[SchedulerStep]:
    """The steps that write the service and its timer, and start the timer."""
    # Through sh, because systemd refuses a program whose path holds a quote or a backslash.
    line = job.shell_line(shlex.quote).translate(_ESCAPES)
    unit = f"[Unit]\nDescription={DESCRIPTION}\n\n"
    service = f'[Service]\nType=oneshot\nNice=10\nExecStart=/bin/sh -c "{line}"\n'
    timer = (
        f"[Timer]\nOnCalendar=*-*-* {HOUR:02}:00:00\nPersistent=true\n\n[Install]\nWantedBy=timers.target\n"
    )
    return [
        WriteFile(_units() / _SERVICE, unit + service),
        WriteFile(_units() / _TIMER, unit + timer),
        _systemctl("daemon-reload"),
        _systemctl("enable", "--now", _TIMER),
    ]


def uninstall(job: DailyJob) -> list[SchedulerStep]:
    """The steps that stop the timer and delete both units."""
    # The link too: `disable` cannot remove it where the user's manager does not answer.
    names = (f"timers.target.wants/{_TIMER}", _TIMER, _SERVICE)
    return [
        _systemctl("disable", "--now", _TIMER, may_fail=True),
        *(DeleteFile(_units() / name) for name in names),
        _systemctl("daemon-reload", may_fail=True),
    ]


def _units() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user")


def _systemctl(*arguments: str, may_fail: bool = False) -> RunCommand:
    return RunCommand(("systemctl", "--user", *arguments), may_fail)
