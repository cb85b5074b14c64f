"""Where the indexes lie, which of them are open, and the removal of those that nothing uses."""

import json
import re
import shutil
import threading
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pi_memory._embedding.base import Identity
from pi_memory._entries.store import Store
from pi_memory._errors import PiMemoryError, describe
from pi_memory._recall.index_file import FORMAT, again_if_replaced, stored_state
from pi_memory._recall.scope_index import ScopeIndex
from pi_memory._safety.secrets import POLICY_VERSION
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.settings import Settings
from pi_memory._workspace.state import digest

_KEPT_OPEN = 12
_FIRST_RELEASE_FILE = "memory.vec.sqlite"


class Stats(NamedTuple):
    """The indexes of all scopes together."""

    generation: int = 0
    chunks: int = 0
    pending: int = 0
    """Chunks that wait for a vector."""
    identity: Identity | None = None


def index_folder(folder: Folder, settings: Settings) -> Path:
    """The folder of the indexes for these settings. Processes with different embedders do not share one."""
    made_by = digest(settings.embedder_name, settings.chunk_max_chars, FORMAT, POLICY_VERSION)[:8]
    return folder.index / f"{re.sub(r'[^a-z]', '', settings.embedder)}-{made_by}"


def stored_stats(folder: Folder, settings: Settings) -> Stats:
    """What the files say of themselves. While these settings have none, another embedder's count."""
    own = index_folder(folder, settings)
    place = own if own.is_dir() else min(folder.index.glob("*"), default=own)
    states = list(filter(None, map(stored_state, place.glob("*.sqlite"))))
    return Stats(
        sum(meta.generation for meta, _ in states),
        sum(meta.chunks for meta, _ in states),
        sum(pending for _, pending in states),
        next((Identity(*json.loads(meta.identity)) for meta, _ in states if meta.identity), None),
    )


class ScopeIndexes:
    """Each scope's index, which is opened only when that scope is asked for. Any thread may use it."""

    def __init__(self, store: Store, settings: Settings, jobs: Jobs) -> None:
        self._store, self._settings, self._jobs = store, settings, jobs
        self._place = index_folder(store.folder, settings)
        self._all: dict[str, ScopeIndex] = {}
        self._recent: OrderedDict[str, ScopeIndex] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, scopes: Iterable[str]) -> list[ScopeIndex]:
        """The indexes of those of these scopes that have entries."""
        return [self._get(scope) for scope in dict.fromkeys(scopes) if self._store.has_entries(scope)]

    def known_scopes(self) -> list[str]:
        """Those of the memory folder, and the team scopes that this process has met."""
        return [*self._store.scopes(), *self._store.folder.team_places]

    def remove_first_release_file(self) -> None:
        """Delete the one file of vectors that version 1.0 kept. If that fails, a purge says so."""
        with suppress(OSError):
            files.delete_database(self._store.folder.root / _FIRST_RELEASE_FILE)

    def erase_unused(self) -> None:
        """Leave nothing on disk of the entries that are gone: not in these indexes, nor in any other."""
        folder, used = self._store.folder, set[Path]()
        for scope in self.known_scopes():
            if self._path(scope).exists() and self._store.has_entries(scope):
                _scrub(self._get(scope))
                used.add(self._path(scope))
            elif scope in self._all:
                self._all[scope].close()
        try:
            with folder.lock("index"):
                files.delete_database(folder.root / _FIRST_RELEASE_FILE)
                for place in set(folder.index.glob("*")) - {self._place}:
                    shutil.rmtree(place) if place.is_dir() else place.unlink()
                for path in self._place.glob("*.sqlite*"):
                    if path.with_suffix(".sqlite") not in used:
                        path.unlink(missing_ok=True)
        except OSError as error:
            raise PiMemoryError(f"{folder.index} cannot be cleaned ({describe(error)}). Delete it.") from None

    def close(self) -> None:
        """Let go of every file."""
        for index in list(self._all.values()):
            index.close()

    def _get(self, scope: str) -> ScopeIndex:
        with self._lock:
            if scope not in self._all:
                chunk_chars = self._settings.chunk_max_chars
                self._all[scope] = ScopeIndex(self._path(scope), self._store, scope, chunk_chars, self._jobs)
            self._recent[scope] = self._all[scope]
            self._recent.move_to_end(scope)
            oldest = self._recent.popitem(last=False)[1] if len(self._recent) > _KEPT_OPEN else None
        if oldest:
            oldest.close()
        return self._all[scope]

    def _path(self, scope: str) -> Path:
        return self._place / (f"project-{scope}.sqlite" if scope else "global.sqlite")


@again_if_replaced
def _scrub(index: ScopeIndex) -> None:
    index.close()  # one that had moved into memory goes back to its file
    index.follower.catch_up()
    index.file.scrub()
