"""This copy of pi-memory: where its files are, and how it is run."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).absolute().parent.parent
EXTENSION = PACKAGE / "extension"
WRITTEN_BY_INSTALL = "Written by `pi-memory install`"


def launcher() -> Path | None:
    """bin/pi-memory, when this copy is a checkout."""
    path = PACKAGE.parent.parent / "bin" / "pi-memory"
    return path if PACKAGE.parent.name == "src" and path.is_file() else None


def is_in_launchers_environment() -> bool:
    """Whether this Python is the one that the launcher built, which an update replaces."""
    return Path(sys.prefix, "built").exists()


def command() -> list[str]:
    """What runs the CLI, also after an update has given a checkout a new environment."""
    path = launcher()
    return (
        [os.path.realpath(sys.executable), str(path)] if path else [sys.executable, "-P", "-m", "pi_memory"]
    )


def command_line() -> str:
    """The shortest thing that a user can type to run the CLI."""
    path = launcher() or Path(sys.executable).with_name("pi-memory")
    if os.name == "nt":
        return subprocess.list2cmdline(command())
    if os.path.realpath(shutil.which("pi-memory") or "") == os.path.realpath(path):
        return "pi-memory"
    return shlex.join([str(path)] if path.exists() else command())


def is_ours(path: Path) -> bool:
    """Whether `pi-memory install` wrote this file, so that we may replace or remove it."""
    return path.is_file() and WRITTEN_BY_INSTALL.encode() in path.read_bytes()
