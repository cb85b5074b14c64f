"""Bring indexes up to date and give each entry its vectors: in a turn, or in the background."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from pi_memory._embedding.base import Embedder, Identity, Vector
from pi_memory._errors import PiMemoryError
from pi_memory._recall.baseline import known_centre, measure_centre
from pi_memory._recall.index_file import BUSY_SECONDS, again_if_replaced, count_pending
from pi_memory._recall.query import result_by
from pi_memory._recall.scope_index import ScopeIndex, centre_for
from pi_memory._recall.scopes import ScopeIndexes
from pi_memory._workspace import files
from pi_memory._workspace.jobs import Jobs

_JOB = "Indexing new entries"
_BATCH = 32
_HANDFUL, _HANDFUL_BYTES = 12, 1500
"""A turn embeds the missing texts itself while they are no more, and no longer, than this."""
_TURN_PATIENCE = 0.05


class Backlog:
    """It owns one background thread, which ends when nothing is left to do."""

    def __init__(self, indexes: ScopeIndexes, embedder: Embedder, jobs: Jobs) -> None:
        self._indexes, self._embedder, self._jobs = indexes, embedder, jobs
        self._centres: dict[Identity, Vector] = {}
        self._lock, self._embedding = threading.Lock(), threading.Lock()
        self._wanted: dict[str, None] = {}
        """The scopes that wait for the thread, which serves the last one first."""
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()

    def embed_handful(self, index: ScopeIndex, deadline: float | None) -> bool:
        """Within a turn: embed a few new entries at once. Returns whether nothing is left."""
        identity, waiting = self._embedder.identity, index.unembedded(_HANDFUL + 1)
        texts = [text for each in waiting for text in each.texts]
        if len(texts) > _HANDFUL or sum(len(text.encode()) for text in texts) > _HANDFUL_BYTES:
            return False
        with suppress(files.Busy):
            if centre_for(identity, index.meta()) is None:
                if (centre := self._centres.get(identity, known_centre(identity))) is None:
                    return False
                index.use_embedder(identity, centre, _TURN_PATIENCE)
            futures = [[self._embedder.submit(text) for text in each.texts] for each in waiting]
            results = [[result_by(future, deadline) for future in own] for own in futures]
            pairs = zip(waiting, results, strict=True)
            if done := [(each, np.array(own)) for each, own in pairs if all(v is not None for v in own)]:
                index.put_vectors(identity, done, _TURN_PATIENCE)
            return len(done) == len(waiting)
        return False

    def wake(self, scopes: Sequence[str], delay: float = 0) -> None:
        """Have these scopes indexed and embedded in the background, before those asked for earlier."""
        with self._lock:
            for scope in scopes:
                self._wanted.pop(scope, None)
                self._wanted[scope] = None
            if not self._thread and not self._closed.is_set():
                self._thread = threading.Thread(target=self._work, args=[delay], name="backlog", daemon=True)
                self._thread.start()

    @again_if_replaced
    def complete(self, scopes: Sequence[str], progress: Callable[[int, int], None] | None) -> int:
        """Block until every entry of these scopes has its vectors. Returns how many entries there are."""
        self._embedder.start()
        total, done, entries = (
            sum(self._follow(index) for s in scopes for index in self._indexes.of([s])),
            0,
            0,
        )
        self._require_embedder()
        for index in (index for scope in scopes for index in self._indexes.of([scope])):
            self._follow(index)
            while not self._closed.is_set() and (chunks := self._embed_batch(index)):
                if progress:
                    progress(done := min(done + chunks, total), total)
            entries += index.meta().entries
        if self._closed.is_set():
            raise PiMemoryError("Indexing was stopped before it had finished. Run `pi-memory reindex`.")
        return entries

    def close(self) -> None:
        """Have the background work stop after its present batch."""
        self._closed.set()

    def _work(self, delay: float) -> None:
        self._closed.wait(delay)
        unembedded: list[ScopeIndex] = []
        while True:
            with self._lock:
                wanted, self._wanted = list(self._wanted), {}
                if not (wanted or unembedded) or self._closed.is_set():
                    self._thread = None
                    return
            try:
                for scope in wanted:  # words first, which take little time and need no model
                    for index in self._indexes.of([scope]):
                        again_if_replaced(self._follow)(index)
                        index.load_signs()
                        unembedded = [*(other for other in unembedded if other is not index), index]
                if unembedded and not again_if_replaced(self._embed_batch)(unembedded[-1]):
                    unembedded.pop()
                    self._jobs.record_success(_JOB)
            except Exception as error:  # the next request that misses a vector tries again
                unembedded = []
                if not (self._closed.is_set() or self._embedder.problem):  # which every turn reports
                    self._jobs.record_failure(_JOB, "", error)

    def _follow(self, index: ScopeIndex) -> int:
        """Bring an index's words up to date. Returns how many of its chunks wait for a vector."""
        index.follower.catch_up(stop=self._closed)
        with index.file.reading() as database:
            return count_pending(database)

    def _require_embedder(self) -> None:
        if not self._embedder.wait():
            raise PiMemoryError(self._embedder.problem or "The embedder has stopped. Try again.")

    def _embed_batch(self, index: ScopeIndex) -> int:
        """Embed the newest entries that wait. Returns how many chunks they have: 0 when none waits."""
        self._require_embedder()
        with self._embedding:
            if centre_for(identity := self._embedder.identity, index.meta()) is None:
                if identity not in self._centres:
                    self._centres[identity] = measure_centre(self._embedder)
                index.use_embedder(identity, self._centres[identity], BUSY_SECONDS)
            if waiting := index.unembedded(_BATCH):
                vectors = self._embedder.embed([text for each in waiting for text in each.texts])
                ends = np.cumsum([len(each.texts) for each in waiting])
                embedded = list(zip(waiting, np.split(vectors, ends[:-1]), strict=True))
                index.put_vectors(identity, embedded, BUSY_SECONDS)
            return sum(each.chunks for each in waiting)
