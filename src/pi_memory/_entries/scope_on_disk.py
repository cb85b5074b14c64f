"""Follow one scope's Markdown files on disk, parsing only those that a request concerns."""

import heapq
import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from pi_memory._entries.catalog import Catalog, FileSummary, ListedFile, id_key, summarise, text_key
from pi_memory._entries.gate import caseless_key
from pi_memory._entries.markdown import Document, RemarkKind
from pi_memory._entries.model import Entry, Section
from pi_memory._entries.scope import MAIN, ROOMY_LINES, ScopeFiles, file_name, markdown_names
from pi_memory._entries.splicing import BulletPlace
from pi_memory._errors import PiMemoryError, describe
from pi_memory._workspace import files
from pi_memory._workspace.folder import Folder

_FEW_FILES = 4
"""A scope of no more files than this is simply parsed, and stays out of the catalog."""
_BATCH_FILES = 16
_KEPT_FILES, _KEPT_SECONDS = 128, 60
"""More parsed files than this are let go, once nobody has asked for the whole scope for this long."""


class ScopeOnDisk(ScopeFiles):
    """A scope's files as of the last `refresh`. Any thread may call its methods.

    A file that the catalog lists under its present stamp stays unparsed until it is needed, so the inherited
    attributes cover only some files. A file with an id that another entry has too is never listed, and has
    that entry's file parsed with it. So ids come out the same as when every file is parsed.
    """

    def __init__(
        self,
        folder: Folder,
        scope: str,
        catalog: Catalog,
        recorded_texts: Callable[[list[str]], Collection[str]],
    ) -> None:
        super().__init__(folder, scope, recorded_texts)
        self.lock = threading.RLock()
        self.summaries: Mapping[str, FileSummary] = {}
        """Every readable file, in order. Replaced, never altered, and only when a file has changed."""
        self._catalog = catalog
        self._listed: dict[str, ListedFile] = {}
        self._parsed_summaries: dict[str, tuple[object, object, FileSummary]] = {}
        self._watched: dict[str, files.Watched[Document]] = {}
        self._keep_all_until = 0.0

    def refresh(self) -> None:
        """Look at every file's stamp, and parse those that are new or have changed."""
        with self.lock:
            names, self.problems = markdown_names(self.path), {}
            if not names:
                try:
                    files.refuse_broken_link(self.path)
                except PiMemoryError as error:
                    self.problems[MAIN] = str(error)
            stamps = self._stamps(names) if len(names) > _FEW_FILES else {}
            current = known = self._listed_as_they_are(stamps)
            if len(known) < len(stamps):
                self._listed = self._catalog.listed()
                current = self._listed_as_they_are(stamps)
            self.unparsed = current.keys() - self.documents.keys()
            new = [name for name in names if name not in current and name not in self.documents]
            self._drop(self.documents.keys() - set(names))
            self._read_files([*self.documents, *new[:_BATCH_FILES]])
            if not self.unparsed <= known.keys():  # another process listed a file, which may share an id
                self._read_sharers(self.documents.keys() - current.keys())
            self._update_catalog(stamps)
            for start in range(_BATCH_FILES, len(new), _BATCH_FILES):  # bounds the memory of a first look
                self._read_files(batch := new[start : start + _BATCH_FILES])
                self._update_catalog(stamps)
                self._let_go(batch)
            if len(self.documents) > _KEPT_FILES and time.monotonic() > self._keep_all_until:
                self._let_go(list(self.documents))
            self._summarise()

    def every_file(self) -> Mapping[str, tuple[Entry, ...]]:
        """Each file's entries. This parses the whole scope."""
        with self.lock:
            self._need(list(self.unparsed))
            self._keep_all_until = time.monotonic() + _KEPT_SECONDS
            return self.files

    def parse_in_batches(self) -> None:
        """Prepare for `every_file`, and let go of the lock between batches, so that no turn waits for all."""
        with self.lock:
            names = sorted(self.unparsed)
        for start in range(0, len(names), _BATCH_FILES):
            with self.lock:
                self._keep_all_until = time.monotonic() + _KEPT_SECONDS
                self._need(names[start : start + _BATCH_FILES])
            time.sleep(0.001)  # a lock is not fair: without a pause, this thread would take it again

    def entries_in(self, names: Collection[str]) -> list[Entry]:
        """The entries of these files, for a reader who will not ask again."""
        with self.lock:
            self._need(borrowed := self.unparsed.intersection(names))
            entries = [entry for name in names for entry in self.files.get(name, ())]
            self._let_go(borrowed)
            return entries

    def lookup(self, ids: Collection[str]) -> dict[str, Entry]:
        """The entries that have exactly these ids, by id."""
        with self.lock:
            self._need_holders(id_key(id_) for id_ in ids if id_ not in self.by_id)
            return {id_: self.by_id[id_] for id_ in ids if id_ in self.by_id}

    def saying(self, text: str) -> list[Entry]:
        """The entries that have this text, but for spaces and letter case, in file order."""
        with self.lock:
            self._need_holders(map(text_key, [text]))
            return sorted(self.by_caseless_key.get(caseless_key(text), ()), key=file_name)

    def newest_first(self, section: Section, own: bool) -> Iterator[Entry]:
        """The open entries of a section, the user's or the others. A file is parsed when its turn comes.

        Among entries of one time, or none, the earlier file comes first, and in it the one further down.
        """
        waiting = [
            (kind.newest, -place, name)
            for place, (name, summary) in enumerate(self.summaries.items())
            for kind in summary.open_entries
            if kind.section == section and kind.own == own
        ]
        waiting.sort()
        ready: list[tuple[tuple[str, int, int], Entry]] = []
        while waiting or ready:
            if waiting and (not ready or waiting[-1][:2] > ready[-1][0][:2]):
                _, place, name = waiting.pop()
                with self.lock:
                    self._need([name])
                    entries = self.files.get(name, ())
                found = sorted(
                    ((entry.timestamp, place, line), entry)
                    for line, entry in enumerate(entries)
                    if entry.section == section and entry.protected == own and not entry.done
                )
                ready = list(heapq.merge(ready, found))
            else:
                yield ready.pop()[1]

    def place_of(self, entry: Entry) -> BulletPlace:
        with self.lock:
            self._need([file_name(entry)])
            return super().place_of(entry)

    def plan(
        self,
        replace: Mapping[str, Entry | None],
        add: Sequence[Entry],
        places: Mapping[str, BulletPlace] = {},
    ) -> dict[str, Document]:
        with self.lock:
            self.lookup(replace)
            roomy = [name for name, summary in self.summaries.items() if summary.lines < ROOMY_LINES]
            # Each roomy file takes several lines, so the later ones would get nothing.
            lines = sum(entry.text.count("\n") + 1 for entry in add)
            self._need([MAIN, *roomy[: lines + 1], *(file_name(e) for e in add if e.id in places)])
            return super().plan(replace, add, places)

    def remarks(self, kinds: Collection[RemarkKind]) -> list[str]:
        with self.lock:
            self._need(name for name, summary in self.summaries.items() if summary.has_remarks)
            return super().remarks(kinds)

    def room(self) -> int:
        with self.lock:
            self._need([MAIN])
            return super().room()

    def expect(self, name: str, document: Document) -> None:
        """Spare the parsing of a file that the store has just written."""
        with self.lock:
            self._watch(name).expect(document.text, document)

    def _stamps(self, names: Iterable[str]) -> dict[str, files.Stamp]:
        prefix = f"{self.path}{os.sep}"
        with suppress(OSError):  # reading the file will name the cause
            return {name: files.stamp(prefix + name) for name in names}
        return {}

    def _listed_as_they_are(self, stamps: Mapping[str, files.Stamp]) -> dict[str, ListedFile]:
        return {name: each for name, each in self._listed.items() if each.stamp == stamps.get(name)}

    def _need(self, names: Iterable[str]) -> None:
        if wanted := self.unparsed.intersection(names):
            self._read_files(wanted)
            self._summarise()

    def _need_holders(self, keys: Iterable[int]) -> None:
        if self.unparsed and (keys := list(keys)):
            self._need(self._catalog.holders(keys, self.unparsed))

    def _watch(self, name: str) -> files.Watched[Document]:
        if name not in self._watched:
            self._watched[name] = files.Watched(self.path / name, partial(self._parse, name))
        return self._watched[name]

    def _read_files(self, names: Collection[str]) -> None:
        """Parse these files unless they are as they were, and then any that share an id with them."""
        changed = {}
        for name in names:
            self.unparsed.discard(name)
            try:
                document = self._watch(name).get()
                if not document.lines:
                    files.refuse_broken_link(self.path / name)
                if document is not self.documents.get(name):
                    changed[name] = document
            except (PiMemoryError, OSError) as error:
                self.problems[name] = describe(error)
                self._drop([name])
        if changed:
            self.documents = dict(sorted((self.documents | changed).items()))
            self._take(sorted(changed))
            self._read_sharers(changed)

    def _read_sharers(self, names: Collection[str]) -> None:
        if self.unparsed and names:
            keys = [id_key(item.entry.id) for name in names for item in self.documents[name].items]
            self._read_files(self._catalog.holders(keys, self.unparsed))

    def _drop(self, names: Collection[str]) -> None:
        for name in names:
            self._watched.pop(name, None)
            self._parsed_summaries.pop(name, None)
        if parsed := self.documents.keys() & names:
            self.documents = {name: each for name, each in self.documents.items() if name not in parsed}
            self._take(list(parsed))

    def _let_go(self, names: Iterable[str]) -> None:
        """Free the memory of those of these files that the catalog can stand in for."""
        if not self._has_shared_ids:
            listed = [name for name in names if name in self.documents and self._is_listed(name)]
            self._drop(listed)
            self.unparsed.update(listed)

    def _is_listed(self, name: str) -> bool:
        return name in self._listed and self._listed[name].summary == self._summary_of_parsed(name)

    def _update_catalog(self, stamps: Mapping[str, files.Stamp]) -> None:
        """List the parsed files under `stamps`, which were taken before they were read, and drop old rows."""
        if not stamps and not self._listed:
            return
        current = self._listed_as_they_are(stamps)
        old = self._listed.keys() - current.keys()
        new = {}
        for name, document in self.documents.items():
            entries = self.files[name]
            if self._has_shared_ids and any(
                e.id != i.entry.id for e, i in zip(entries, document.items, strict=True)
            ):
                old.update({name} & self._listed.keys())
            elif name not in current and files.is_settled(stamp := stamps.get(name)) and stamp:
                new[name] = ListedFile(stamp, self._summary_of_parsed(name)), entries
        if old or new:
            self._listed = {name: each for name, each in self._listed.items() if name not in old}
            if self._catalog.replace(old, new):
                self._listed |= {name: listed for name, (listed, _) in new.items()}

    def _summary_of_parsed(self, name: str) -> FileSummary:
        document, entries, known = self.documents[name], self.files[name], self._parsed_summaries.get(name)
        if not known or known[0] is not document or known[1] is not entries:
            known = self._parsed_summaries[name] = document, entries, summarise(document, entries)
        return known[2]

    def _summarise(self) -> None:
        found = {name: self._listed[name].summary for name in self.unparsed}
        found |= {name: self._summary_of_parsed(name) for name in self.documents}
        if found != self.summaries:
            self.summaries = dict(sorted(found.items()))
