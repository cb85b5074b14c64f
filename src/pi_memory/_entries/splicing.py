"""Write entries into Markdown. A splice leaves every line that it does not concern as it is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from pi_memory._entries import inline
from pi_memory._entries.blocks import BULLET, bullet_of, indent_of, visible
from pi_memory._entries.markdown import FLAG, UNDER_LEAD_IN, VERBATIM, Document, Group, Item, derived_id
from pi_memory._entries.model import SECTIONS, Entry

_NewLines = defaultdict[int, list[str]]
"""The lines to put in, without line ends, by the number of the old line that they go before."""


class BulletPlace(msgspec.Struct, frozen=True):
    """Where a bullet typed by hand stood, and how it began. It holds none of anyone's text."""

    above: str
    """A short hash of the last line above it that is not blank; empty at the top of the file."""
    gap: int
    """The number of blank lines between that line and the bullet."""
    lead: str
    """Its indentation and marker, and `[ ] ` if it had a checkbox."""
    has_context: bool = False
    """The entry's context was recorded with this place, which the first release did not do."""


def render(entry: Entry, *, under_lead_in: bool = False) -> list[str]:
    """An entry's lines, without line ends. They do not hold its context: that depends on where they go."""
    if entry.typed:
        return _typed_lines(entry, "- ")
    text = inline.to_references(entry.text)
    words = [f"id:{entry.id}", *(["user"] if entry.user else []), f"ts:{entry.timestamp}"]
    if inline.unescape(text) != text:
        words.append(VERBATIM)
    if under_lead_in:
        words.append(UNDER_LEAD_IN)
    first, *rest = text.split("\n")
    first = f"- {_flags(entry, '')}{first} <!-- {' '.join(words)} -->"
    return [first, *_indented(rest, 2)]


def splice(
    document: Document,
    replace: Mapping[int, Entry | None],
    add: Iterable[Entry] = (),
    pointer: Sequence[str] | None = None,
    *,
    at_end: bool = False,
) -> str:
    """The text with items (by index) replaced or removed, and entries added under their headings.

    An added entry joins the bullets of its section and context, or gets a subheading that gives its context.
    With `at_end`, it goes under new headings at the end of the file in any case.
    `pointer` names the overflow files that the one pointer line is to list; None leaves pointers alone.
    """
    old, newline = document.lines, newline_of(document)
    dropped: set[int] = set()
    new: _NewLines = defaultdict(list)
    for index, entry in replace.items():
        item = document.items[index]
        dropped.update(range(item.start, item.end))
        new[item.start] += replacement(document, item, entry) if entry else _remains(document, item)
    for line, lines in _additions(document, add, at_end).items():
        new[line][:0] = lines
    if pointer is not None:
        dropped.update(document.pointers)
        if pointer:
            new[max(document.pointers, default=len(old))].append("- (overflow) → " + ", ".join(pointer))
    out: list[str] = []
    for at in range(len(old) + 1):
        if at in new:
            if new[at] and out and not out[-1].endswith(("\n", "\r")):
                out[-1] += newline
            out += [line + newline for line in new[at]]
        if at < len(old) and at not in dropped:
            out.append(old[at])
    return document.bom + "".join(out)


def place_of(document: Document, item: Item) -> BulletPlace:
    """Note where a bullet stands, so that `put_back` can return it there."""
    at = item.start
    while at and not document.lines[at - 1].strip():
        at -= 1
    above = _line_hash(document.lines[at - 1]) if at else ""
    return BulletPlace(above, item.start - at, _lead(document.lines[item.start]), has_context=True)


def put_back(document: Document, entry: Entry, place: BulletPlace) -> str | None:
    """The text with a typed bullet where it stood; None when the line above it has gone."""
    lines, above = list(document.lines), map(_line_hash, document.lines)
    at = next((i + 1 for i, found in enumerate(above) if found == place.above), None) if place.above else 0
    if at is None or not (at == 0 or lines[at - 1].endswith("\n")):
        return None
    for _ in range(place.gap):
        if at < len(lines) and not lines[at].strip():
            at += 1
    lines[at:at] = [line + newline_of(document) for line in _typed_lines(entry, place.lead)]
    return document.bom + "".join(lines)


def replacement(document: Document, item: Item, entry: Entry) -> list[str]:
    """The lines of the entry that takes an item's place."""
    first, *rest = map(visible, document.lines[item.start : item.end])
    if entry.typed and item.entry.typed and entry.text == item.entry.text:
        # Only its flags change, so the rest stays as it was typed.
        head, at = (lead := _lead(first)).removesuffix("[ ] "), 0
        text = first[len(head) :]
        while flag := FLAG.match(text, at):
            at = flag.end()
        return [head + _flags(entry, lead[len(head) :]) + text[at:], *rest]
    if entry.typed and item.entry.typed:
        lines = _typed_lines(entry, _lead(first))
    else:
        lines = _indented(render(entry, under_lead_in=item.under_lead_in), indent_of(first))
    return lines + _comment_lines(item)


def _remains(document: Document, item: Item) -> list[str]:
    """The lines that a removed item leaves behind."""
    below = visible(document.lines[item.end]) if item.end < len(document.lines) else ""
    if below and not bullet_of(below):
        return [*_comment_lines(item), ""]  # else the line below would join the bullet above
    return _comment_lines(item)


def _comment_lines(item: Item) -> list[str]:
    return [line for comment in item.comments for line in comment.split("\n")]


def _additions(document: Document, entries: Iterable[Entry], at_end: bool) -> _NewLines:
    """The lines of new entries, with the headings and blank lines that they need."""
    groups: defaultdict[Group, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.section, entry.context].append(entry)
    new: _NewLines = defaultdict(list)
    if not groups:
        return new
    old, item_ends = document.lines, {item.end for item in document.items}

    def add_heading(at: int, depth: int, title: str) -> None:
        if new[at] or (at and old[at - 1].strip()):
            new[at].append("")
        new[at].append(f"{'#' * depth} {title}")

    # Where several kinds of addition meet at one line, this order keeps each under its own heading.
    for group in [group for group in groups if group in document.tails and not at_end]:
        tail = document.tails[group]
        if tail.line not in item_ends:
            new[tail.line].append("")
        for entry in groups.pop(group):
            new[tail.line] += render(entry, under_lead_in=tail.under_lead_in)
    for section, context in list(groups):
        if context and not at_end and (end := document.section_ends.get(section)):
            add_heading(end.line, end.depth, context)
            new[end.line] += ["", *(line for e in groups.pop((section, context)) for line in render(e))]
    for section in SECTIONS:
        contexts = sorted((context for of, context in groups if of == section), key=bool)
        if contexts:
            add_heading(len(old), document.section_depth, section)
        for context in contexts:
            if context:
                add_heading(len(old), document.section_depth + 1, context)
            new[len(old)] += ["", *(line for entry in groups[section, context] for line in render(entry))]
    for at, lines in new.items():
        # A bullet would take in the prose below it, as we read it or as a formatter does.
        if at < len(old) and visible(old[at])[:1] not in "#-":
            lines.append("")
    return new


def _lead(line: str) -> str:
    """How a bullet's line begins: its indentation and marker, and `[ ] ` if it has a checkbox."""
    line = visible(line)
    if not (bullet := BULLET.match(line)):
        return "- "
    flag = FLAG.match(line, bullet.end())
    return bullet[0] + ("[ ] " if flag and flag[2] else "")


def _flags(entry: Entry, open_box: str) -> str:
    return ("[x] " if entry.done else open_box) + ("[user] " if entry.user else "")


def _typed_lines(entry: Entry, lead: str) -> list[str]:
    """A typed bullet's lines, begun as its author began them."""
    head = lead.removesuffix("[ ] ")
    first, *rest = inline.escape(entry.text).split("\n")
    return [head + _flags(entry, lead[len(head) :]) + first, *_indented(rest, len(head.expandtabs(4)))]


def _indented(lines: Iterable[str], width: int) -> list[str]:
    return [" " * width + line if line else "" for line in lines]


def _line_hash(line: str) -> str:
    """A hash that tells a file's lines apart, yet is too short to reveal a line after it was purged."""
    return derived_id(line.strip())[:4]


def newline_of(document: Document) -> str:
    """The line end that a file's first line has."""
    return "\r\n" if document.lines and document.lines[0].endswith("\r\n") else "\n"
