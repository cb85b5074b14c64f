"""The daily job, whatever runs it: its command, its environment and its log files."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pi_memory._errors import PiMemoryError
from pi_memory._safety.terminal import printable
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.settings import Settings

HOUR = 3
DESCRIPTION = "pi-memory daily maintenance"
_PROGRAMS = ("pi", "node", "git", "python3")
# Without these the job would build a second environment and fetch the model again.
_CACHES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE")


@dataclass(frozen=True)
class DailyJob:
    """What a scheduler is to run each day: the command, and the only variables that it will see."""

    folder: Folder
    command: tuple[str, ...]
    environment: dict[str, str]

    @property
    def log(self) -> str:
        """The file that takes the job's standard output."""
        return str(self.folder.logs / "maintenance.log")

    @property
    def error_log(self) -> str:
        """The file that takes the job's standard error."""
        return str(self.folder.logs / "maintenance.err.log")

    def shell_line(self, quote: Callable[[str], str]) -> str:
        """The job as one line for sh, with each word passed through `quote`."""
        words = [f"{name}={quote(value)}" for name, value in self.environment.items()]
        words += map(quote, self.command)
        return f"{' '.join(words)} >>{quote(self.log)} 2>>{quote(self.error_log)}"


def daily_job(folder: Folder, settings: Settings, command: Sequence[str]) -> DailyJob:
    """The job that maintains `folder`, where `command` runs our CLI.

    Raises PiMemoryError for a path with a line break or a control character, which no scheduler can hold.
    """
    environment = {"PATH": _search_path()}
    if settings.pi_dir not in (Path(), Path.home() / ".pi" / "agent"):
        environment["PI_CODING_AGENT_DIR"] = os.path.abspath(settings.pi_dir)
    if settings.env_file:
        environment["PI_MEMORY_ENV_FILE"] = os.path.abspath(os.path.expanduser(settings.env_file))
    environment |= {name: os.path.abspath(os.environ[name]) for name in _CACHES if os.environ.get(name)}
    program = os.path.abspath(shutil.which(command[0]) or command[0])
    words = (program, *command[1:], "maintenance", "--cron", "--agent-dir", str(folder.root))
    for word in (*words, *environment.values()):
        if "\n" in word or printable(word) != word:
            raise PiMemoryError(f"A scheduler cannot take {word!r}. Rename it in plain UTF-8, on one line.")
    return DailyJob(folder, words, environment)


def _search_path() -> str:
    """The job's PATH: only the folders of the programs that it runs, so that every shell gives the same."""
    found = [os.path.dirname(path) for name in _PROGRAMS if (path := shutil.which(name))]
    ours = [
        folder for folder in os.get_exec_path() if os.path.normpath(folder) in map(os.path.normpath, found)
    ]
    system = [os.path.expandvars(r"%SystemRoot%\System32")] if os.name == "nt" else ["/usr/bin", "/bin"]
    # Node's version managers give each shell a link of its own, which goes when the shell does.
    return os.pathsep.join(dict.fromkeys([*map(os.path.realpath, ours), *system]))
