"""Delete the staged copies of files that a killed write has left behind."""

import glob
import re
import time
from contextlib import suppress
from pathlib import Path

from pi_memory._entries.scope import markdown_names
from pi_memory._workspace.folder import Folder

_STAGED = ".*.????????.tmp"
_WRITTEN_UNDER_LOCK = re.compile(
    r"(MEMORY\.md|auto-.*\.md|project\.json|topic-memory\.json|review\.jsonl|history/.*\.jsonl)\.\w{8}\.tmp"
)
_ABANDONED_SECONDS = 600


def clear_leftovers(folder: Folder) -> None:
    """Delete each staged copy that no running write can be using.

    Entries, topics and history are written under the write lock, so their copies go at once. Any other
    copy goes when it is ten minutes old.
    """
    scopes = [folder.root, *folder.projects.glob("*/")]
    places = [*scopes, folder.history, folder.logs, folder.local, *folder.local.glob("*/")]
    staged = [path for place in places for path in place.glob(_STAGED)]
    # A linked file is staged beside its target, among files that are not ours.
    linked = [folder.ledger, *(scope / name for scope in scopes for name in markdown_names(scope))]
    targets = [path.resolve() for path in linked if path.is_symlink()]
    beside = [path for to in targets for path in to.parent.glob(f".{glob.escape(to.name)}.????????.tmp")]
    if staged or beside:
        with folder.lock():
            for path in (*beside, *filter(_is_abandoned, staged)):
                path.unlink(missing_ok=True)


def _is_abandoned(path: Path) -> bool:
    name = f"history/{path.name[1:]}" if path.parent.name == "history" else path.name[1:]
    with suppress(FileNotFoundError):
        age = abs(time.time() - path.stat().st_mtime)
        return bool(_WRITTEN_UNDER_LOCK.fullmatch(name)) or age > _ABANDONED_SECONDS
    return False
