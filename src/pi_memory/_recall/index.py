"""The index: which entries matter for a prompt."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from pi_memory._embedding.base import Embedder
from pi_memory._embedding.reading import Reading
from pi_memory._entries.model import Entry
from pi_memory._entries.store import Store
from pi_memory._recall.backlog import Tables
from pi_memory._recall.chunks import chunks
from pi_memory._recall.fitted import shipped
from pi_memory._recall.neighbours import CLOSE, Neighbours, nearest, nearest_of_each
from pi_memory._recall.pool import Pool
from pi_memory._recall.query import Query, result_by
from pi_memory._recall.ranking import MISSES, Hit, Limits, Ranking, choose
from pi_memory._recall.relevance import Words, match_words, score
from pi_memory._recall.signals import unit
from pi_memory._recall.vectors import Stats, stored_stats
from pi_memory._safety.secrets import mask
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.settings import Settings

__all__ = ["CLOSE", "Hit", "Index", "Query", "Ranking", "Stats", "stored_stats"]

K = TypeVar("K")
V = TypeVar("V")
_REMEMBERED = 128
"""So many recent prompts, and as many rankings, are kept."""
_REMEMBERED_CHARS = 20_000
_ERROR_STRICTNESS = 0.5
"""A failed command's threshold lies this far from the usual one towards 1."""
_ERROR_LEXICAL = 0.15
"""All errors are alike in meaning, so an entry that explains one must share some of its words."""
_RESERVE_SECONDS = 0.03
"""Kept back from a deadline for the ranking itself."""
_NEIGHBOUR_SECONDS = 1.0
_OPENING_CHARS = 60


class Index:
    """Finds entries by meaning and by words. It follows the store's files, and owns their vectors."""

    def __init__(
        self, folder: Folder, store: Store, embedder: Embedder, settings: Settings, jobs: Jobs
    ) -> None:
        self._embedder = embedder
        self._chunk_chars = settings.chunk_max_chars
        self._tables = Tables(folder, store, embedder, settings, jobs)
        self._lock = threading.Lock()
        self._queries: OrderedDict[str, Query] = OrderedDict()
        self._rankings: OrderedDict[Hashable, Ranking] = OrderedDict()

    def ask(self, prompt: str) -> Query:
        """Start a prompt's embedding, and return at once."""
        self._embedder.start()
        query = self._queries.get(prompt)
        if query is None or query.known is None:
            query = Query(prompt, self._embedder)
        if len(prompt) <= _REMEMBERED_CHARS:
            self._remember(self._queries, prompt, query)
        return query

    def rank(
        self,
        query: Query,
        scopes: Sequence[str],
        settings: Settings,
        *,
        deadline: float | None = None,
        context: str = "",
        error: bool = False,
    ) -> Ranking:
        """The entries of these scopes for a prompt, or with `error` for a failed command's output.

        `context` tells of the work in hand, and is used when a terse prompt finds nothing by itself.
        """
        limits = Limits(settings.top_k, settings.min_relevance, settings.mmr_lambda)
        if limits.threshold and query.filler:
            return Ranking()
        if limits.threshold and error:
            threshold = limits.threshold + (1 - limits.threshold) * _ERROR_STRICTNESS
            limits = limits._replace(threshold=threshold, least_lexical=_ERROR_LEXICAL)
        context = context if query.terse else ""
        tables = [self._tables.get(scope) for scope in dict.fromkeys(scopes)]
        key = (hash(query.text), query.gist, tuple(scopes), limits, context)
        if known := self._rankings.get((key, self._tables.generation)):
            return replace(known, cached=True)
        if not any(table.count for table in tables):
            return Ranking()

        deadline = None if deadline is None else deadline - _RESERVE_SECONDS
        generation, pool = self._tables.generation, Pool(tables)
        words = match_words(pool, query, shipped())
        if reading := query.reading(deadline):
            self._tables.catch_up(scopes, tables, deadline)
        ranking = self._choose(pool, words, reading, limits)
        if context and not ranking.hits:
            ranking = self._in_context(pool, query, reading, context, limits)
        if reading and pool.embedded(self._embedder.identity).sum() == pool.size:
            self._remember(self._rankings, (key, generation), ranking)
        return ranking

    def neighbours(self, entry: Entry, scopes: Sequence[str], limit: int) -> Neighbours:
        """The other entries most like this one, which need not be saved, each with a similarity of 0 to 1."""
        tables = [self._tables.get(scope) for scope in dict.fromkeys(scopes)]
        for table in tables:
            self._tables.load(table)
        pool, identity = Pool(tables), self._embedder.identity
        text, own = chunks(entry.full_text, self._chunk_chars)[0], pool.rows_of(entry)
        vector = None
        if own and pool.embedded(identity)[own[0]]:
            vector = pool.vectors(own[:1])[0]
        elif self._embedder.ready and pool.size > len(own):
            deadline = time.monotonic() + _NEIGHBOUR_SECONDS
            if (vector := result_by(self._embedder.submit(mask(text)), deadline)) is not None:
                self._tables.catch_up(scopes, tables, deadline)
        return nearest(pool, entry, text, vector, self._embedder.identity, limit)

    def neighbours_of_each(self, entries: Sequence[Entry], scope: str, limit: int) -> Iterator[Neighbours]:
        """Like `neighbours`, for many of a scope's entries in turn. It embeds nothing."""
        self._tables.load(table := self._tables.get(scope))
        return nearest_of_each(Pool([table]), entries, self._embedder.identity, limit)

    def warm(self, scopes: Sequence[str]) -> None:
        """Start the embedder, and load and embed in the background, these scopes first."""
        self._embedder.start()
        self._tables.wake(scopes)

    def complete(
        self, scopes: Sequence[str] | None = None, progress: Callable[[int, int], None] | None = None
    ) -> int:
        """Block until every entry of these scopes, or of all, has its vector. Returns how many there are."""
        return self._tables.complete(scopes, progress)

    def stats(self) -> Stats:
        return self._tables.stats()

    def purge(self) -> None:
        """Leave no trace of the entries that are gone."""
        with self._lock:
            self._rankings.clear()
        self._tables.purge()

    def close(self) -> None:
        """Stop the background work and save. The embedder is its owner's to close."""
        self._tables.close()

    def _choose(self, pool: Pool, words: Words, reading: Reading | None, limits: Limits) -> Ranking:
        wanted, hits = limits.top_k + MISSES, dict[Entry, Hit]()
        count = 2 * wanted
        while True:
            scored = score(pool, words, reading, self._embedder.identity, count, shipped())
            for row, *scores in zip(*(column.tolist() for column in scored), strict=True):
                if (entry := pool.entry(row)) not in hits:
                    hits[entry] = Hit(entry, *scores)
            if len(hits) >= wanted or count >= pool.size:
                return choose(list(hits.values()), limits, semantic=reading is not None)
            count *= 8  # a few long entries took all the places

    def _in_context(
        self, pool: Pool, query: Query, reading: Reading | None, context: str, limits: Limits
    ) -> Ranking:
        """Rank prompt and context as one. The recent prompt that the context quotes stands for it."""
        joint = Query(f"{query.text}\n{context}", None)
        with self._lock:
            quoted = [
                q for q in self._queries.values() if q is not query and q.text[:_OPENING_CHARS] in context
            ]
        earlier = max(quoted, key=lambda q: len(q.text)).known if quoted else None
        both = None
        if reading and earlier and earlier.vector.shape == reading.vector.shape:
            both = Reading(unit(reading.vector + 2 * earlier.vector), reading.sketches + earlier.sketches)
        return self._choose(pool, match_words(pool, joint, shipped()), both, limits)

    def _remember(self, recent: OrderedDict[K, V], key: K, value: V) -> None:
        with self._lock:
            recent[key] = value
            recent.move_to_end(key)
            if len(recent) > _REMEMBERED:
                recent.popitem(last=False)
