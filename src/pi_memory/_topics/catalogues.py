"""Keep each project's catalogue in step with the ledger. What would take long is done in the background."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from pi_memory._embedding.base import Embedder, Vector
from pi_memory._errors import PiMemoryError
from pi_memory._recall.gist import gist
from pi_memory._recall.query import result_by
from pi_memory._safety.secrets import mask
from pi_memory._topics.edits import NOTE_CHARS
from pi_memory._topics.gathered import Exchange, Gathered
from pi_memory._topics.model import Topic
from pi_memory._topics.profiles import Catalogue, joined, packed, profile
from pi_memory._topics.tracker import TrackerWeights
from pi_memory._workspace.project import Project

_AT_ONCE = 50
"""So many topics are profiled while a prompt waits: the session's own, then the newest."""
_EMBED_SECONDS = 1.0


@dataclass
class _Shelf:
    catalogue: Catalogue
    seen: Mapping[str, Topic] = field(default_factory=dict)
    guest: str = ""
    wanted: dict[str, Topic] = field(default_factory=dict)
    unread: dict[str, None] = field(default_factory=dict)
    """The topics that lack a fresh profile, the most urgent last."""
    unembedded: dict[str, None] = field(default_factory=dict)
    busy: bool = False


class Catalogues:
    """Callers hold `guard`, which the background thread takes for each of its small steps."""

    def __init__(
        self, gathered: Gathered, embedder: Embedder, weights: TrackerWeights, guard: threading.RLock
    ) -> None:
        self._gathered, self._embedder, self._weights, self._guard = gathered, embedder, weights, guard
        self._shelves: dict[tuple[str, ...], _Shelf] = {}
        self._worker = ThreadPoolExecutor(1, "topics-profiles")
        self._closed = False
        self.understands_vectors = embedder.identity.model == weights.model

    def of(
        self, project: Project | None, topics: Mapping[str, Topic], urgent: Collection[str], guest: str
    ) -> Catalogue:
        """The topics that a prompt here may belong to. `guest` is one that the user brought in."""
        key = project.ids if project else ()
        shelf = self._shelves.get(key) or self._shelves.setdefault(
            key, _Shelf(Catalogue(len(self._weights.mean)))
        )
        if shelf.seen is not topics or shelf.guest != guest:
            self._compare(shelf, topics, key or ("",), guest)
        for id_ in [*(id_ for id_ in urgent if id_ in shelf.unread)]:
            self._read(shelf, id_)
        while shelf.unread and (
            len(shelf.catalogue.profiles) < _AT_ONCE or len(shelf.unread) <= _AT_ONCE // 10
        ):
            self._read(shelf, next(reversed(shelf.unread)))
        if (shelf.unread or (shelf.unembedded and self._can_embed)) and not (shelf.busy or self._closed):
            shelf.busy = True
            self._worker.submit(self._catch_up, shelf)
        return shelf.catalogue

    def change(self, id_: str, change: Callable[[list[Exchange]], list[Exchange]]) -> None:
        """Change what a topic has gathered."""
        self._gathered.change(id_, change)
        for shelf in self._shelves.values():
            if id_ in shelf.wanted:
                shelf.unread[id_] = None

    def vectors(self, *texts: str) -> list[Vector | None]:
        """None while the model loads: `of` has the gap filled later. Do not hold `guard`."""
        if not self.understands_vectors:
            return [None] * len(texts)
        self._embedder.start()
        deadline = time.monotonic() + _EMBED_SECONDS
        return [result_by(future, deadline) for future in [self._embedder.submit(text) for text in texts]]

    def close(self) -> None:
        self._closed = True
        self._worker.shutdown(cancel_futures=True)

    @property
    def _can_embed(self) -> bool:
        return self.understands_vectors and self._embedder.ready

    def _compare(self, shelf: _Shelf, topics: Mapping[str, Topic], ids: tuple[str, ...], guest: str) -> None:
        old = shelf.wanted
        shelf.seen, shelf.guest = topics, guest
        shelf.wanted = {
            id_: topic
            for id_, topic in topics.items()
            if (topic.status != "dropped" and (topic.project_id in ids or topic.is_unplaced)) or id_ == guest
        }
        for id_ in old.keys() - shelf.wanted.keys():
            shelf.catalogue.remove(id_)
            shelf.unread.pop(id_, None)
            shelf.unembedded.pop(id_, None)
        changed = [t for id_, t in shelf.wanted.items() if old.get(id_) is not t and old.get(id_) != t]
        shelf.unread |= dict.fromkeys(t.id for t in sorted(changed, key=lambda topic: topic.last_updated))

    def _read(self, shelf: _Shelf, id_: str) -> None:
        del shelf.unread[id_]
        topic = shelf.wanted[id_]
        shelf.catalogue.put(new := profile(topic, self._gathered.of(topic), self._weights.mean))
        shelf.unembedded.pop(id_, None)
        if not new.whole:
            shelf.unembedded[id_] = None

    def _catch_up(self, shelf: _Shelf) -> None:
        try:
            with suppress(PiMemoryError, OSError):  # the next prompt sets it going again
                while not self._closed and self._step(shelf):
                    time.sleep(0.0005)  # lets a waiting prompt have the lock
        finally:
            shelf.busy = False

    def _step(self, shelf: _Shelf) -> bool:
        with self._guard:
            if shelf.unread:
                self._read(shelf, next(reversed(shelf.unread)))
                return True
            if not (shelf.unembedded and self._can_embed):
                return False
            topic = max((shelf.wanted[id_] for id_ in shelf.unembedded), key=lambda topic: topic.last_updated)
        self._embed(shelf, topic)
        return True

    def _embed(self, shelf: _Shelf, topic: Topic) -> None:
        had = self._gathered.of(topic)
        lacking = [exchange for exchange in had or [_from_ledger(topic)] if not exchange.vectors]
        done = {
            e: Exchange(
                e.prompt, e.reply, packed(self._embedder.embed([e.prompt, joined(e.prompt, e.reply)]))
            )
            for e in lacking
        }
        with self._guard:
            if shelf.wanted.get(topic.id) == topic:
                for id_ in topic.merged_from:
                    self._gathered.change(id_, lambda old: [done.get(e, e) for e in old])
                self.change(topic.id, lambda old: [done.get(e, e) for e in old or ([] if had else lacking)])
                self._read(shelf, topic.id)
                shelf.unembedded.pop(topic.id, None)


def _from_ledger(topic: Topic) -> Exchange:
    """For a topic that was adopted, synced or imported, and so has gathered nothing here."""
    began = dict.fromkeys((topic.title[:NOTE_CHARS], topic.source.first_seen[:NOTE_CHARS]))
    went = [text[:NOTE_CHARS] for text in (*(d.text for d in topic.decisions[-3:]), topic.outcome)]
    return Exchange(gist(mask(". ".join(began))), gist(mask(" ".join(went).strip())))
