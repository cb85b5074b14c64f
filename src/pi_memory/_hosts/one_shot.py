"""Run an agent once, to its end or its time-out, for an answer from its model."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pi_memory._errors import HelperError
from pi_memory._workspace import windows


def find_program(name: str, environment: Mapping[str, str]) -> str | None:
    """The agent's program: the one that NAME_BIN names, or else the one on PATH."""
    found = shutil.which(environment.get(f"{name.upper()}_BIN") or name, path=environment.get("PATH"))
    return found and os.path.abspath(found)


@contextmanager
def empty_folder() -> Iterator[Path]:
    """A private folder to run in, where the agent finds no project's files or settings."""
    with tempfile.TemporaryDirectory(prefix="pi-memory-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def run(
    command: Sequence[str], cwd: Path, environment: Mapping[str, str], stdin: bytes, timeout_ms: int
) -> subprocess.CompletedProcess[bytes]:
    """Raises `HelperError` if it does not start, and `TimeoutError`."""
    pipe, env = subprocess.PIPE, {**environment, "PWD": str(cwd)}
    try:
        child = subprocess.Popen(
            command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise HelperError(f"{Path(command[0]).name} did not start: {error}") from None
    with child:
        try:
            output, errors = child.communicate(stdin, timeout_ms / 1000)
        except subprocess.TimeoutExpired:
            raise TimeoutError from None  # its message would hold the command line
        finally:
            if child.returncode is None:
                _kill_with_children(child)
    return subprocess.CompletedProcess(command, child.returncode, output, errors)


def _kill_with_children(child: subprocess.Popen[bytes]) -> None:
    """End the whole process group, since the program may be a wrapper script."""
    with suppress(OSError):
        if sys.platform == "win32":
            windows.kill_process_tree(child.pid)
        else:
            os.killpg(child.pid, signal.SIGKILL)
