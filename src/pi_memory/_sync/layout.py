"""Lay a scope's merged entries out in its files, among the prose that either side wrote."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from msgspec.structs import replace

from pi_memory._entries import markdown, splicing
from pi_memory._entries.markdown import Document
from pi_memory._entries.model import Entry
from pi_memory._entries.scope import MAIN, MAX_LINES, file_name, is_spent, pointer_names
from pi_memory._errors import PiMemoryError
from pi_memory._sync import tree
from pi_memory._sync.scopes import ScopeVersion
from pi_memory._sync.threeway import Sides, merge_sequences
from pi_memory._workspace.folder import Folder

_Token = tuple[str, str]
"""("entry", its id), ("pointer", the line) or ("prose", the line)."""
_BLANK: _Token = ("prose", "")
_SEPARATORS: tuple[list[str], ...] = ([], [""], ["", "<!-- -->"])


def arrange(
    folder: Folder, scope: str, sides: Sides[ScopeVersion], live: Sequence[Entry]
) -> Mapping[str, Document]:
    """The scope's merged files by name, holding exactly the entries in `live`.

    Raises `PiMemoryError` if the merged Markdown would not read back as those entries.
    """
    homes: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in live:
        homes[file_name(entry)][entry.id] = entry
    documents = {}
    for name in {**sides.theirs.documents, **sides.ours.documents}:
        if document := _merge_file(scope, name, sides, homes[name]):
            documents[name] = document
    for side in (sides.ours, sides.theirs):
        if documents == side.documents and Counter(map(_meaning, live)) == _meanings(side):
            return documents
    version = _place_strays(folder, scope, ScopeVersion(folder, scope, documents), live)
    for name in list(version.documents):
        if all(len(side.documents[name].lines) <= MAX_LINES for side in sides[1:] if name in side.documents):
            version = _within_line_limit(folder, scope, version, name)
    if Counter(map(_meaning, live)) - _meanings(version):
        raise PiMemoryError(
            f"Not synced: merged, the entries in {version.path} would not read as they do now. "
            "Look there for an unclosed fence or comment, or stray indentation."
        )
    return version.documents


def _merge_file(
    scope: str, name: str, sides: Sides[ScopeVersion], wanted: Mapping[str, Entry]
) -> Document | None:
    """One merged file with the `wanted` entries; None if nothing is left of an overflow file."""
    versions = sides.map(lambda side: side.documents.get(name))
    if not versions.diverged:
        source = sides.ours if versions.pick() is versions.ours else sides.theirs
        if Counter(map(_meaning, source.files.get(name, ()))) == Counter(map(_meaning, wanted.values())):
            return versions.pick()
    # A side that deleted the file says nothing of its headings, which the other's entries still need.
    tokens = sides.map(lambda side: _tokens(side if name in side.documents else sides.base, name, wanted))
    sources = sides.map(lambda side: _source_lines(side, name))
    newline = versions.map(lambda document: splicing.newline_of(document) if document else "\n").pick()
    bom = versions.map(lambda document: document.bom if document else "").pick()
    lines = _render(_with_blank_lines(merge_sequences(tokens, _BLANK), tokens), sources, wanted)
    document = markdown.parse(
        bom + "".join(line + newline for line in lines), scope, tree.path_in(scope, name)
    )
    return None if name != MAIN and is_spent(document) else document


def _tokens(side: ScopeVersion, name: str, wanted: Mapping[str, Entry]) -> Sequence[_Token]:
    """A file as a sequence to merge: one token for each entry, and one for each other line."""
    if not (document := side.documents.get(name)):
        return ()
    tokens: list[_Token | None] = [("prose", line.rstrip("\r\n")) for line in document.lines]
    for at in document.pointers:
        tokens[at] = "pointer", document.lines[at].rstrip("\r\n")
    # Bullets of one text get their ids from their order in the file, so go by their context instead.
    typed_ids = {(e.text, e.context): id_ for id_, e in wanted.items() if e.typed}
    for item, entry in zip(document.items, side.files[name], strict=True):
        id_ = entry.id
        if entry.typed and not (id_ in wanted and wanted[id_].context == entry.context):
            id_ = typed_ids.get((entry.text, entry.context), id_)
        tokens[item.start : item.end] = [("entry", id_), *[None] * (item.end - item.start - 1)]
    return [token for token in tokens if token]


def _with_blank_lines(tokens: Iterable[_Token], sides: Sides[Sequence[_Token]]) -> Iterator[_Token]:
    """Put back the blank lines that set prose apart on every side, which merging may drop."""
    pairs = [pair for side in (sides.ours, sides.theirs) for pair in pairwise([_BLANK, *side, _BLANK])]
    joined_above = {below for above, below in pairs if above != _BLANK}
    joined_below = {above for above, below in pairs if below != _BLANK}
    above = _BLANK
    for token in tokens:
        opens = token[0] == "prose" and token not in joined_above
        closes = above[0] == "prose" and above not in joined_below
        if _BLANK not in (above, token) and (opens or closes):
            yield _BLANK
        yield (above := token)


def _source_lines(side: ScopeVersion, name: str) -> Mapping[Entry, list[str]]:
    """Each entry's lines, as its author wrote them."""
    if not (document := side.documents.get(name)):
        return {}
    return {
        entry: [line.rstrip("\r\n") for line in document.lines[item.start : item.end]]
        for item, entry in zip(document.items, side.files[name], strict=True)
    }


def _render(
    tokens: Iterable[_Token], sources: Sides[Mapping[Entry, list[str]]], wanted: Mapping[str, Entry]
) -> list[str]:
    """The lines for these tokens. An entry keeps the lines that its author wrote, where a side has them."""
    unplaced = dict(wanted)
    out: list[str] = []
    last: tuple[int, int] | None = None  # the lines of an entry that only blank lines have followed
    for kind, value in tokens:
        lines = [value]
        if kind == "entry":
            if not (entry := unplaced.pop(value, None)):
                continue
            known = Sides(*(side.get(entry) for side in sources))
            lines = known.pick() or known.ours or known.theirs or splicing.render(entry)
        if not lines[0].strip():
            out += lines
            continue
        if last and not lines[0].startswith("- "):
            out += _separator(out[last[0] :], last[1] - last[0], lines)
        last = (len(out), len(out) + len(lines)) if kind == "entry" else None
        out += lines
    return out


def _separator(above: list[str], size: int, below: list[str]) -> list[str]:
    """What keeps a new neighbour from reading as part of the entry above, which is `size` lines long."""
    for separator in _SEPARATORS:
        items = markdown.parse("\n".join([*above, *separator, *below])).items
        if items and items[0].end == size:
            return separator
    return []


def _place_strays(folder: Folder, scope: str, version: ScopeVersion, live: Sequence[Entry]) -> ScopeVersion:
    """Add the entries that found no place, and move those that came to lie under the wrong heading."""
    spare = _meanings(version)
    lacking = []
    for entry in live:
        spare[_meaning(entry)] -= 1
        if spare[_meaning(entry)] < 0:
            lacking.append(entry)
    words = {(entry.text, entry.typed or entry.id) for entry in lacking}
    misplaced = []
    for entry in version.by_id.values():
        if spare[_meaning(entry)] > 0 and (entry.text, entry.typed or entry.id) in words:
            spare[_meaning(entry)] -= 1
            misplaced.append(entry.id)
    version = _with_pointer_line(folder, scope, version)
    return _after_edits(folder, scope, version, misplaced, lacking) if lacking else version


def _with_pointer_line(folder: Folder, scope: str, version: ScopeVersion) -> ScopeVersion:
    """With one pointer line, which names the overflow files of both sides and no others."""
    if not (main := version.documents.get(MAIN)):
        return version
    text = splicing.splice(main, {}, (), pointer_names(version.documents))
    return ScopeVersion(
        folder, scope, version.documents | {MAIN: markdown.parse(text, scope, tree.path_in(scope, MAIN))}
    )


def _within_line_limit(folder: Folder, scope: str, version: ScopeVersion, name: str) -> ScopeVersion:
    """Move entries out of a file that the additions of both sides have made too long: the newest first."""
    document = version.documents.get(name)
    if not document or (excess := len(document.lines) - MAX_LINES) <= 0:
        return version
    excess += name == MAIN and not document.pointers
    moved = []
    pairs = zip(document.items, version.files[name], strict=True)
    for item, entry in sorted(pairs, key=lambda pair: pair[1].timestamp, reverse=True):
        if excess <= 0:
            break
        moved.append(entry)
        below = document.lines[item.end] if item.end < len(document.lines) else ""
        excess -= item.end - item.start - bool(below.strip() and not below.startswith("- "))
    return _after_edits(folder, scope, version, [entry.id for entry in moved], moved[::-1])


def _after_edits(
    folder: Folder, scope: str, version: ScopeVersion, remove: Iterable[str], add: Sequence[Entry]
) -> ScopeVersion:
    """The scope with some entries removed and others added, placed as the store would place them."""
    documents = version.documents | version.plan(dict.fromkeys(remove), add)
    return ScopeVersion(
        folder, scope, {name: document for name, document in documents.items() if document.text}
    )


def _meaning(entry: Entry) -> Entry:
    """An entry without what layout may change: its file, and a typed bullet's id.

    Repeats of a typed bullet are numbered in file order, so their ids depend on the layout.
    """
    return replace(entry, file="", id="" if entry.typed else entry.id)


def _meanings(version: ScopeVersion) -> Counter[Entry]:
    return Counter(map(_meaning, version.by_id.values()))
