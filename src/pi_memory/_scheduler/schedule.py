"""Choose a scheduler, and install, preview or remove the daily job."""

import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pi_memory._errors import PiMemoryError, describe
from pi_memory._scheduler import cron, launchd, systemd, windows
from pi_memory._scheduler.job import HOUR, DailyJob, daily_job
from pi_memory._scheduler.steps import SchedulerStep
from pi_memory._scheduler.unseen import unseen_variable_warnings
from pi_memory._workspace import files
from pi_memory._workspace.env_file import PREFIX
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.log import job_error_logger
from pi_memory._workspace.settings import Settings


class _Scheduler(NamedTuple):
    """One kind of system scheduler: its name for messages, the program it needs, and its steps."""

    name: str
    program: str
    install: Callable[[DailyJob], list[SchedulerStep]]
    uninstall: Callable[[DailyJob], list[SchedulerStep]]


_SCHEDULERS = {
    "launchd": _Scheduler("launchd", "launchctl", launchd.install, launchd.uninstall),
    "systemd": _Scheduler("systemd", "systemctl", systemd.install, systemd.uninstall),
    "cron": _Scheduler("cron", "crontab", cron.install, cron.uninstall),
    "windows": _Scheduler("Task Scheduler", "schtasks", windows.install, windows.uninstall),
}
KINDS = tuple(_SCHEDULERS)
_BY_PLATFORM = {"darwin": "launchd", "win32": "windows"}
_SKIPPED = f"Skipped: {PREFIX}SKIP_SCHEDULER_SYNC is set. Unset it to change the scheduler."


def sync(
    folder: Folder,
    settings: Settings,
    command: Sequence[str],
    *,
    dry_run: bool = False,
    kind: str | None = None,
) -> str:
    """Install or update the daily job, and return what to tell the user.

    `command` runs our CLI. `kind` is one of KINDS, by default this system's. With `dry_run` the steps are
    only described. Raises PiMemoryError if the scheduler is missing or refuses.
    """
    if settings.skip_scheduler_sync and not dry_run:
        return _SKIPPED
    scheduler = _scheduler(
        kind or _BY_PLATFORM.get(sys.platform) or ("systemd" if systemd.is_available() else "cron")
    )
    job = daily_job(folder, settings, command)
    steps, warnings = scheduler.install(job), unseen_variable_warnings(job, settings)
    if dry_run:
        return "\n".join([_preview(steps), *warnings])
    if not shutil.which(scheduler.program):
        raise PiMemoryError(
            f"Cannot schedule with {scheduler.name}: `{scheduler.program}` is not on the PATH. "
            "Install it, or do without: the same upkeep runs while you use an agent."
        )
    with folder.lock("scheduler"):
        for step in steps:
            step.apply()
        _removed_marker(folder).unlink(missing_ok=True)
    done = f"{scheduler.name} will run maintenance daily at {HOUR:02}:00, and log to {job.log}."
    return "\n".join([done, *warnings])


def remove(
    folder: Folder,
    settings: Settings,
    command: Sequence[str],
    *,
    dry_run: bool = False,
    kind: str | None = None,
) -> str:
    """Remove the daily job, and keep `sync_quietly` from bringing it back.

    The arguments, result and errors are those of `sync`.
    """
    if settings.skip_scheduler_sync and not dry_run:
        return _SKIPPED
    # On Linux either may hold it: a user's manager answers in some logins and not in others.
    kind = kind or _BY_PLATFORM.get(sys.platform)
    schedulers = [_scheduler(name) for name in ([kind] if kind else ["systemd", "cron"])]
    job = daily_job(folder, settings, command)
    steps = [
        step for one in schedulers if dry_run or shutil.which(one.program) for step in one.uninstall(job)
    ]
    if dry_run:
        return _preview(steps)
    with folder.lock("scheduler"):
        for step in steps:
            step.apply()
        files.write(_removed_marker(folder), "")
    return "No daily maintenance is scheduled now. `pi-memory scheduler sync` brings it back."


def sync_quietly(folder: Folder, settings: Settings, command: Sequence[str]) -> None:
    """On macOS, install or update the job unless the user removed it. A failure is logged, not raised."""
    if _BY_PLATFORM.get(sys.platform) != "launchd" or settings.skip_scheduler_sync:
        return
    try:
        # Of several sessions that start at once, one does it and the others do not wait.
        with suppress(files.Busy), folder.lock("scheduler", timeout=0):
            if not _removed_marker(folder).exists() and not launchd.is_current(
                daily_job(folder, settings, command)
            ):
                sync(folder, settings, command)
    except Exception as error:
        job_error_logger(folder).exception("scheduler sync: %s", describe(error))


def _scheduler(kind: str) -> _Scheduler:
    if kind not in _SCHEDULERS:
        raise PiMemoryError(f"{kind!r} is not a scheduler. Choose one of {', '.join(KINDS)}.")
    return _SCHEDULERS[kind]


def _preview(steps: list[SchedulerStep]) -> str:
    return "\n".join(
        ["Dry run: nothing was changed. The steps would be:", "", *(step.describe() for step in steps)]
    )


def _removed_marker(folder: Folder) -> Path:
    return folder.local / "scheduler-removed"
