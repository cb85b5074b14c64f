"""One scope's Markdown files: what they hold now, and what they must hold after a change."""

import os
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import msgspec

from pi_memory._entries import markdown, splicing
from pi_memory._entries.gate import caseless_key
from pi_memory._entries.markdown import Document, Group, RemarkKind
from pi_memory._entries.model import SECTIONS, Entry
from pi_memory._entries.outline import label
from pi_memory._entries.splicing import BulletPlace
from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import mask
from pi_memory._workspace.folder import Folder

MAIN = "MEMORY.md"
MAX_LINES = 150
_POINTER_NAMES = 20
ROOMY_LINES = MAX_LINES - 10
"""An overflow file of fewer lines than this takes new entries."""
_HEADING_LINES = 3  # a heading, and a blank line on each side
_REMARK_LINES = 10
_REMARKS: dict[RemarkKind, str] = {
    "conflict": "git's conflict markers. The entries of both sides are in use: keep the right ones, and "
    "delete the markers.",
    "prose": 'prose or code, which is no entry. To have it remembered, begin it with "- ".',
    "commented": "an entry that is commented out, and so not recalled.",
    "unled": "a saved entry at the end of a typed list, so the list's lead-in is not applied to it. "
    "To apply it, make the lead-in a subheading.",
}
TEMPLATE = "# Memory\n\n<!-- One fact a bullet, under its heading. Edit freely. -->\n" + "".join(
    f"\n## {section}\n" for section in SECTIONS
)


class ScopeFiles:
    """The parsed Markdown files of one scope, with their entries by file, by id and by wording.

    It plans changes, but neither reads nor writes a file. It is not thread-safe.
    `recorded_texts` gives every text that history has for some ids.
    """

    def __init__(
        self,
        folder: Folder,
        scope: str,
        recorded_texts: Callable[[list[str]], Collection[str]] = lambda _: (),
    ) -> None:
        self.path = folder.scope(scope)
        self._scope = scope
        self._recorded_texts = recorded_texts
        self.documents: dict[str, Document] = {}
        """Each parsed file, by name."""
        self.unparsed: set[str] = set()
        """The names of further files, which a plan leaves as they are."""
        self.files: Mapping[str, tuple[Entry, ...]] = {}
        """Each file's entries. Replaced, never altered, so that a reader can tell a change by identity."""
        self.problems: dict[str, str] = {}
        """Why a file cannot be read, by its name."""
        self.by_id: dict[str, Entry] = {}
        self.by_caseless_key: dict[str, list[Entry]] = {}
        self._has_shared_ids = False

    def _parse(self, name: str, text: str) -> Document:
        if "\0" in text[:4]:
            raise PiMemoryError(f"{self.path / name} is not UTF-8 (it looks like UTF-16). Save it as UTF-8.")
        return markdown.parse(text, self._scope, f"projects/{self._scope}/{name}" if self._scope else name)

    def _take(self, changed: Sequence[str]) -> None:
        """Bring `files`, `by_id` and `by_caseless_key` up to date with the files that have changed.

        Of entries that share an id the first in file order keeps it, so then every file is indexed again.
        """
        files = dict(self.files)
        if self._has_shared_ids:
            changed, files, self.by_id, self.by_caseless_key = list(self.documents), {}, {}, {}
        redone, self._has_shared_ids = self._has_shared_ids, False
        for name in changed:
            for entry in files.pop(name, ()):
                del self.by_id[entry.id]
                self.by_caseless_key[key := caseless_key(entry.text)].remove(entry)
                if not self.by_caseless_key[key]:
                    del self.by_caseless_key[key]
        repeats: defaultdict[str, int] = defaultdict(int)
        for name in changed:
            if name not in self.documents:
                continue
            entries = []
            for entry in self._entries_in(self.documents[name]):
                given = entry.id
                while entry.id in self.by_id:
                    self._has_shared_ids = True
                    repeats[given] += 1
                    entry = msgspec.structs.replace(entry, id=markdown.derived_id(given, repeats[given]))
                self.by_id[entry.id] = entry
                self.by_caseless_key.setdefault(caseless_key(entry.text), []).append(entry)
                entries.append(entry)
            kept = self.files.get(name)
            files[name] = kept if kept == tuple(entries) else tuple(entries)
        self.files = {name: files[name] for name in self.documents}
        if self._has_shared_ids and not redone:
            self._take(changed)

    def _entries_in(self, document: Document) -> list[Entry]:
        r"""A file's entries, with the backslashes that history shows to be their own.

        The first release stores `find -name \*.py` just as a formatter would write `find -name *.py`.
        """
        escaped = [item.entry.id for item in document.items if item.escaped_text]
        recorded = self._recorded_texts(escaped) if escaped else ()
        return [
            msgspec.structs.replace(item.entry, text=item.escaped_text)
            if item.escaped_text and item.escaped_text in recorded
            else item.entry
            for item in document.items
        ]

    def place_of(self, entry: Entry) -> BulletPlace:
        """Where one of this scope's entries stands in its file."""
        document = self.documents[name := file_name(entry)]
        return splicing.place_of(document, document.items[self.files[name].index(entry)])

    def plan(
        self,
        replace: Mapping[str, Entry | None],
        add: Sequence[Entry],
        places: Mapping[str, BulletPlace] = {},
    ) -> dict[str, Document]:
        """Each file that a change alters, as it must become. An empty document means: delete the file.

        `replace` gives, by id, the entry that takes another's place and context, or None to remove it. The
        entries of `add` go under their section and context or, if `places` has their id, where they stood.
        Raises `PiMemoryError` if MEMORY.md cannot be read, or if other entries would read differently.
        """
        if MAIN in self.problems:
            raise PiMemoryError(self.problems[MAIN])
        documents = dict(self.documents)
        if MAIN not in documents or not documents[MAIN].text.strip():
            documents = {MAIN: self._parse(MAIN, TEMPLATE)} | {
                n: d for n, d in documents.items() if n != MAIN
            }
        add = list(add)
        for name in {file_name(self.by_id[id_]) for id_ in replace}:
            edits = {at: replace[e.id] for at, e in enumerate(self.files[name]) if e.id in replace}
            documents[name], displaced = self._edit(name, documents[name], edits)
            add += displaced
        add = [e for e in add if e.id not in places or not self._put_back(documents, e, places[e.id])]
        for name, entries in self._choose_files(documents, list(map(_writable, add))).items():
            documents[name] = self._add(name, documents.get(name) or self._parse(name, ""), entries)
        touched = {name: doc for name, doc in documents.items() if doc is not self.documents.get(name)}
        for name, document in touched.items():
            if name != MAIN and is_spent(document):
                touched[name] = self._parse(name, "")
                del documents[name]
        if documents.keys() - {MAIN} != self.documents.keys() - {MAIN}:
            listed = pointer_names(documents.keys() | self.problems.keys() | self.unparsed)
            touched[MAIN] = self._parse(MAIN, splicing.splice(documents[MAIN], {}, (), listed))
        return touched

    def _choose_files(
        self, documents: Mapping[str, Document], entries: Sequence[Entry]
    ) -> Mapping[str, Sequence[Entry]]:
        return _files_with_room(documents, entries)

    def _edit(
        self, name: str, old: Document, edits: Mapping[int, Entry | None]
    ) -> tuple[Document, list[Entry]]:
        """Replace or remove items, by index.

        A removal can change the context of other entries, as that of a parent bullet does. Those are taken
        out too, and returned, to be added again under their own context.
        """
        new = self._parse(name, splicing.splice(old, edits))
        meant = [
            msgspec.structs.replace(entry, context=item.entry.context)
            for at, item in enumerate(old.items)
            if (entry := edits.get(at, item.entry))
        ]
        if [_wording(entry) for entry in meant] != [_wording(item.entry) for item in new.items]:
            raise self._misread(name)
        displaced = {at: e for at, e in enumerate(meant) if e.context != new.items[at].entry.context}
        if not displaced or all(edits.values()):  # the bullets below a reworded parent follow it
            return new, []
        new, further = self._edit(name, new, dict.fromkeys(displaced))
        return new, [*displaced.values(), *further]

    def _put_back(self, documents: dict[str, Document], entry: Entry, place: BulletPlace) -> bool:
        """Return an entry to its old place in `documents`. False if it would read differently there now."""
        old = documents.get(name := file_name(entry))
        if not old or not (text := splicing.put_back(old, entry, place)):
            return False
        new = self._parse(name, text)
        before, after = (Counter(_meaning(item.entry) for item in document.items) for document in (old, new))
        if before - after or (after - before).total() != 1:
            return False
        [(wording, context)] = after - before
        if wording != _wording(entry) or (place.has_context and mask(context) != mask(entry.context)):
            return False
        documents[name] = new
        return True

    def _add(self, name: str, old: Document, entries: Sequence[Entry]) -> Document:
        """Add entries among those of their group or, if something there would misread, at the file's end."""
        meant = Counter(map(_meaning, [*(item.entry for item in old.items), *entries]))
        for at_end in (False, True):
            new = self._parse(name, splicing.splice(old, {}, entries, at_end=at_end))
            if Counter(_meaning(item.entry) for item in new.items) == meant:
                return new
        raise self._misread(name)

    def _misread(self, name: str) -> PiMemoryError:
        return PiMemoryError(
            f"Not saved: the change would alter how other lines of {self.path / name} read. "
            "Look there for an unclosed fence or comment, or stray indentation."
        )

    def remarks(self, kinds: Collection[RemarkKind]) -> list[str]:
        """Messages about the lines that do not read as their author may think: one for each file and kind."""
        messages = []
        for name, document in self.documents.items():
            for kind in kinds:
                if lines := [str(remark.line + 1) for remark in document.remarks if remark.kind == kind]:
                    others = f" (also line {', '.join(lines[1:_REMARK_LINES])}" if lines[1:] else ""
                    if others:
                        others += ", …)" if lines[_REMARK_LINES:] else ")"
                    messages.append(f"{self.path / name}, line {lines[0]}{others}: {_REMARKS[kind]}")
        return messages

    def room(self) -> int:
        """How many more lines of entries MEMORY.md takes."""
        main = self.documents.get(MAIN)
        return _room(main) if main else 0


def markdown_names(path: Path) -> list[str]:
    """The names of the files that hold entries in a scope's folder."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return sorted(name for name in os.listdir(path) if name == MAIN or _is_overflow(name))
    return []


def pointer_names(files: Iterable[str]) -> list[str]:
    """What MEMORY.md's pointer line lists, given the names of a scope's files."""
    names = sorted(set(files) - {MAIN})
    if len(names) > _POINTER_NAMES:
        return [*names[:_POINTER_NAMES], "and every other auto-*.md"]
    return names


def file_name(entry: Entry) -> str:
    """The name of an entry's file, without its folder."""
    return entry.file.rpartition("/")[2]


def _wording(entry: Entry) -> tuple[object, ...]:
    return entry.section, entry.text, entry.user, entry.done


def _meaning(entry: Entry) -> tuple[tuple[object, ...], str]:
    return _wording(entry), entry.context


def _writable(entry: Entry) -> Entry:
    """The entry in a form that reads back once it is written. One from an export or history may not."""
    if entry.context:
        entry = msgspec.structs.replace(entry, context=label(entry.context))
    if entry.typed:
        read = markdown.parse("\n".join(splicing.render(entry))).items
        if [item.entry.text for item in read] != [entry.text]:
            return msgspec.structs.replace(entry, typed=False, user=entry.protected)
    return entry


def _is_overflow(name: str) -> bool:
    return name.startswith("auto-") and name.endswith(".md")


def is_spent(document: Document) -> bool:
    """Whether nothing is left in a file but our own headings, so that it can be deleted."""
    ours = {"", *(f"## {section}" for section in SECTIONS)}
    return all(line.strip() in ours or line.startswith("### ") for line in document.lines)


def _room(document: Document) -> int:
    """How many lines of entries a file still takes, keeping some for a pointer and for missing headings."""
    listed = {item.entry.section for item in document.items if not item.entry.context}
    reserved = 0 if document.pointers else 1
    for section in SECTIONS:
        if (section, "") not in document.tails:
            reserved += _HEADING_LINES
        elif section not in listed:
            reserved += 1  # the blank line below the heading
    return MAX_LINES - len(document.lines) - reserved


def _files_with_room(documents: Mapping[str, Document], entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Choose each new entry's file: MEMORY.md while it has room, then an overflow file, then a new one."""
    placed: defaultdict[str, list[Entry]] = defaultdict(list)
    if not entries:
        return placed
    roomy = [name for name, document in documents.items() if len(document.lines) < ROOMY_LINES]
    rooms = {name: _room(documents[name]) for name in (MAIN, *roomy)}
    headed: set[tuple[str, Group]] = {(name, group) for name in rooms for group in documents[name].tails}

    def size_in(name: str, entry: Entry) -> int:
        needs_heading = entry.context and (name, (entry.section, entry.context)) not in headed
        return entry.text.count("\n") + 1 + (_HEADING_LINES if needs_heading else 0)

    for entry in entries:
        name = next((name for name, room in rooms.items() if room >= size_in(name, entry)), "")
        if not name:
            # A file with too little room for a subheading is full, or each later entry would try it again.
            rooms = {name: room for name, room in rooms.items() if room > _HEADING_LINES}
            name = f"auto-{date.today()}-{secrets.token_hex(3)}.md"
            rooms[name] = _room(markdown.parse(""))
        placed[name].append(entry)
        rooms[name] -= size_in(name, entry)
        headed.add((name, (entry.section, entry.context)))
        if rooms[name] <= 0:
            del rooms[name]
    return placed
