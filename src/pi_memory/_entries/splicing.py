"""Write entries into Markdown. A splice leaves every line that it does not concern as it is."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from pi_memory._entries.markdown import (
    BULLET,
    CONTROLS,
    METADATA,
    Document,
    Item,
    bullet_of,
    derived_id,
    indent_of,
)
from pi_memory._entries.model import SECTIONS, Entry, Section

_UNSAFE = re.compile(rf"<(?=!--)|&(?=#\d+;)|[{CONTROLS}]|\A\[(?=user\]|[ x]\])|\A\((?=overflow\))", re.I)
_BOX = re.compile(r"\[[ xX]\]")


class BulletPlace(msgspec.Struct, frozen=True):
    """Where a bullet typed by hand stood, and how it began. It holds none of anyone's text."""

    above: str
    """A short hash of the last line above it that is not blank; empty at the top of the file."""
    gap: int
    """The number of blank lines between that line and the bullet."""
    lead: str
    """Its indentation and marker, and `[ ] ` if it had a checkbox."""


def render(entry: Entry) -> list[str]:
    """An entry's lines, without line ends."""
    text = entry.text if entry.typed else _UNSAFE.sub(lambda m: f"&#{ord(m[0])};", entry.text)
    first, *rest = text.split("\n")
    first = "- " + ("[x] " if entry.done else "") + ("[user] " if entry.user else "") + first
    if not entry.typed:
        first += f" <!-- id:{entry.id}{' user' if entry.user else ''} ts:{entry.timestamp} -->"
    return [first, *("  " + line if line else "" for line in rest)]


def place_of(document: Document, item: Item) -> BulletPlace:
    """Note where a bullet stands, so that `put_back` can return it there."""
    at = item.start
    while at and not document.lines[at - 1].strip():
        at -= 1
    line = document.lines[item.start]
    bullet = BULLET.match(line)
    lead = bullet[0].rstrip("\r\n") if bullet else "- "
    if bullet and _BOX.match(line, bullet.end()):
        lead += "[ ] "
    return BulletPlace(_line_hash(document.lines[at - 1]) if at else "", item.start - at, lead)


def put_back(document: Document, entry: Entry, place: BulletPlace) -> str | None:
    """The text with a typed bullet where it stood; None when the line above it has gone."""
    lines, above = list(document.lines), map(_line_hash, document.lines)
    at = next((i + 1 for i, found in enumerate(above) if found == place.above), None) if place.above else 0
    if at is None or not (at == 0 or lines[at - 1].endswith("\n")):
        return None
    for _ in range(place.gap):
        if at < len(lines) and not lines[at].strip():
            at += 1
    lines[at:at] = [line + _newline(document) for line in _typed_lines(entry, place.lead)]
    return document.bom + "".join(lines)


def _typed_lines(entry: Entry, lead: str) -> list[str]:
    """A typed bullet's lines, begun as its author began them."""
    head = lead.removesuffix("[ ] ")
    box = "[x] " if entry.done else lead[len(head) :]
    first, *rest = entry.text.split("\n")
    margin = " " * len(head.expandtabs(4))
    flag = "[user] " if entry.user else ""
    return [head + box + flag + first, *(margin + line if line else "" for line in rest)]


def _line_hash(line: str) -> str:
    """A hash that tells a file's lines apart, yet is too short to reveal a line after it was purged."""
    return derived_id(line.strip())[:4]


def _newline(document: Document) -> str:
    return "\r\n" if document.lines and document.lines[0].endswith("\r\n") else "\n"


def splice(
    document: Document,
    replace: Mapping[int, Entry | None],
    add: Iterable[Entry] = (),
    pointer: Sequence[str] | None = None,
) -> str:
    """The text with items (by index) replaced or removed, and entries added under their headings.

    `pointer` names the overflow files that the one pointer line is to list; None leaves pointers alone.
    """
    old, newline = document.lines, _newline(document)
    dropped: set[int] = set()
    before: defaultdict[int, list[str]] = defaultdict(list)  # the new lines that go before each old one
    for index, entry in replace.items():
        item = document.items[index]
        dropped.update(range(item.start, item.end))
        if entry and entry.typed and item.entry.typed:
            before[item.start] += _typed_lines(entry, place_of(document, item).lead)
        elif entry:
            margin = " " * indent_of(old[item.start])
            before[item.start] += [margin + line if line else "" for line in render(entry)]
        elif item.end < len(old) and old[item.end].strip() and not bullet_of(old[item.end].rstrip()):
            before[item.start].append("")  # else the line below would join the bullet above
    added: defaultdict[Section, list[str]] = defaultdict(list)
    for entry in add:
        added[entry.section] += render(entry)
    for section in SECTIONS:
        if (lines := added[section]) and (tail := document.tails.get(section)) is not None:
            if not any(item.end == tail for item in document.items):
                lines.insert(0, "")
            below = old[tail].rstrip() if tail < len(old) else ""
            # A typed bullet would take in the prose below it.
            if below[:1] not in "#-" and not METADATA.search(lines[-1]):
                lines.append("")
            before[tail][:0] = lines
    for section in SECTIONS:
        if (lines := added[section]) and section not in document.tails:
            if before[len(old)] or (old and old[-1].strip()):
                before[len(old)].append("")
            before[len(old)] += [f"## {section}", "", *lines]
    if pointer is not None:
        dropped.update(document.pointers)
        if pointer:
            before[max(document.pointers, default=len(old))].append("- (overflow) → " + ", ".join(pointer))
    out: list[str] = []
    for at in range(len(old) + 1):
        if at in before:
            if before[at] and out and not out[-1].endswith(("\n", "\r")):
                out[-1] += newline
            out += [line + newline for line in before[at]]
        if at < len(old) and at not in dropped:
            out.append(old[at])
    return document.bom + "".join(out)
