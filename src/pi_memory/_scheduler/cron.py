"""Any Unix: one marked line in the user's crontab."""

import shlex
from dataclasses import dataclass

from pi_memory._scheduler.job import DESCRIPTION, HOUR, DailyJob
from pi_memory._scheduler.steps import RunCommand, SchedulerStep

_MARK = f" # {DESCRIPTION}"
_NO_TABLE = (b"no crontab", b"no such file")


@dataclass(frozen=True)
class _SetCrontabLine:
    """A step that sets or removes our line in the user's crontab, and keeps all others."""

    line: str
    """Replaces our line; empty removes it."""

    def describe(self) -> str:
        if self.line:
            return f"Put this line in the crontab, and keep the others:\n{self.line}"
        return f"Take the line marked `{_MARK.strip()}` out of the crontab"

    def apply(self) -> None:
        listing = RunCommand(("crontab", "-l"))
        old = listing.attempt()
        # A table that cannot be read must not pass for an empty one: writing would wipe it.
        if old.returncode and not any(words in old.stderr.lower() for words in _NO_TABLE):
            raise listing.failure(old)
        lines = old.stdout.removesuffix(b"\n").split(b"\n") if old.stdout else []
        new = [line for line in lines if not line.rstrip().endswith(_MARK.encode())]
        new += [self.line.encode()] if self.line else []
        if new != lines:
            RunCommand(("crontab", "-"), stdin=b"".join(line + b"\n" for line in new)).apply()


def install(job: DailyJob) -> list[SchedulerStep]:
    """The steps that put our line into the crontab, replacing an earlier one."""
    return [_SetCrontabLine(f"0 {HOUR} * * * {job.shell_line(_quote)}{_MARK}")]


def uninstall(job: DailyJob) -> list[SchedulerStep]:
    """The steps that take our line out of the crontab."""
    return [_SetCrontabLine("")]


def _quote(word: str) -> str:
    """Quote a word for sh inside a crontab.

    Cron reads % as a line end, so it is escaped. Some crons halve a doubled backslash and others do not, so
    backslashes go outside the quotes, where sh gives the same word either way.
    """
    return "\\%".join(shlex.quote(part).replace("\\", "\\''") for part in word.split("%"))
