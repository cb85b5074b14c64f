"""The steps that change a scheduler. Each can be applied, or described for a dry run."""

import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pi_memory._errors import PiMemoryError
from pi_memory._workspace import files

_TIMEOUT_SECONDS = 20


class SchedulerStep(Protocol):
    """One change that installs or removes the daily job."""

    def describe(self) -> str:
        """What `apply` would do, in words that let the user do it by hand."""

    def apply(self) -> None:
        """Make the change. Raises PiMemoryError or OSError if it fails."""


@dataclass(frozen=True)
class WriteFile:
    """A step that creates or replaces a file."""

    path: Path
    text: str
    encoding: str = "utf-8"

    def describe(self) -> str:
        return "\n".join([f"Write {self.path}:", *self.text.splitlines(), ""])

    def apply(self) -> None:
        files.write(self.path, self.text.encode(self.encoding))


@dataclass(frozen=True)
class DeleteFile:
    """A step that deletes a file, if it exists."""

    path: Path

    def describe(self) -> str:
        return f"Delete {self.path}"

    def apply(self) -> None:
        self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class RunCommand:
    """A step that runs one of the scheduler's own programs."""

    command: tuple[str, ...]
    may_fail: bool = False
    """Whether to ignore a failure, as when unloading a job that may not be loaded."""
    stdin: bytes = b""

    def describe(self) -> str:
        return f"Run {shlex.join(self.command)}"

    def apply(self) -> None:
        result = self.attempt()
        if result.returncode and not self.may_fail:
            raise self.failure(result)

    def attempt(self) -> subprocess.CompletedProcess[bytes]:
        """Run the command and return its result. One that cannot start, or hangs, gives status 1."""
        try:
            return subprocess.run(
                self.command, input=self.stdin, capture_output=True, timeout=_TIMEOUT_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return subprocess.CompletedProcess(self.command, 1, b"", str(error).encode())

    def failure(self, result: subprocess.CompletedProcess[bytes]) -> PiMemoryError:
        """The error to raise for a failed `result`, quoting the program's own words."""
        said = " ".join((result.stderr or result.stdout).decode(errors="replace").split())[:300].rstrip(".")
        return PiMemoryError(
            f"`{shlex.join(self.command)}` failed: {said or f'exit {result.returncode}'}. "
            "Add --dry-run to see the steps, and take them by hand."
        )
