"""The memory folder: where each of its files is."""

import os
import secrets
import stat
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pi_memory._workspace import files

GLOBAL = ""
"""The global scope's id. A project's is the name of its folder."""
TEAM_FOLDER = ".pi-memory"
"""At a repository's root."""
TEAM_PREFIX = "@team-"
"""Begins the id of a team scope, of which each checkout has its own. No project's id can."""


class TeamPlace(NamedTuple):
    """Where a team scope is."""

    path: Path
    own_scopes: tuple[str, ...]
    """The user's scopes in that checkout, to which the team's entries yield."""


def is_team(scope_id: str) -> bool:
    """Whether a scope is a repository's team file."""
    return scope_id.startswith(TEAM_PREFIX)


def is_link(team_file: Path) -> bool:
    """Whether a file of a team's folder, or that folder, is a link."""
    above = os.path.realpath(team_file.parent.parent)
    plain = os.path.join(above, team_file.parent.name, team_file.name)
    return os.path.normcase(os.path.realpath(team_file)) != os.path.normcase(plain) or team_file.is_symlink()


class Folder:
    """The paths inside one memory folder, its locks, and this machine's id. Making one writes nothing."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(os.path.abspath(os.path.expanduser(root)))
        self.projects = self.root / "projects"
        self.history = self.root / "history"
        self.ledger = self.root / "topic-memory.json"
        self.logs = self.root / "logs"
        self.local = self.root / "local"
        """What belongs to this machine alone, and is never synced."""
        self.team_places: dict[str, TeamPlace] = {}
        """The trusted team scopes that this process has met, by id."""
        self.index = self.local / "index"

    def scope(self, scope_id: str) -> Path:
        """The folder that holds a scope's Markdown. That of an unknown team scope does not exist."""
        if is_team(scope_id):
            place = self.team_places.get(scope_id)
            return place.path if place else self.local / "no-team"
        return self.projects / scope_id if scope_id else self.root

    def off_marker(self, scope_id: str) -> Path:
        """The file whose presence switches memory off for a project. The extension looks for it too."""
        return self.local / "off" / (scope_id or "global")

    def is_switched_off(self, scope_id: str) -> bool:
        """Whether `pi-memory off` holds for this project or, for the global scope, outside all projects."""
        return os.path.exists(self.off_marker(scope_id))

    def create(self) -> None:
        """Make the folder if it is missing, and see that it is private to its user."""
        if not (ignore_file := self.local / ".gitignore").exists():
            files.write(ignore_file, "*\n", durable=False)  # for a folder inside a dotfiles repository
        self.make_private()
        files.make_folder(self.logs)

    def make_private(self) -> None:
        """Close the folder to other users again, as after a restore. It creates nothing.

        A folder that holds no memory is left alone, since `--agent-dir` may have named any. So is one whose
        mode cannot be set, as on a read-only disk.
        """
        with suppress(OSError):
            mode = stat.S_IMODE(self.root.stat().st_mode)
            signs = (self.local / ".gitignore", self.root / "MEMORY.md", self.ledger)
            if mode & 0o077 and any(path.exists() for path in signs):
                self.root.chmod(mode & 0o700)

    def lock(self, name: str = "write", timeout: float = files.LOCK_SECONDS) -> AbstractContextManager[None]:
        """Hold a named lock, creating the folder if need be. Raises `files.Busy` after `timeout` seconds.

        "write" guards entries, projects, the ledger, history and the review queue.
        """
        self.create()
        return files.locked(self.lock_file(name), timeout)

    def lock_file(self, name: str) -> Path:
        """The file behind a named lock."""
        return self.local / f"{name}.lock"

    @cached_property
    def device(self) -> str:
        """This machine's random id, which names its history file. It is made on first use."""
        path = self.local / "device"
        with self.lock():
            if not (device := files.read_text(path).strip()).isalnum():
                files.write(path, (device := secrets.token_hex(4)) + "\n")
        return device


def cache_folder() -> Path:
    """The user's cache, for files that can be made again. The launcher's environments are there too."""
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(base, "pi-memory")
