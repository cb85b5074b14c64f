"""What this machine keeps about its sync, in a folder that never travels."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._sync import topics, tree
from pi_memory._sync.tree import Tree
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

_CREDENTIALS = re.compile(r"(?<=://)(?:[^/\s:]*:(?!\d+/)\S*|[^/\s]*)@|(?<=\?)[^\s']+")


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    url: str
    base: str = ""
    """The last commit whose changes are all in the local files."""
    digests: dict[str, str] = {}
    """Of the files in that commit."""
    pushed: tuple[str, ...] = ()
    """Commits on top of `base` that we tried to push. One may have landed without our hearing of it."""
    last_sync: str = ""
    last_error: str = ""


class SyncState(msgspec.Struct, frozen=True, kw_only=True):
    """Sync, as `status` shows it."""

    remote: str
    """Without credentials."""
    last_sync: str
    """UTC; empty until one has succeeded."""
    last_error: str
    """Why the latest sync failed; empty if it did not."""
    waiting: tuple[str, ...]
    """The files that have changes to send."""


def is_set_up(folder: Folder) -> bool:
    return _file(folder).exists()


def state(folder: Folder) -> SyncState | None:
    """None until a remote has been joined. Starts no process and takes no lock."""
    if not (setup := load(folder)):
        return None
    waiting: list[str] = []
    with suppress(PiMemoryError, OSError):  # the rest of `status` names a file that cannot be read
        now = digests(topics.without_settings(tree.read(folder), folder))
        waiting = sorted(path for path in now | setup.digests if now.get(path) != setup.digests.get(path))
    return SyncState(
        remote=without_credentials(setup.url),
        last_sync=setup.last_sync,
        last_error=setup.last_error,
        waiting=tuple(waiting),
    )


def home(folder: Folder) -> Path:
    return folder.local / "sync"


def load(folder: Folder) -> Setup | None:
    return files.read_state(_file(folder), Setup, Setup(url="")) if is_set_up(folder) else None


def update(folder: Folder, **fields: object) -> Setup:
    """Change some fields. Hold the sync lock."""
    setup = msgspec.structs.replace(load(folder) or Setup(url=""), **fields)
    files.write_state(_file(folder), setup, durable=True)
    return setup


def digests(contents: Tree) -> dict[str, str]:
    return {path: hashlib.sha256(content).hexdigest()[:24] for path, content in contents.items()}


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


def _file(folder: Folder) -> Path:
    return home(folder) / "setup.json"
