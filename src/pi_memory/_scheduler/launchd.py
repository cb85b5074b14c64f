"""macOS: a launchd agent."""

import os
import plistlib
from pathlib import Path

from pi_memory._scheduler.job import HOUR, DailyJob
from pi_memory._scheduler.steps import DeleteFile, RunCommand, SchedulerStep, WriteFile

LABEL = "com.pi.memory.maintenance"
_OLD_LABELS = ("dev.pi.memory-consolidate", "com.pi.memory.consolidate")


def install(job: DailyJob) -> list[SchedulerStep]:
    """The steps that write and load the agent, and remove those of the original extension's labels."""
    steps = [step for label in _OLD_LABELS for step in (_unload(label), DeleteFile(_file(label)))]
    load = RunCommand(("launchctl", "bootstrap", _domain(), str(_file(LABEL))))
    return [*steps, _unload(LABEL), WriteFile(_file(LABEL), _plist(job)), load]


def uninstall(job: DailyJob) -> list[SchedulerStep]:
    """The steps that unload and delete the agent, under its current and older labels."""
    return [step for label in (*_OLD_LABELS, LABEL) for step in (_unload(label), DeleteFile(_file(label)))]


def is_current(job: DailyJob) -> bool:
    """Whether the installed agent is exactly `job`, and none is left under an older label."""
    if any(_file(label).exists() for label in _OLD_LABELS) or not _file(LABEL).exists():
        return False
    return _file(LABEL).read_bytes() == _plist(job).encode()


def _plist(job: DailyJob) -> str:
    agent = {
        "Label": LABEL,
        "ProgramArguments": job.command,
        "EnvironmentVariables": job.environment,
        "WorkingDirectory": str(Path.home()),
        "StartCalendarInterval": {"Hour": HOUR, "Minute": 0},
        "StandardOutPath": job.log,
        "StandardErrorPath": job.error_log,
        "ProcessType": "Background",
    }
    return plistlib.dumps(agent).decode()


def _file(label: str) -> Path:
    return Path.home() / "Library" / "LaunchAgents" / f"{label}.plist"


def _unload(label: str) -> SchedulerStep:
    return RunCommand(("launchctl", "bootout", f"{_domain()}/{label}"), may_fail=True)


def _domain() -> str:
    # Windows has no user ids, and can still preview these steps.
    return f"gui/{os.getuid() if os.name == 'posix' else 'UID'}"
