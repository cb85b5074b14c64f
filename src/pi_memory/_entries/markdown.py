"""Read entries out of Markdown as its author meant them.

This is a line scanner, not a CommonMark parser, because people type `•`, `-text` and `##Todos`, indent
whole lists and forget to close fences.
"""

import hashlib
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import islice

import msgspec

from pi_memory._entries.model import UNDATED, Entry, Section, section_named

BOM = "\ufeff"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
BULLET = re.compile(
    r"([ \t\u3000\xa0]*)((?:[-*+–—]|\d{1,9}[.)])(?:[ \t\u3000\xa0]+|$)|(?:[•◦▪●·・‣－]|\d{1,3}[、）])\s*"
    r"|-(?=[^\W\d_]|\[)|(?:\d{1,3}\.|\*(?!.*\*))(?=[\u3400-\u9fff]))"
)
_HEADING = re.compile(r" {0,3}(#{1,6})(?!#)(.*)")
_RULE = re.compile(r" {0,3}(?:(?:-[ \t]*){3,}|(?:\*[ \t]*){3,}|_{3,}|={3,})\s*")
_FENCE = re.compile(r"( {0,3})(`{3,}(?!.*`)|~{3,})")
_FRONT_MATTER_KEY = re.compile(r"[\w-]+ *[:=]")
METADATA = re.compile(r"<!--\s{0,9}id: ?([^\s>]{1,200})((?:\s{1,9}[^\s>]{1,60}){0,6}?)\s{0,9}-->", re.I)
# Nearly every line of a large store is one that we wrote, with nothing to unescape, and reads in one step.
_SIMPLE_ENTRY = re.compile(
    r"- (\[user\] )?([^\s\[(<&][^<&]*)(?<!\s) <!-- id:(\w{1,99})(?: user)? (ts:[\w:.-]{1,50}) -->"
)
_FLAG = re.compile(r"\[(user)\]\s*|\[([ x])\](?:\s+|$)", re.I)
_POINTER = re.compile(r"\(overflow\)\s*(?:→|->)\s*auto-", re.I)

# What would be read as our own syntax, or could act on a terminal, is written as a character reference.
CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f"
_REFERENCE = re.compile(r"&#(\d{1,3});")
_REFERABLE = re.compile(rf"[<&\[({CONTROLS}]")


class Item(msgspec.Struct, frozen=True, gc=False):
    """An entry and the lines of its file that it takes up: `lines[start:end]`."""

    entry: Entry
    start: int
    end: int


class Document(msgspec.Struct, frozen=True):
    """One parsed Markdown file: its exact lines, and where the entries and sections lie among them."""

    lines: tuple[str, ...]
    """Every line, with its line end."""
    items: tuple[Item, ...]
    tails: Mapping[Section, int]
    """For each section that has a heading, the line before which a new entry goes."""
    pointers: tuple[int, ...]
    """The lines that name overflow files."""
    bom: str = ""
    """The byte order mark, if the file begins with one."""

    @property
    def text(self) -> str:
        """The file exactly as it was read."""
        return self.bom + "".join(self.lines)


def derived_id(*parts: object) -> str:
    """An id that is the same on every machine: a hash of the parts."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:12]


def parse(text: str, project_id: str = "", file: str = "") -> Document:
    """Read a file's entries, giving each this `project_id` and `file`. Any text can be parsed.

    An entry has the id that its comment gives or, typed by hand, a hash of its scope and text.
    """
    raw = tuple(_LINE.findall(text.removeprefix(BOM)))
    lines = [line.rstrip() for line in raw]
    items: list[Item] = []
    pointers: list[int] = []
    tails: dict[Section, int] = {}
    around: list[tuple[int, Section]] = []  # the section headings that this line is under, by depth
    direct = False  # the nearest heading above is a section's, so new entries may go here
    listed = False  # a bullet has come since that heading
    blocks = _Blocks(lines)
    at = _after_front_matter(lines)
    while at < len(lines):
        line, start = lines[at], at
        at += 1
        if not line:
            continue
        section = around[-1][1] if around else "Findings"
        if (plain := _SIMPLE_ENTRY.fullmatch(line)) and (at == len(lines) or lines[at].startswith("- ")):
            items.append(Item(_simple_entry(plain, section, project_id, file), start, at))
            listed = True
        elif bullet := bullet_of(line):
            if _POINTER.match(line, bullet.end()):
                pointers.append(start)
                continue
            at = _item_end(lines, start, bullet, blocks)
            if entry := _entry(lines[start:at], bullet, section, project_id, file):
                items.append(Item(entry, start, at))
            listed = True
        elif heading := _heading(lines, start):
            depth, words, at = heading
            around = [outer for outer in around if outer[0] < depth]
            named = _section_of(words, depth, bool(around))
            around += [(depth, named)] if named else []
            direct, listed = bool(named), False
        else:
            at = blocks.end(start)
            if listed or _RULE.fullmatch(line):
                continue
        if direct:
            tails[around[-1][1]] = at
    return Document(raw, tuple(items), tails, tuple(pointers), BOM if text.startswith(BOM) else "")


def bullet_of(line: str) -> re.Match[str] | None:
    """The match of the bullet that begins a line: group 1 is its indentation, and group 2 its marker."""
    return None if _RULE.fullmatch(line) else BULLET.match(line)


def indent_of(line: str) -> int:
    """The width of a line's indentation, in columns."""
    return len(line[: len(line) - len(line.lstrip())].replace("\u3000", "  ").expandtabs(4))


def _after_front_matter(lines: Sequence[str]) -> int:
    """The number of the first line after the YAML or TOML front matter; 0 if there is none."""
    first = next((i for i, line in enumerate(lines) if line), 0)
    key = next((line for line in islice(lines, first + 1, None) if line and not line.startswith("# ")), "")
    if key and lines[first] in ("---", "+++") and _FRONT_MATTER_KEY.match(key):
        for at in range(first + 1, len(lines)):
            if lines[at] in (lines[first], "..."):
                return at + 1
            if METADATA.search(lines[at]):
                break
    return 0


def _heading(lines: Sequence[str], at: int) -> tuple[int, list[str], int] | None:
    """The depth, the words and the end of the heading that starts at this line; None if none does.

    A line that holds only a section's name, bold or not, counts as a heading.
    """
    line = lines[at]
    words = re.findall(r"\w[\w-]*", re.sub(r"(?i)\bto do", "todo", line[:200].replace("_", " ")))
    named = bool(words and section_named(words[0]))
    if match := _HEADING.match(line):
        if match[2][:1].isspace() or len(match[1]) > 1 or named:
            return len(match[1]), words, at + 1
    elif at + 1 < len(lines) and re.fullmatch(r"={2,}|-{2,}", lines[at + 1]) and line[0].isalnum():
        return 1 if lines[at + 1][0] == "=" else 2, words, at + 2
    elif len(words) == 1 and named and line[0] not in "<`~> \t":
        wrapped = at and lines[at - 1] and (line[0].islower() or line[-1] in ".。") and line[-1] != ":"
        return None if wrapped else (2, words, at + 1)
    return None


def _section_of(words: Sequence[str], depth: int, nested: bool) -> Section | None:
    """The section that a heading of these words opens, if any.

    Inside a section (`nested`) only a bare name opens another, so that "Git conventions" can be part of it.
    """
    if nested or (len(words) == 1 and words[0].isascii()):
        return section_named(words[0]) if len(words) == 1 else None
    candidates = words[-1:] if depth == 1 else words[:3]
    parts = (part for word in candidates for part in ([word] if word.isascii() else [word[-2:], word[:2]]))
    return next(filter(None, map(section_named, parts)), None)


class _Blocks:
    """Finds where a code fence or a comment ends. One that is never closed hides nothing."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        # For each kind, the line up to which no opener is closed: to search from each would be quadratic.
        self._unclosed: dict[str, int] = {}

    @cached_property
    def _fences(self) -> list[int]:
        return [at for at, line in enumerate(self._lines) if _FENCE.match(line)]

    def end(self, at: int) -> int:
        """The line after the fence or comment that opens at line `at`; the next line if none opens there."""
        lines = self._lines
        if fence := _FENCE.match(lines[at]):
            kind = fence[2][0]
            closer = re.compile(rf" {{0,{len(fence[1]) + 1}}}{fence[2]}{kind}*")
            closes = (i for i in range(at + 1, len(lines)) if closer.fullmatch(lines[i]))
        elif lines[at].lstrip().startswith(kind := "<!--"):
            closes = (i for i in range(at, len(lines)) if _closes_comment(lines[i]))
        else:
            return at + 1
        if at < self._unclosed.get(kind, 0):
            return at + 1
        if (end := next(closes, None)) is None:
            self._unclosed[kind] = len(lines)
            return at + 1
        # A stray opener above saved entries must not pair off with a later block's closer.
        stray = (len(self._fences) - bisect_left(self._fences, at)) % 2 if fence else kind in lines[end]
        if stray and (
            saved := [i for i in range(at, end) if lines[i][:2] == "- " and METADATA.search(lines[i])]
        ):
            self._unclosed[kind] = saved[-1]
            return at + 1
        return end + 1


def _closes_comment(line: str) -> bool:
    """Whether a line holds a `-->` other than that of an entry's own comment."""
    found = METADATA.search(line)
    return "-->" in (line[found.end() :] if found and bullet_of(line) else line)


def _item_end(lines: Sequence[str], start: int, bullet: re.Match[str], blocks: _Blocks) -> int:
    """The line after the last one of the bullet at line `start`.

    A bullet owns the indented lines below it and, if typed by hand, the unindented lines that it wraps onto.
    """
    indent, end = indent_of(lines[start]), start + 1
    marked, loose = bool(METADATA.search(lines[start])), False
    for at in range(start + 1, len(lines)):
        if at < end or not (line := lines[at]):
            continue
        inner, has_mark = bullet_of(line), bool(METADATA.search(line))
        if inner and has_mark:
            break
        if indent_of(line) < indent + (2 if inner else 1):
            if marked or inner or _heading(lines, at):
                break
            if at == end and lines[at - 1].endswith((":", "：")) and (code := blocks.end(at)) > at + 1:
                end = code
                continue
            block = _FENCE.match(line) or _RULE.fullmatch(line) or line.startswith(("<!--", ">", "|"))
            loose = loose or at > end or bool(block)
        # The original wrote an entry's later paragraphs unindented, and its comment after the last.
        if has_mark or not loose:
            end, marked, loose = at + 1, marked or has_mark, False
    return end


def _entry(
    lines: list[str], bullet: re.Match[str], section: Section, project_id: str, file: str
) -> Entry | None:
    """The entry in one bullet's lines; None if the bullet has no text."""
    text = lines[0][bullet.end() :]
    if len(lines) > 1:
        width = len(bullet[1].expandtabs(4)) + len(bullet[2])
        text = "\n".join([text, *(re.sub(rf"^(?: {{1,{width}}}|\t)", "", line) for line in lines[1:])])
    if found := METADATA.search(text):
        text = text[: found.start()].rstrip(" \t") + text[found.end() :]
    text, user, done, at = text.strip(), False, False, 0
    while flag := _FLAG.match(text, at):
        user, done, at = user or bool(flag[1]), done or flag[2] in ("x", "X"), flag.end()
    if not (text := text[at:]):
        return None
    if found and "&#" in text:
        text = _REFERENCE.sub(lambda m: c if _REFERABLE.match(c := chr(int(m[1]))) else m[0], text)
    return Entry(
        id=found[1] if found else derived_id(project_id, text),
        section=section,
        text=text,
        user=user,
        timestamp=_timestamp(found[2]) if found else UNDATED,
        project_id=project_id,
        file=file,
        typed=not found,
        done=done,
    )


def _simple_entry(line: re.Match[str], section: Section, project_id: str, file: str) -> Entry:
    """The entry in a line that `_SIMPLE_ENTRY` matched."""
    user, at = bool(line[1]), _timestamp(line[4])
    return Entry(
        id=line[3], section=section, text=line[2], user=user, timestamp=at, project_id=project_id, file=file
    )


def _timestamp(words: str) -> str:
    """The time after `ts:` in a comment's words; `UNDATED` if it is missing or malformed."""
    try:
        datetime.fromisoformat(value := words.partition("ts:")[2].split()[0])
    except (ValueError, IndexError):
        return UNDATED
    return value
