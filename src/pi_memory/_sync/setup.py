"""This machine's sync settings and progress, kept in `local/sync`, which is never sent."""

import hashlib
import math
import re
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._sync import topics, tree
from pi_memory._sync.tree import Tree
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

_CREDENTIALS = re.compile(r"(?<=://)(?:[^/\s:]*:(?!\d+/)\S*|[^/\s]*)@|(?<=\?)[^\s']+")


class SyncSetup(msgspec.Struct, frozen=True, kw_only=True):
    """The remote, and how far this machine has synced with it."""

    url: str
    base: str = ""
    """The last commit whose changes are all in the local files."""
    digests: dict[str, str] = {}
    """The digest of each file in that commit, by path."""
    pushed: tuple[str, ...] = ()
    """Commits on top of `base` that we tried to push. One may have landed without our hearing of it."""
    last_sync: str = ""
    last_error: str = ""
    offline: bool = False
    hashed: dict[str, tuple[files.Stamp, str]] = {}
    """For each history file, a stamp that it had and its digest then. It spares reading the file."""


class SyncState(msgspec.Struct, frozen=True, kw_only=True):
    """Sync, as `status` shows it."""

    remote: str
    """Without credentials."""
    last_sync: str
    """UTC; empty until one has succeeded."""
    last_error: str
    """Why the latest sync failed; empty if it did not."""
    offline: bool
    """That was a sync in the background that got no answer, and not yet for days. It is no problem."""
    waiting: tuple[str, ...]
    """The files that have changes to send."""


def is_set_up(folder: Folder) -> bool:
    """Whether this machine has joined a remote."""
    return _file(folder).exists()


def state(folder: Folder) -> SyncState | None:
    """What `status` shows; None until a remote has been joined. Starts no process and takes no lock."""
    if not (setup := load(folder)):
        return None
    waiting: list[str] = []
    with suppress(PiMemoryError, OSError):  # the rest of `status` names a file that cannot be read
        known = known_digests(folder, setup)
        # History that the last sync did not have waits whatever it holds.
        known |= {
            path: "new" for path in tree.paths(folder) if tree.is_history(path) and path not in setup.digests
        }
        now = known | digests(topics.without_settings(tree.read(folder, skip=known), folder))
        waiting = sorted(path for path in now | setup.digests if now.get(path) != setup.digests.get(path))
    return SyncState(
        remote=without_credentials(setup.url),
        last_sync=setup.last_sync,
        last_error=setup.last_error,
        offline=setup.offline,
        waiting=tuple(waiting),
    )


def seconds_since_sync(folder: Folder) -> float:
    """How long ago a sync last succeeded; infinite if none has."""
    with suppress(ValueError):
        return abs(
            time.time() - datetime.fromisoformat((load(folder) or SyncSetup(url="")).last_sync).timestamp()
        )
    return math.inf


def state_folder(folder: Folder) -> Path:
    """The folder for the sync's own files."""
    return folder.local / "sync"


def load(folder: Folder) -> SyncSetup | None:
    """The stored setup; None if there is none, and one without a URL if its file is damaged."""
    return files.read_state(_file(folder), SyncSetup, SyncSetup(url="")) if is_set_up(folder) else None


def update(folder: Folder, **fields: object) -> SyncSetup:
    """Store new values for some fields, and return the whole setup. Hold the sync lock."""
    setup = msgspec.structs.replace(load(folder) or SyncSetup(url=""), **fields)
    if "url" in fields or is_set_up(folder):  # else the user has stopped syncing meanwhile
        files.write_state(_file(folder), setup, durable=True)
    return setup


def digests(contents: Tree) -> dict[str, str]:
    """A short hash of each file, by path."""
    return {path: hashlib.sha256(content).hexdigest()[:24] for path, content in contents.items()}


def known_digests(folder: Folder, setup: SyncSetup) -> dict[str, str]:
    """The digests of the history files that have not changed since a sync hashed them."""
    root = f"{folder.root}/"
    return {
        path: digest for path, (stamp, digest) in setup.hashed.items() if files.stamp(root + path) == stamp
    }


def without_credentials(text: str) -> str:
    """The text with the user name, password and query taken out of each URL in it."""
    return _CREDENTIALS.sub("", text)


def _file(folder: Folder) -> Path:
    return state_folder(folder) / "setup.json"
