"""Run an agent once, to its end or its time-out, for an answer from its model."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pi_memory._errors import HelperError
from pi_memory._workspace.processes import run_to_end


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
    try:
        output, errors = run_to_end(child, stdin, timeout_ms / 1000)
    except subprocess.TimeoutExpired:
        raise TimeoutError from None  # its message would hold the command line
    return subprocess.CompletedProcess(command, child.returncode, output, errors)
