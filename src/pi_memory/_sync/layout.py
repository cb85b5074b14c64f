"""Lay a scope's merged entries out in its files, among the prose that either side wrote."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from msgspec.structs import replace

from pi_memory._entries import markdown, splicing
from pi_memory._entries.markdown import Document
from pi_memory._entries.model import Entry
from pi_memory._entries.scope import MAIN, MAX_LINES, is_spent, pointer_names
from pi_memory._errors import PiMemoryError
from pi_memory._sync import tree
from pi_memory._sync.scopes import Draft
from pi_memory._sync.threeway import Sides, woven
from pi_memory._workspace.folder import Folder

_Token = tuple[str, str]
"""("entry", its id), ("pointer", the line) or ("prose", the line)."""
_BLANK: _Token = ("prose", "")
_SEPARATORS: tuple[list[str], ...] = ([], [""], ["", "<!-- -->"])


def arrange(folder: Folder, scope: str, sides: Sides[Draft], live: Sequence[Entry]) -> Mapping[str, Document]:
    """The scope's files by name. They read back as `live`, or this raises."""
    homes: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in live:
        homes[entry.file.rpartition("/")[2]][entry.id] = entry
    documents = {}
    for name in {**sides.theirs.documents, **sides.ours.documents}:
        if document := _file(scope, name, sides, homes[name]):
            documents[name] = document
    for side in (sides.ours, sides.theirs):
        if documents == side.documents and Counter(map(_meaning, live)) == _meanings(side):
            return documents
    draft = _mended(folder, scope, Draft(folder, scope, documents), live)
    for name in list(draft.documents):
        if all(len(side.documents[name].lines) <= MAX_LINES for side in sides[1:] if name in side.documents):
            draft = _bounded(folder, scope, draft, name)
    if Counter(map(_meaning, live)) - _meanings(draft):
        raise PiMemoryError(
            f"Not synced: merged, the entries in {draft.path} would not read as they do now. "
            "Look there for an unclosed fence or comment, or stray indentation."
        )
    return draft.documents


def _file(scope: str, name: str, sides: Sides[Draft], wanted: Mapping[str, Entry]) -> Document | None:
    versions = sides.map(lambda side: side.documents.get(name))
    if not versions.diverged:
        source = sides.ours if versions.pick() is versions.ours else sides.theirs
        if {entry.id: entry for entry in source.files.get(name, ())} == wanted:
            return versions.pick()
    # A side that deleted the file says nothing of its headings, which the other's entries still need.
    tokens = sides.map(lambda side: _tokens(side if name in side.documents else sides.base, name))
    spellings = sides.map(lambda side: _spellings(side, name))
    newline = versions.map(lambda d: "\r\n" if d and d.lines and d.lines[0].endswith("\r\n") else "\n").pick()
    bom = versions.map(lambda document: document.bom if document else "").pick()
    lines = _lines(_spaced(woven(tokens, _BLANK), tokens), spellings, wanted)
    document = markdown.parse(
        bom + "".join(line + newline for line in lines), scope, tree.path_in(scope, name)
    )
    return None if name != MAIN and is_spent(document) else document


def _tokens(side: Draft, name: str) -> Sequence[_Token]:
    if not (document := side.documents.get(name)):
        return ()
    tokens: list[_Token | None] = [("prose", line.rstrip("\r\n")) for line in document.lines]
    for at in document.pointers:
        tokens[at] = "pointer", document.lines[at].rstrip("\r\n")
    for item, entry in zip(document.items, side.files[name], strict=True):
        tokens[item.start : item.end] = [("entry", entry.id), *[None] * (item.end - item.start - 1)]
    return [token for token in tokens if token]


def _spaced(tokens: Iterable[_Token], sides: Sides[Sequence[_Token]]) -> Iterator[_Token]:
    """With the blank lines that set prose apart on every side that has it: weaving may drop them."""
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


def _spellings(side: Draft, name: str) -> Mapping[Entry, list[str]]:
    """Each entry's lines, as its author wrote them."""
    if not (document := side.documents.get(name)):
        return {}
    return {
        entry: [line.rstrip("\r\n") for line in document.lines[item.start : item.end]]
        for item, entry in zip(document.items, side.files[name], strict=True)
    }


def _lines(
    tokens: Iterable[_Token], spellings: Sides[Mapping[Entry, list[str]]], wanted: Mapping[str, Entry]
) -> list[str]:
    unplaced = dict(wanted)
    out: list[str] = []
    last: tuple[int, int] | None = None  # the lines of an entry that only blank lines have followed
    for kind, value in tokens:
        lines = [value]
        if kind == "entry":
            if not (entry := unplaced.pop(value, None)):
                continue
            known = Sides(*(side.get(entry) for side in spellings))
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


def _mended(folder: Folder, scope: str, draft: Draft, live: Sequence[Entry]) -> Draft:
    """Add the entries that found no place, and move those that came to lie under the wrong heading."""
    spare = _meanings(draft)
    lacking = []
    for entry in live:
        spare[_meaning(entry)] -= 1
        if spare[_meaning(entry)] < 0:
            lacking.append(entry)
    words = {(entry.text, entry.typed or entry.id) for entry in lacking}
    misplaced = []
    for entry in draft.by_id.values():
        if spare[_meaning(entry)] > 0 and (entry.text, entry.typed or entry.id) in words:
            spare[_meaning(entry)] -= 1
            misplaced.append(entry.id)
    draft = _pointed(folder, scope, draft)
    return _planned(folder, scope, draft, misplaced, lacking) if lacking else draft


def _pointed(folder: Folder, scope: str, draft: Draft) -> Draft:
    """With one pointer line, which names the overflow files of both sides and no others."""
    if not (main := draft.documents.get(MAIN)):
        return draft
    text = splicing.splice(main, {}, (), pointer_names(draft.documents))
    return Draft(
        folder, scope, draft.documents | {MAIN: markdown.parse(text, scope, tree.path_in(scope, MAIN))}
    )


def _bounded(folder: Folder, scope: str, draft: Draft, name: str) -> Draft:
    """Move entries out of a file that the additions of both sides have made too long: the newest first."""
    document = draft.documents.get(name)
    if not document or (excess := len(document.lines) - MAX_LINES) <= 0:
        return draft
    excess += name == MAIN and not document.pointers
    moved = []
    pairs = zip(document.items, draft.files[name], strict=True)
    for item, entry in sorted(pairs, key=lambda pair: pair[1].timestamp, reverse=True):
        if excess <= 0:
            break
        moved.append(entry)
        below = document.lines[item.end] if item.end < len(document.lines) else ""
        excess -= item.end - item.start - bool(below.strip() and not below.startswith("- "))
    return _planned(folder, scope, draft, [entry.id for entry in moved], moved[::-1])


def _planned(folder: Folder, scope: str, draft: Draft, remove: Iterable[str], add: Sequence[Entry]) -> Draft:
    documents = draft.documents | draft.plan(dict.fromkeys(remove), add)
    return Draft(folder, scope, {name: document for name, document in documents.items() if document.text})


def _meaning(entry: Entry) -> Entry:
    """Less its file and, since repeats of a typed bullet are numbered in file order, a typed one's id."""
    return replace(entry, file="", id="" if entry.typed else entry.id)


def _meanings(draft: Draft) -> Counter[Entry]:
    return Counter(map(_meaning, draft.by_id.values()))
