"""The ledger file: read when it changes, rewritten under the lock with history, and never reset."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pi_memory._entries.history import Change, History
from pi_memory._entries.model import Actor
from pi_memory._errors import PiMemoryError
from pi_memory._topics import changes, edits
from pi_memory._topics.model import Config, Json, Topic, config_from, topic_from
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.project import Projects

VERSION = 1
_ROWS_A_WRITE = 40
_ORIGINAL_NAMES = ("topic-memory.json", "topics.json")


@dataclass(frozen=True)
class _Contents:
    document: Json = field(default_factory=dict)
    """The file's top level, less its topics."""
    config: Config = field(default_factory=Config)
    topics: dict[str, Topic] = field(default_factory=dict)
    rows: dict[str, bytes] = field(default_factory=dict)
    """Each topic's JSON, so that one left alone is written back as it was read, and at no cost."""


@dataclass
class Draft:
    """The ledger while one step changes it."""

    topics: dict[str, Topic]
    config: Config
    recorded: list[Change] = field(default_factory=list)
    """What the step wrote to history, once it is over."""


class Ledger:
    """The file topic-memory.json. Reading raises `PiMemoryError` while it is damaged or a newer version's."""

    def __init__(self, folder: Folder, history: History, projects: Projects, pi_dir: Path) -> None:
        self.folder = folder
        self.projects = projects
        self._history = history
        self._originals = [pi_dir / name for name in _ORIGINAL_NAMES]
        self._file = files.Watched(folder.ledger, lambda text: self._parse(text, folder.ledger))
        self._last = _Contents()
        """Only a source of topics that are parsed already: any thread may replace it at any time."""
        self._project_ids: dict[str, str] = {}

    def topics(self) -> Mapping[str, Topic]:
        """Every topic, by id: the same object until the file changes."""
        return self._read().topics

    def config(self) -> Config:
        """The ledger's own settings."""
        return self._read().config

    @contextmanager
    def editing(self, actor: Actor, why: str, undoes: str = "") -> Iterator[Draft]:
        """Change the draft; what differs at the end is written as one step of history."""
        with self.folder.lock():
            old = self._read()
            draft = Draft(dict(old.topics), old.config)
            yield draft
            with self._saving(old, draft):
                found = changes.between(old.topics, draft.topics, old.config, draft.config)
                draft.recorded = self._history.record(actor, why, found, undoes)

    @contextmanager
    def erasing(self, actor: Actor | None = None, notes: Sequence[Change] = ()) -> Iterator[Draft]:
        """Like `editing`, but history must not learn what was there. It gets only the actor's `notes`."""
        with self.folder.lock():
            old = self._read()
            draft = Draft(dict(old.topics), old.config)
            yield draft
            with self._saving(old, draft):
                if actor:
                    self._history.record(actor, "purge", notes)

    def placed(self, topic: Topic) -> Topic:
        """The topic with the id of the project at its path: the original knew only paths."""
        path = topic.project
        if topic.project_id or not os.path.isabs(path) or "\0" in path:
            return topic
        if path not in self._project_ids:
            project = self.projects.find(path)
            self._project_ids[path] = project.id if project else ""
        return replace(topic, project_id=self._project_ids[path])

    def _read(self) -> _Contents:
        if self._originals:
            self._adopt()
        self._last = contents = self._file.get()
        return contents

    def _adopt(self) -> None:
        """Take in the original extension's ledger, once on each machine. Its file stays as it is."""
        done = self.folder.local / "topics-adopted"
        path = next((path for path in self._originals if path.is_file()), None)
        if path and not done.exists():
            with self.folder.lock():
                if not done.exists():
                    self._take_in(self._parse(files.read_text(path), path))
                    files.write(done, os.fsencode(path) + b"\n")
        self._originals = []

    def _take_in(self, theirs: _Contents) -> None:
        ours = self._file.get()
        topics = {id_: edits.masked(topic) for id_, topic in theirs.topics.items()}
        for path in {topic.project for topic in topics.values() if topic.project_id}:
            if os.path.isdir(path) and (project := self.projects.find(path)):
                self.projects.register(project)
        draft = Draft(topics | ours.topics, theirs.config if ours.config == Config() else ours.config)
        with self._saving(
            _Contents(theirs.document | ours.document, ours.config, ours.topics, ours.rows), draft
        ):
            pass

    @contextmanager
    def _saving(self, old: _Contents, draft: Draft) -> Iterator[None]:
        """The new file is staged before the body runs, so a full disk leaves history and ledger agreed."""
        if draft.topics == old.topics and draft.config == old.config:
            yield
            return
        rows = {
            id_: old.rows[id_] if old.topics.get(id_) is topic else _encode_row(topic.as_dict())
            for id_, topic in draft.topics.items()
        }
        if sum(map(len, rows.values())) > files.MAX_FILE_BYTES * 0.99:
            raise PiMemoryError(f"{self.folder.ledger} is full. Delete some topics.")
        document = old.document | {"version": VERSION, "config": draft.config.as_dict()}
        staged = files.Staged(self.folder.ledger, _pieces(document, list(rows.values())))
        try:
            yield
            self._last = contents = _Contents(document, draft.config, draft.topics, rows)
            staged.publish()
        finally:
            staged.discard()
        self._file.trust(contents)

    def _parse(self, text: str, path: Path) -> _Contents:
        text = text.removeprefix("\ufeff")
        if not text.strip():
            return _Contents()
        try:
            document = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
            rows = document.pop("topics", b"[]")
            rest = {key: msgspec.json.decode(value) for key, value in document.items()}
            if (version := rest.get("version", VERSION)) not in (VERSION, str(VERSION)):
                raise PiMemoryError(
                    f"{path} is a ledger of version {version!r:.20}, and this pi-memory reads version "
                    f"{VERSION}. It was left as it is: update pi-memory."
                )
            return self._contents(rest, msgspec.json.decode(rows, type=list[msgspec.Raw]))
        except (ValueError, RecursionError) as error:
            raise PiMemoryError(
                f"{path} is not a readable topic ledger ({error}). It was left as it is: "
                "repair it, or move it away to start afresh."
            ) from None

    def _contents(self, document: Json, rows: list[msgspec.Raw]) -> _Contents:
        last, new = self._last, _Contents(document, config_from(document.get("config")))
        parsed = {row: last.topics[id_] for id_, row in last.rows.items()}
        for number, row in enumerate(map(bytes, rows), 1):
            if not (topic := parsed.get(row)):
                fields = msgspec.json.decode(row)
                try:
                    topic = self.placed(topic_from(fields))
                except PiMemoryError:
                    raise ValueError(f"topic {number} lacks an id or a title") from None
                row = _encode_row(fields | {"project_id": topic.project_id})
            if topic.id in new.topics:
                raise ValueError(f"two topics have the id {topic.id!r:.60}")
            new.topics[topic.id], new.rows[topic.id] = topic, row
        return new


def _encode_row(row: Json) -> bytes:
    """A topic's JSON, indented for its place in the file."""
    return msgspec.json.format(msgspec.json.encode(row)).replace(b"\n", b"\n    ")


def _pieces(document: Json, rows: list[bytes]) -> Iterator[bytes]:
    """The file's content in pieces: megabytes in one buffer at every turn would fragment the heap."""
    head = msgspec.json.format(msgspec.json.encode(document | {"topics": []}))
    if not rows:
        yield head + b"\n"
        return
    yield head.removesuffix(b"]\n}")
    for start in range(0, len(rows), _ROWS_A_WRITE):
        yield (b",\n    " if start else b"\n    ") + b",\n    ".join(rows[start : start + _ROWS_A_WRITE])
    yield b"\n  ]\n}\n"
