"""The index: which entries matter for a prompt. `Index.rank` tells the story."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from pi_memory._embedding.base import Embedder, Vector
from pi_memory._entries.model import Entry
from pi_memory._entries.store import Store
from pi_memory._recall.backlog import Backlog
from pi_memory._recall.chunks import chunks
from pi_memory._recall.fitting import LEADING, Fitting
from pi_memory._recall.index_file import again_if_replaced
from pi_memory._recall.neighbours import CLOSE, Neighbours, nearest, nearest_of_each
from pi_memory._recall.query import Query, result_by
from pi_memory._recall.ranking import MISSES, Contender, Hit, Limits, Ranking, choose
from pi_memory._recall.scope_index import ScopeIndex
from pi_memory._recall.scopes import ScopeIndexes, Stats, stored_stats
from pi_memory._recall.shortlist import Shortlist
from pi_memory._recall.tokens import tokens
from pi_memory._recall.triggers import Action
from pi_memory._recall.vectors import unit
from pi_memory._safety.secrets import mask
from pi_memory._workspace.jobs import Jobs
from pi_memory._workspace.settings import Settings

__all__ = ["CLOSE", "Hit", "Index", "Query", "Ranking"]

K = TypeVar("K")
V = TypeVar("V")
_REMEMBERED = 128
"""So many recent prompts, and as many rankings, are kept."""
_REMEMBERED_CHARS = 20_000
_ERROR_STRICTNESS = 0.3
"""A failed command's threshold lies this far from the usual one towards 1."""
_RESERVE_SECONDS = 0.03
"""Kept back from a deadline for the ranking itself."""
_LOADING_SECONDS = 5.0
"""For this long after its start a turn waits for the embedder. One that takes longer is downloading."""
_LOADING_RESERVE_SECONDS = 0.1
_NEIGHBOUR_SECONDS = 1.0
_OPENING_CHARS = 60
_TODOS_WEIGHED = 50


class Index:
    """Finds entries by meaning, cues and words. It follows the store's files, and owns their indexes."""

    def __init__(self, store: Store, embedder: Embedder, settings: Settings, jobs: Jobs) -> None:
        self._store, self._embedder, self._settings, self._jobs = store, embedder, settings, jobs
        self._indexes = ScopeIndexes(store, settings, jobs)
        self._indexes.remove_first_release_file()
        self._backlog = Backlog(self._indexes, embedder, jobs)
        self._loading_until = time.monotonic() + _LOADING_SECONDS
        self._lock = threading.Lock()
        self._queries: OrderedDict[str, Query] = OrderedDict()
        self._rankings: OrderedDict[Hashable, Ranking] = OrderedDict()
        self._leading: OrderedDict[Hashable, list[Contender]] = OrderedDict()
        """The best entries for recent prompts, against which their turns' tool calls are weighed."""

    def ask(self, prompt: str) -> Query:
        """Start a prompt's embedding, and return at once."""
        self._embedder.start()
        query = self._queries.get(prompt)
        if query is None or query.known is None:
            query = Query(prompt, self._embedder)
        if len(prompt) <= _REMEMBERED_CHARS:
            self._remember(self._queries, prompt, query)
        return query

    @again_if_replaced
    def rank(
        self,
        query: Query,
        scopes: Sequence[str],
        settings: Settings,
        *,
        deadline: float | None = None,
        context: str = "",
    ) -> Ranking:
        """The entries of these scopes for a prompt, or for a failed command's output.

        `context` tells of the work in hand, and is used when a terse prompt finds nothing by itself.
        """
        limits = Limits(settings.top_k, settings.min_relevance, settings.mmr_lambda)
        if limits.threshold and query.filler:
            return Ranking()
        if limits.threshold and query.is_failure:
            threshold = limits.threshold + (1 - limits.threshold) * _ERROR_STRICTNESS
            limits = limits._replace(threshold=threshold)
        deadline = None if deadline is None else deadline - _RESERVE_SECONDS
        context = context if query.terse else ""
        with self._store.cached_reads():
            if not (indexes := self._indexes.of(scopes)):
                return Ranking()
            in_step = self._follow(indexes, deadline)
            key = hash(query.text), query.gist, limits, context
            generations = _generations(indexes)
            if in_step and (known := self._rankings.get((key, generations))):
                return replace(known, cached=True)

            # The words are matched while another process embeds the prompt.
            shortlist = self._by_words(query, indexes, places := max(limits.top_k + MISSES, LEADING))
            unembedded = [index for index in indexes if index.unembedded(1)]
            if not query.is_failure:
                self._wait_while_loading(deadline)
            if (vector := query.vector(deadline)) is not None:
                for index in list(unembedded):
                    if self._backlog.embed_handful(index, deadline):
                        unembedded.remove(index)
                    generations = _generations(indexes)
                    shortlist.reread(index)
            best = self._best(shortlist, vector, in_step)
            if in_step and not query.is_failure:
                self._remember(self._leading, (hash(query.text), vector is None, generations), best[:LEADING])
            ranking = choose(best, limits, semantic=vector is not None)
            if context and not ranking.hits:
                joint = self._by_words(Query(f"{query.text}\n{context}", None), indexes, places)
                both = self._with_earlier(query, vector, context)
                ranking = choose(self._best(joint, both, in_step), limits, semantic=both is not None)
        if unembedded or not in_step:
            self._backlog.wake(scopes, self._settings.reindex_debounce_ms / 1000 if in_step else 0)
        elif vector is not None:
            self._remember(self._rankings, (key, generations), ranking)
        return ranking

    @again_if_replaced
    def fitting(
        self,
        action: Action,
        query: Query | None,
        scopes: Sequence[str],
        count: int,
        is_new: Callable[[str], bool],
        deadline: float,
    ) -> list[Hit]:
        """At most `count` entries that a tool call fits, the best for the turn's `query` first.

        `is_new` tells by its id whether the model lacks an entry. Nothing is embedded.
        """
        query, identity = query or Query("", None), self._embedder.identity
        with self._store.cached_reads():
            indexes = self._indexes.of(scopes)
            if not (in_step := self._follow(indexes, deadline)):
                self._backlog.wake(scopes)
            key = hash(query.text), query.known is None, _generations(indexes)
            if not in_step or (leading := self._leading.get(key)) is None:
                shortlist = self._by_words(query, indexes, LEADING)
                leading = self._best(shortlist, query.known, in_step)[:LEADING]
                self._remember(self._leading, key, leading)
            return Fitting(action, indexes, is_new).best(query, leading, count, identity, in_step=in_step)

    @again_if_replaced
    def with_words(self, text: str, scopes: Sequence[str], most: int) -> list[Entry] | None:
        """The open entries in which, or in whose cues, words begin with each word of `text`.

        None if the index cannot tell: it is behind, it leaves such words out, or a scope has over `most`.
        """
        indexes, terms = self._indexes.of(scopes), set(tokens(text))
        if not (terms and self._follow(indexes, time.monotonic() + _NEIGHBOUR_SECONDS)):
            return None
        found = {index: index.with_every_prefix(terms, most + 1) for index in indexes}
        if any(len(numbers) > most for numbers in found.values()):
            return None
        return [
            each.entry for index in indexes for each in index.entries(found[index], in_step=True).values()
        ]

    @again_if_replaced
    def neighbours(self, entry: Entry, scopes: Sequence[str], limit: int) -> Neighbours:
        """The other entries most like this one, which need not be saved, each with a similarity of 0 to 1."""
        indexes, deadline = self._indexes.of(scopes), time.monotonic() + _NEIGHBOUR_SECONDS
        in_step, vector = self._follow(indexes, deadline), None
        if indexes and self._embedder.ready:
            text = mask(chunks(entry.full_text, self._settings.chunk_max_chars)[0])
            if (vector := result_by(self._embedder.submit(text), deadline)) is not None:
                for index in indexes:
                    self._backlog.embed_handful(index, deadline)
        identity = self._embedder.identity
        found = (nearest(index, entry, vector, identity, limit, in_step=in_step) for index in indexes)
        return sorted((pair for pairs in found for pair in pairs), key=lambda pair: -pair[1])[:limit]

    def neighbours_of_each(self, entries: Sequence[Entry], scope: str, limit: int) -> Iterator[Neighbours]:
        """Like `neighbours`, for many of a scope's entries in turn. It embeds nothing."""
        for index in self._indexes.of([scope]):
            again_if_replaced(index.follower.catch_up)()
            return nearest_of_each(index, entries, self._embedder.identity, limit)
        return ([] for _ in entries)

    def warm(self, scopes: Sequence[str]) -> None:
        """Start the embedder, and index and embed these scopes in the background."""
        self._embedder.start()
        self._backlog.wake(scopes)

    def complete(
        self, scopes: Sequence[str] | None = None, progress: Callable[[int, int], None] | None = None
    ) -> int:
        """Block until every entry of these scopes has its vectors. Returns how many entries there are.

        Without `scopes` it does so for all, looks for damage first, and ends by erasing what is unused.
        """
        if scopes is not None:
            return self._backlog.complete(scopes, progress)
        for scope in (scopes := self._indexes.known_scopes()):
            for index in self._indexes.of([scope]):
                again_if_replaced(index.file.check)()
        count = self._backlog.complete(scopes, progress)
        with self._jobs.attempt("Pruning the index"):
            self.purge()
        return count

    @again_if_replaced
    def stats(self) -> Stats:
        """How much is indexed, of all scopes. What is missing is then done in the background."""
        scopes, deadline = self._indexes.known_scopes(), time.monotonic() + _NEIGHBOUR_SECONDS
        in_step = all(self._follow(self._indexes.of([scope]), deadline) for scope in scopes)
        stats = stored_stats(self._store.folder, self._settings)
        if not in_step:
            more = max(sum(self._store.count_open(scope).total() for scope in scopes) - stats.chunks, 1)
            stats = stats._replace(chunks=stats.chunks + more, pending=stats.pending + more)
        if stats.pending and (self._embedder.ready or not in_step):
            self._backlog.wake(scopes)
        return stats

    def purge(self) -> None:
        """Leave no trace of the entries that are gone."""
        with self._lock:
            self._rankings.clear()
            self._leading.clear()
        self._indexes.erase_unused()

    def close(self) -> None:
        """Stop the background work, and let go of the files. The embedder is its owner's to close."""
        self._backlog.close()
        self._indexes.close()

    def _follow(self, indexes: Sequence[ScopeIndex], deadline: float | None) -> bool:
        """Index what has changed, in at most half of the time left. Returns whether that was all."""
        halfway = None if deadline is None else (time.monotonic() + deadline) / 2
        behind = [index for index in indexes if not index.follower.catch_up(halfway)]
        return not behind

    def _by_words(self, query: Query, indexes: Sequence[ScopeIndex], places: int) -> Shortlist:
        shortlist = Shortlist(query, indexes, places)
        shortlist.add_by_words()
        if query.asks_for_todos:
            for index in indexes:
                for own in (True, False):
                    todos = self._store.newest_first(index.scope, "Todos", own=own)
                    shortlist.add_asked_for(list(islice(todos, max(_TODOS_WEIGHED, places))))
        return shortlist

    def _wait_while_loading(self, deadline: float | None) -> None:
        """Give an embedder that has only just been started the time that the turn can spare."""
        until = 0 if deadline is None else min(deadline - _LOADING_RESERVE_SECONDS, self._loading_until)
        while not (self._embedder.ready or self._embedder.problem) and time.monotonic() < until:
            time.sleep(0.005)

    def _best(self, shortlist: Shortlist, vector: Vector | None, in_step: bool) -> list[Contender]:
        identity = self._embedder.identity
        if vector is not None:
            shortlist.add_by_meaning(vector, identity)
        return shortlist.best(vector, identity, in_step=in_step)

    def _with_earlier(self, query: Query, vector: Vector | None, context: str) -> Vector | None:
        """A vector for prompt and context as one. The recent prompt that the context quotes stands for it."""
        with self._lock:
            quoted = [
                q for q in self._queries.values() if q is not query and q.text[:_OPENING_CHARS] in context
            ]
        earlier = max(quoted, key=lambda q: len(q.text)).known if quoted else None
        if vector is None or earlier is None or earlier.shape != vector.shape:
            return None
        return unit(vector + 2 * earlier)

    def _remember(self, recent: OrderedDict[K, V], key: K, value: V) -> None:
        with self._lock:
            recent[key] = value
            recent.move_to_end(key)
            if len(recent) > _REMEMBERED:
                recent.popitem(last=False)


def _generations(indexes: Sequence[ScopeIndex]) -> Hashable:
    """Equal for as long as nothing is written to these indexes."""
    return tuple((index.scope, index.meta().generation, index.file.openings) for index in indexes)
