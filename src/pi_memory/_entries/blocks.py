"""Cut a Markdown file's lines into blocks: bullets, headings, prose, code and the rest.

This is a line scanner, not a CommonMark parser, because people type `•`, `-text` and `##Todos`, indent
whole lists and forget to close fences.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Literal

import msgspec

from pi_memory._entries.model import section_named

BULLET = re.compile(
    r"([ \t\u3000\xa0]*+)((?:[-*+–—]|\d{1,9}[.)])(?:[ \t\u3000\xa0]+|$)|(?:[•◦▪●·・‣－]|\d{1,3}[、）])\s*"
    r"|-(?=[^\W\d_]|\[)|(?:\d{1,3}\.|\*(?!.*\*))(?=[\u3400-\u9fff]))"
)
METADATA = re.compile(
    r"(?<!\\)<!--\s{0,9}id: ?([^\s>]{1,200})((?:\s{1,9}[^\s>]{1,60}){0,6}?)\s{0,9}-->", re.I
)
"""The comment of a saved entry. Group 1 is the id, and group 2 the other words."""
_HEADING = re.compile(r" {0,3}(#{1,6})(?!#)(.*)")
_UNDERLINE = re.compile(r"={2,}+|-{2,}+")
_RULE = re.compile(r" {0,3}(?:(?:-[ \t]*+){3,}+|(?:\*[ \t]*+){3,}+|_{3,}+|={3,}+)\s*+")
_FENCE = re.compile(r"( {0,3})(`{3,}+(?!.*`)|~{3,}+)")
_CONFLICT_MARKER = re.compile(r"(?:<{7,}+|\|{7,}+|>{7,}+)(?: |$)")
_FRONT_MATTER_KEY = re.compile(r"[\w-]++ *+[:=]")
_POINTER = re.compile(r"\(overflow\)\s*+(?:→|->)\s*+auto-", re.I)
_EMPHASISED = re.compile(r"(\*{1,3}|_{1,3})([^*_].*)\1")
_INVISIBLE = re.compile(r"\x1b\[[\d;:]*+[mK]|[\ufeff\u200b]")
_BARE_TITLE = re.compile(r"[^\W\d_a-z][\w'’&/-]{0,19}+(?: [\w'’&/-]{1,20}+){0,5}+")
_NARROWEST_WRAP = 60

BlockKind = Literal["bullet", "pointer", "heading", "prose", "code", "comment", "rule", "conflict"]


class Block(msgspec.Struct, gc=False):
    """Lines that belong together: `lines[start:end]`. A "conflict" is one of git's marker lines."""

    kind: BlockKind
    start: int
    end: int
    depth: int = 0
    """A heading's level."""


def scan(lines: Sequence[str]) -> list[Block]:
    """The blocks of a file, in order, given its lines as `visible` returns them. Front matter is left out."""
    return list(_Scanner(lines).blocks())


def visible(line: str) -> str:
    """A line without its end and, if it begins with colour codes or zero-width marks, without those."""
    if line[:1] != "-" and _INVISIBLE.match(line.lstrip()):
        line = _INVISIBLE.sub("", line)
    return line.rstrip()


def bullet_of(line: str) -> re.Match[str] | None:
    """The match of the bullet that begins a line: group 1 is its indentation, and group 2 its marker."""
    return None if _RULE.fullmatch(line) else BULLET.match(line)


def indent_of(line: str) -> int:
    """The width of a line's indentation, in columns."""
    return len(line[: len(line) - len(line.lstrip())].replace("\u3000", "  ").expandtabs(4))


def words_of(title: str) -> list[str]:
    """The first words of a heading, without its marks."""
    return re.findall(r"\w[\w-]*", re.sub(r"(?i)\bto do", "todo", title[:200].replace("_", " ")))


def without_emphasis(text: str) -> str:
    """The text inside the bold or italic marks that enclose all of it, if any do."""
    match = _EMPHASISED.fullmatch(text)
    return match[2] if match and match[1] not in match[2] else text


def announces_list(text: str) -> bool:
    """Whether prose has the form of a lead-in: it ends in a colon, or is all bold or italic."""
    return text.rstrip("*_").endswith((":", "：")) or without_emphasis(text) != text


def front_matter_end(lines: Sequence[str]) -> int:
    """The number of the first line after the YAML or TOML front matter; 0 if there is none."""
    first = next((i for i, line in enumerate(lines) if line), 0)
    below = islice(lines, first + 1, None)
    key = next((line for line in below if line and not line.startswith("# ")), "")
    if key and lines[first] in ("---", "+++") and _FRONT_MATTER_KEY.match(key):
        for at in range(first + 1, len(lines)):
            if lines[at] in (lines[first], "..."):
                return at + 1
            if METADATA.search(lines[at]):
                break
    return 0


class _Scanner:
    """Finds where each block of one file ends. A fence or a comment that is never closed hides nothing."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        # For each kind, the line up to which no opener is closed: to search from each would be quadratic.
        self._unclosed: dict[str, int] = {}
        self._in_conflict = False
        self._under_bare_title = False

    def blocks(self) -> Iterator[Block]:
        lines, at = self._lines, front_matter_end(self._lines)
        paragraph: Block | None = None
        while at < len(lines):
            if not lines[at]:
                at += 1
                continue
            block = self._block(at)
            if block.kind in ("prose", "heading"):
                self._under_bare_title = block.kind == "prose" and bool(_BARE_TITLE.fullmatch(lines[at]))
            if block.kind == "prose" and paragraph and paragraph.end == at:
                paragraph.end = block.end  # the block was yielded already, and `scan` keeps it
            else:
                paragraph = block if block.kind == "prose" else None
                yield block
            at = block.end

    def _block(self, at: int) -> Block:
        line = self._lines[at]
        if line[:2] == "- " and line[2] not in "-( \t":  # nearly every line of a large store
            return Block("bullet", at, self._bullet_end(at))
        if bullet := bullet_of(line):
            if _POINTER.match(line, bullet.end()):
                return Block("pointer", at, self._pointer_end(at))
            return Block("bullet", at, self._bullet_end(at))
        if self._is_conflict_marker(line):
            self._in_conflict = line[0] != ">"
            return Block("conflict", at, at + 1)
        if heading := self._heading(at):
            return heading
        if _RULE.fullmatch(line):
            return Block("rule", at, at + 1)
        if line.lstrip().startswith("<!--"):
            return Block("comment", at, self._closed_at(at))
        return Block("code", at, self._closed_at(at)) if _FENCE.match(line) else Block("prose", at, at + 1)

    def _is_conflict_marker(self, line: str) -> bool:
        return bool(_CONFLICT_MARKER.match(line)) or (self._in_conflict and line.startswith("======="))

    def _heading(self, at: int) -> Block | None:
        """The heading that starts at this line. A line that is only a section's name, bold or not, is one."""
        lines, line = self._lines, self._lines[at]
        words = words_of(line)
        named = bool(words and section_named(words[0]))
        below = lines[at + 1] if at + 1 < len(lines) else ""
        if match := _HEADING.match(line):
            if match[2][:1].isspace() or len(match[1]) > 1 or named:
                return Block("heading", at, at + 1, len(match[1]))
        elif _UNDERLINE.fullmatch(below) and line[0].isalnum() and not self._is_conflict_marker(below):
            return Block("heading", at, at + 2, 1 if below[0] == "=" else 2)
        elif len(words) == 1 and named and line[0] not in "<`~> \t":
            wrapped = at and lines[at - 1] and (line[0].islower() or line[-1] in ".。") and line[-1] != ":"
            return None if wrapped else Block("heading", at, at + 1, 2)
        return None

    def _pointer_end(self, start: int) -> int:
        """The line after the pointer to the overflow files, which a formatter may have wrapped."""
        lines, end = self._lines, start + 1
        while end < len(lines) and lines[end].startswith("  ") and lines[end].endswith((".md", ".md,")):
            if bullet_of(lines[end]):
                break
            end += 1
        return end

    def _bullet_end(self, start: int) -> int:
        """The line after the last one of the bullet at line `start`.

        A bullet owns the indented lines below it and, if typed by hand, the unindented lines that it wraps
        onto. It never ends in a comment, a conflict marker, or the lead-in of the next list.
        """
        lines, end = self._lines, start + 1
        if end == len(lines) or lines[end].startswith("- "):
            return end
        indent, saved = indent_of(lines[start]), bool(METADATA.search(lines[start]))
        # After a break the lines are the bullet's only if its comment follows: the original extension wrote
        # an entry's later paragraphs unindented, and its comment after the last.
        after_break = in_fence = False
        skip_to = end
        for at in range(start + 1, len(lines)):
            if at < skip_to or not (line := lines[at]):
                continue
            inner, has_id, text = bullet_of(line), bool(METADATA.search(line)), line.lstrip()
            outside = indent_of(line) < indent + (2 if inner else 1)
            if (inner and has_id) or self._is_conflict_marker(line):
                break
            if outside and (saved or inner or self._heading(at)):
                break
            if text.startswith("<!--") and not METADATA.match(text) and not in_fence:
                skip_to, after_break = self._closed_at(at), after_break or outside
                continue
            if outside and at == end and lines[at - 1].endswith((":", "：")):
                skip_to = self._closed_at(at)
                if skip_to > at + 1:
                    end = skip_to
                    continue
            if outside and (at > end or _FENCE.match(line) or _RULE.fullmatch(line) or line[0] in ">|"):
                after_break = True
            if not (saved or inner or in_fence or after_break):
                after_break = self._leads_next_list(at, indent)
            if text.startswith(("```", "~~~")) and text[:3] not in text.lstrip("`~"):
                in_fence = not in_fence
            if has_id or not after_break:
                end, saved, after_break = at + 1, saved or has_id, False
        return end

    def _leads_next_list(self, at: int, indent: int) -> bool:
        """Whether a line below a bullet of this indentation is a lead-in, such as "Do not:"."""
        lines, text = self._lines, self._lines[at].lstrip()
        # A formatter indents such a line, but may also wrap a long bullet whose last words end in a colon.
        if not announces_list(text) or (indent_of(lines[at]) > indent and text[0].islower()):
            return self._is_bare_title(at, indent)
        next_at = next((i for i in range(at + 1, len(lines)) if lines[i]), None)
        if next_at is None:
            return True
        if bullet_of(below := lines[next_at]):
            return indent_of(below) < indent + 2
        if indent_of(below) > indent or _FENCE.match(below):
            return False
        return next_at > at + 1 or below[0] in "#<" or announces_list(below)  # or else the sentence goes on

    def _is_bare_title(self, at: int, indent: int) -> bool:
        """Whether a few words between two bullets, such as "Things to avoid", head the second list.

        They could also end the first bullet. Not so if its list has such a title too, or if they would have
        fitted on its line.
        """
        above, line, *below = self._lines[at - 1 : at + 2]
        if not (
            below and bullet_of(below[0]) and indent_of(below[0]) < indent + 2 and _BARE_TITLE.fullmatch(line)
        ):
            return False
        return self._under_bare_title or len(f"{above} {line}".encode()) < _NARROWEST_WRAP

    @cached_property
    def _fences(self) -> list[int]:
        return [at for at, line in enumerate(self._lines) if _FENCE.match(line)]

    def _closed_at(self, at: int) -> int:
        """The line after the fence or comment that opens at line `at`; the next line if none opens there."""
        lines = self._lines
        if fence := _FENCE.match(lines[at]):
            kind = fence[2][0]
            closes = (i for i in range(at + 1, len(lines)) if _closes_fence(lines[i], fence))
        elif lines[at].lstrip().startswith(kind := "<!--"):
            if "-->" in lines[at]:
                return at + 1
            closes = (i for i in range(at, len(lines)) if _closes_comment(lines[i]))
        else:
            return at + 1
        if at < self._unclosed.get(kind, 0):
            return at + 1
        if (end := next(closes, None)) is None:
            self._unclosed[kind] = len(lines)
            return at + 1
        # A stray opener above saved entries must not pair off with a later block's closer.
        if fence:
            stray = (len(self._fences) - bisect_left(self._fences, at)) % 2 == 1
        else:
            stray = kind in METADATA.sub("", lines[end])
        if stray and (saved := [i for i in range(at, end) if _is_saved_bullet(lines[i])]):
            self._unclosed[kind] = saved[-1]
            return at + 1
        return end + 1


def _is_saved_bullet(line: str) -> bool:
    return line[:2] in ("- ", "* ", "+ ") and bool(METADATA.search(line))


def _closes_fence(line: str, opener: re.Match[str]) -> bool:
    mark = line.lstrip(" ")
    aligned = len(line) - len(mark) <= len(opener[1]) + 1
    return aligned and mark.startswith(opener[2]) and not mark.strip(opener[2][0])


def _closes_comment(line: str) -> bool:
    """Whether a line holds a `-->` other than that of an entry's own comment."""
    found = METADATA.search(line)
    return "-->" in (line[found.end() :] if found else line)
