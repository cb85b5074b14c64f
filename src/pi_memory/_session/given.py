"""What each session was given, for clients that keep no marks themselves, as Pi does."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary

import msgspec

from pi_memory._errors import PiMemoryError
from pi_memory._recall.cap import Cap
from pi_memory._services import Services
from pi_memory._session.context import Marks, ModelContext
from pi_memory._workspace.state import digest

_SESSIONS_KEPT, _NOTICES_KEPT = 2000, 50
_locks: "WeakValueDictionary[str, threading.Lock]" = WeakValueDictionary()
_finding_lock = threading.Lock()


class Given(msgspec.Struct, omit_defaults=True):
    """All that one session's model was given since its last compaction. It holds ids, and no text."""

    cap: Cap | None = None
    marks: Marks = msgspec.field(default_factory=Marks)
    """Those of all injections, merged."""
    compaction: str = ""
    """The last compaction that was noticed, for a host that announces none."""
    told: list[str] = []
    """The digests of the notices that the session's user was given."""

    @property
    def context(self) -> ModelContext:
        """What the model has."""
        return ModelContext(self.cap or Cap(), [self.marks])

    def add(self, marks: Marks | None = None, cap: Cap | None = None) -> None:
        """Note an injection, a cap, or both."""
        if cap:
            self.cap = msgspec.structs.replace(cap, text="")
        if marks:
            old = self.marks
            self.marks = Marks(
                old.seen | marks.seen,
                marks.card or old.card,
                marks.cap or old.cap,
                old.disputes | marks.disputes,
            )

    def clear(self, compaction: str = "") -> None:
        """The conversation was compacted, so the model has none of it any more."""
        self.cap, self.marks, self.compaction = None, Marks(), compaction

    def take_untold(self, notices: Iterable[str]) -> list[str]:
        """Those of the notices that the user has not had in this session, which now count as told."""
        untold = [notice for notice in dict.fromkeys(notices) if digest(notice) not in self.told]
        self.told = [*self.told, *map(digest, untold)][-_NOTICES_KEPT:]
        return untold


@contextmanager
def given_to(services: Services, session: str) -> Iterator[Given]:
    """The session's record, which is saved after the block if that changed it. No session has none.

    One thread at a time gets it, since tool calls that run side by side would else be given the same entry.
    Where the database cannot be used, recall goes on and may repeat itself.
    """
    if not session:
        yield Given()
        return
    table, key, given = services.state.records("given", Given, keep=_SESSIONS_KEPT), digest(session), Given()
    with _finding_lock:
        lock = _locks.setdefault(key, threading.Lock())
    with lock:
        with suppress(PiMemoryError, OSError):
            given = table.get(key) or given
        before = msgspec.json.encode(given)
        yield given
        if msgspec.json.encode(given) != before:
            with services.jobs.attempt("Noting what a session was given"):
                table.put(key, given)
