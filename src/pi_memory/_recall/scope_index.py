"""One scope's index: find entries by their terms or their vectors, and give it the vectors that it lacks."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from pi_memory._embedding.base import Identity, Matrix, Vector
from pi_memory._entries.cues import Cues, key_of
from pi_memory._entries.model import Entry
from pi_memory._entries.seen import MarkdownFile
from pi_memory._entries.store import Store
from pi_memory._recall.chunks import chunks
from pi_memory._recall.follow import Follower, decode_cues, decode_entry
from pi_memory._recall.index_file import IndexFile, Meta, read_meta
from pi_memory._recall.vectors import EntryVectors, Signs, centred, store_vectors, unpack
from pi_memory._workspace.jobs import Jobs

_POSTINGS = 2000
"""A search by words reads about so many rows at most: those of the rarest terms."""
_MOST_TERMS = 64
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_WITH_CUES = "entries LEFT JOIN cues USING (id, wording)"


class Candidate(NamedTuple):
    """What ranking needs of an entry on the short list."""

    number: int
    terms: str
    """Its distinct terms and those of its cues, between spaces."""
    vectors: EntryVectors | None


class IndexedEntry(NamedTuple):
    """An entry as it is in the Markdown, and its cues."""

    entry: Entry
    cues: Cues


class Unembedded(NamedTuple):
    """An entry that waits for its vectors, with the masked texts to embed: its chunks, then its cues."""

    number: int
    chunks: int
    texts: tuple[str, ...]


class ScopeIndex:
    """Any thread may use it. Entries are known by numbers that mean nothing outside one index."""

    def __init__(self, path: Path, store: Store, scope: str, chunk_chars: int, jobs: Jobs) -> None:
        self.scope = scope
        self.file = IndexFile(store.folder, path, jobs)
        self.follower = Follower(self.file, store, scope, chunk_chars)
        self._store, self._chunk_chars = store, chunk_chars
        self._signs: tuple[object, Signs] | None = None

    def meta(self) -> Meta:
        """The index's description, as it is now."""
        with self.file.reading() as database:
            return read_meta(database)

    def holders(self, terms: Iterable[str]) -> dict[str, int]:
        """How many entries have each of these terms. One that none has is left out."""
        with self.file.reading() as database:
            return dict(database.execute(f"SELECT * FROM term_counts WHERE term {_IN_LIST}", [_json(terms)]))

    def by_words(self, weights: Mapping[str, float], holders: Mapping[str, int], count: int) -> list[int]:
        """The `count` entries whose terms weigh most. Common terms cost the most, and are left out."""
        wanted, room = dict[str, float](), _POSTINGS
        for term in sorted(holders, key=lambda term: (holders[term] / weights[term], term))[:_MOST_TERMS]:
            if wanted and holders[term] > room:
                continue
            wanted[f'"{term}"'] = weights[term]
            room -= holders[term]
        query = (
            "SELECT number FROM (SELECT words.rowid AS number, wanted.value AS weight "
            "FROM json_each(?) AS wanted CROSS JOIN words ON words MATCH wanted.key LIMIT ?) "
            "GROUP BY number ORDER BY total(weight) DESC, number DESC LIMIT ?"
        )
        if not wanted:
            return []
        with self.file.reading() as database:
            parameters = msgspec.json.encode(wanted).decode(), max(_POSTINGS, count), count
            return [number for (number,) in database.execute(query, parameters)]

    def with_every_term(self, terms: Collection[str], count: int) -> list[tuple[int, Entry]]:
        """The `count` newest entries that have all these terms, with their numbers. Their text is masked."""
        if not terms:
            return []
        newest = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid DESC LIMIT ?"
        with self.file.reading() as database:
            query = f"SELECT number, entry FROM entries WHERE number IN ({newest})"
            rows = database.execute(query, (" AND ".join(f'"{term}"' for term in terms), count))
            return [(number, decode_entry(stored)) for number, stored in rows]

    def with_every_prefix(self, terms: Collection[str], count: int) -> list[int]:
        """Up to `count` entries that have, for each of these terms, one that begins with it."""
        wanted = " AND ".join(f'"{term}"*' for term in terms)
        with self.file.reading() as database:
            rows = database.execute("SELECT rowid FROM words WHERE words MATCH ? LIMIT ?", (wanted, count))
            return [number for (number,) in rows]

    def by_anchors(self, anchors: Iterable[str], count: int) -> list[tuple[int, str, str]]:
        """The `count` newest triggers or named paths under each anchor, after their entry's number and id."""
        query = (
            "SELECT number, id, pattern FROM anchors CROSS JOIN entries USING (number) "
            "WHERE anchor = ? ORDER BY anchors.number DESC LIMIT ?"
        )
        with self.file.reading() as database:
            valid = (anchor.encode(errors="replace").decode() for anchor in anchors)
            return [row for anchor in valid for row in database.execute(query, (anchor, count))]

    def by_signs(self, vector: Vector, count: int) -> list[int]:
        """The `count` entries that seem nearest to a centred vector."""
        with self.file.reading() as database:
            return self._loaded_signs(database).nearest(vector, count)

    def by_signs_among(self, vector: Vector, numbers: Collection[int], count: int) -> list[int]:
        """Like `by_signs`, of these entries only. Those that have no vectors yet are all added."""
        with self.file.reading() as database:
            return self._loaded_signs(database).nearest_among(vector, numbers, count)

    def load_signs(self) -> None:
        """Do the part of `by_signs` that needs no vector."""
        with self.file.reading() as database:
            self._loaded_signs(database)

    def candidates(self, numbers: Collection[int]) -> list[Candidate]:
        """Those of these entries that still exist."""
        query = "SELECT number, terms, vectors.chunks, vectors FROM entries LEFT JOIN vectors USING (number)"
        with self.file.reading() as database:
            [(dim,)] = database.execute("SELECT length(centre) / 4 FROM meta")
            return [
                Candidate(number, terms, _checked(count, packed, dim) if count else None)
                for number, terms, count, packed in database.execute(
                    f"{query} WHERE number {_IN_LIST}", [_json(numbers)]
                )
            ]

    def numbers_of(self, entries: Iterable[Entry]) -> dict[Entry, int]:
        """The numbers of those of these entries that the index has in this wording."""
        wanted = {key_of(entry): entry for entry in entries if entry.project_id == self.scope}
        with self.file.reading() as database:
            query = f"SELECT id, wording, number FROM entries WHERE id {_IN_LIST}"
            rows = database.execute(query, [_json(id_ for id_, _ in wanted)])
            return {wanted[id_, wording]: number for id_, wording, number in rows if (id_, wording) in wanted}

    def entries(self, numbers: Collection[int], *, in_step: bool) -> dict[int, IndexedEntry]:
        """These entries by their numbers. Unless the index is `in_step`, the Markdown must confirm each."""
        found, doubtful = {}, {}
        query = (
            f"SELECT number, wording, file, was_masked, entry, cues FROM {_WITH_CUES} WHERE number {_IN_LIST}"
        )
        with self.file.reading() as database:
            for number, wording, name, was_masked, stored, cues in database.execute(query, [_json(numbers)]):
                path = MarkdownFile(self.scope, os.fsdecode(name)).path
                entry = msgspec.structs.replace(decode_entry(stored), project_id=self.scope, file=path)
                found[number] = IndexedEntry(entry, decode_cues(cues))
                if was_masked or not in_step:
                    doubtful[number] = entry.id, wording
        live = self._store.lookup((id_ for id_, _ in doubtful.values()), [self.scope]) if doubtful else {}
        for number, key in doubtful.items():
            cues = found.pop(number).cues
            if (current := live.get(key[0])) and key_of(current) == key and not current.done:
                found[number] = IndexedEntry(current, cues)
        return found

    def first_vectors(self) -> tuple[list[int], Matrix]:
        """The numbers of all entries that have vectors, and each one's vector for its first chunk."""
        with self.file.reading() as database:
            dim = len(read_meta(database).centre) // 4 or 1
            rows = database.execute("SELECT number, substr(vectors, 1, ?) FROM vectors", [dim]).fetchall()
            return [number for number, _ in rows], unpack(b"".join(packed for _, packed in rows), dim)

    def unembedded(self, count: int) -> list[Unembedded]:
        """The `count` newest entries whose vectors are missing, or were made before their cues changed."""
        with self.file.reading() as database:
            return self._unembedded(database, "ORDER BY pending.number DESC LIMIT ?", count)

    def use_embedder(self, identity: Identity, centre: Vector, patience: float) -> None:
        """Hold this embedder's vectors from now on. Any other's are dropped."""
        with self.file.writing(patience) as database:
            if read_meta(database).identity != (name := json.dumps(identity)):
                database.execute("DELETE FROM vectors")
                database.execute("DELETE FROM signs")
                database.execute("REPLACE INTO pending SELECT number, chunks FROM entries")
                database.execute("UPDATE meta SET identity = ?, centre = ?", (name, centre.tobytes()))

    def put_vectors(
        self, identity: Identity, embedded: Sequence[tuple[Unembedded, Matrix]], patience: float
    ) -> None:
        """Store an embedder's raw vectors, but not those of an entry that has changed meanwhile."""
        with self.file.writing(patience) as database:
            if (centre := centre_for(identity, read_meta(database))) is not None:
                numbers = _json(each.number for each, _ in embedded)
                waiting = set(self._unembedded(database, f"WHERE pending.number {_IN_LIST}", numbers))
                fresh = {e.number: (e.chunks, centred(raw, centre)) for e, raw in embedded if e in waiting}
                store_vectors(database, fresh)

    def close(self) -> None:
        """Let go of the file and the memory. A later call takes them again."""
        self.file.close()
        self._signs = None

    def _unembedded(self, database: sqlite3.Connection, clause: str, parameter: object) -> list[Unembedded]:
        query = "SELECT pending.number, entry, cues FROM pending CROSS JOIN entries USING (number) "
        found = []
        for number, entry, cues in database.execute(
            f"{query} LEFT JOIN cues USING (id, wording) {clause}", [parameter]
        ):
            texts = chunks(decode_entry(entry).full_text, self._chunk_chars)
            found.append(Unembedded(number, len(texts), (*texts, *decode_cues(cues).cues)))
        return found

    def _loaded_signs(self, database: sqlite3.Connection) -> Signs:
        meta, loaded = read_meta(database), self._signs
        if not loaded or loaded[0] != (self.file.openings, meta.identity):
            loaded = self._signs = (self.file.openings, meta.identity), Signs(len(meta.centre) // 4)
        loaded[1].update(database, meta.generation)
        return loaded[1]


def centre_for(identity: Identity, meta: Meta) -> Vector | None:
    """The centre from which an index's vectors are measured; None unless they are this embedder's."""
    return np.frombuffer(meta.centre, np.float32) if meta.identity == json.dumps(identity) else None


def _checked(chunks: int, packed: object, dim: int) -> EntryVectors:
    if not isinstance(packed, bytes) or not dim or len(packed) % dim or len(packed) < chunks * dim:
        raise ValueError("a vector is damaged")
    return EntryVectors(chunks, packed)


def _json(values: Iterable[object]) -> str:
    return msgspec.json.encode(list(values)).decode()
