"""Wait for a program that we started, and leave nothing of it running past its time."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from pi_memory._workspace import windows


def run_to_end(process: "subprocess.Popen[bytes]", stdin: bytes, seconds: float) -> tuple[bytes, bytes]:
    """Feed a process, and return its output and its errors. It must have been given `start_new_session`.

    Raises `subprocess.TimeoutExpired`. Then, as after an interrupt, the process is ended with all that it
    started: git runs ssh, and an agent's program may be a wrapper script.
    """
    with process:
        try:
            return process.communicate(stdin, seconds)
        finally:
            if process.returncode is None:
                _kill_with_children(process.pid)


def _kill_with_children(pid: int) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            windows.kill_process_tree(pid)
        else:
            os.killpg(pid, signal.SIGKILL)
