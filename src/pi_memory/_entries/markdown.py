"""Read the entries out of a Markdown file as its author meant them, and find where new ones may go."""

import copy
import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from pi_memory._entries import inline
from pi_memory._entries.blocks import BULLET, METADATA, Block, bullet_of, indent_of, scan, visible
from pi_memory._entries.model import UNDATED, Entry, Section
from pi_memory._entries.outline import MAX_CONTEXT_CHARS, Outline, is_section_name, joined, label

BOM = "\ufeff"
VERBATIM = "verbatim"
"""A word in an entry's comment: the backslashes of its text are its own, and no formatter's."""
UNDER_LEAD_IN = "under-lead-in"
"""A word in an entry's comment: the lead-in above it applies to it."""

_DEEPEST_HEADING = 6
_PARENT_CHARS = 2 * MAX_CONTEXT_CHARS
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
# Nearly every line of a large store is one that we wrote, with nothing to unescape, and reads in one step.
_SIMPLE_ENTRY = re.compile(
    r"- (\[user\] )?([^\s\[(<&\\][^<&\\]*)(?<!\s) <!-- id:(\w{1,99})(?: user)? (ts:[\w:.-]{1,50}) -->"
)
FLAG = re.compile(r"\\?\[(user)\\?\]\s*|\\?\[([ x])\\?\](?:\s+|$)", re.I)
"""`[user]` (group 1) or a checkbox (group 2 is what it holds), also as a formatter escapes them."""

RemarkKind = Literal["conflict", "prose", "commented", "unled"]
Group = tuple[Section, str]
"""A section and a context."""


class Item(msgspec.Struct, frozen=True, gc=False):
    """An entry and the lines of its file that it takes up: `lines[start:end]`."""

    entry: Entry
    start: int
    end: int
    under_lead_in: bool = False
    """It takes the lead-in above it because it was typed there, or because its comment says so."""
    comments: tuple[str, ...] = ()
    """The user's comments among its lines, which are no part of its text."""
    escaped_text: str = ""
    """A saved entry's text with the backslashes that were taken for a formatter's; empty if it had none."""


class Tail(NamedTuple):
    """Where the next entry of a group goes."""

    line: int
    """It goes before this line."""
    under_lead_in: bool


class SectionEnd(NamedTuple):
    """Where a new subheading of a section goes."""

    line: int
    depth: int
    """The level that the subheading needs."""


class Remark(NamedTuple):
    """A line that does not read as its author may think."""

    kind: RemarkKind
    """A conflict marker; prose or code, which is no entry; an entry that is commented out; or a saved entry
    to which the lead-in above it does not apply."""
    line: int
    """Counted from 0."""


class Document(msgspec.Struct, frozen=True):
    """One parsed Markdown file: its exact lines, and where the entries and sections lie among them."""

    lines: tuple[str, ...]
    """Every line, with its line end."""
    items: tuple[Item, ...]
    tails: Mapping[Group, Tail]
    """For each group that has a heading or a lead-in in the file."""
    section_ends: Mapping[Section, SectionEnd]
    """For each section that has a heading with no context."""
    section_depth: int
    """The level that a section's heading needs at the end of the file, to be under no context."""
    pointers: tuple[int, ...]
    """The lines that name overflow files."""
    remarks: tuple[Remark, ...]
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
    reader = _DocumentReader([visible(line) for line in raw], project_id, file)
    reader.read()
    return Document(
        lines=raw,
        items=tuple(reader.items),
        tails=reader.tails,
        section_ends=reader.section_ends,
        section_depth=reader.outline.free_depth(),
        pointers=tuple(reader.pointers),
        remarks=tuple(sorted(reader.remarks, key=lambda remark: remark.line)),
        bom=BOM if text.startswith(BOM) else "",
    )


class Bullet(msgspec.Struct, gc=False):
    """What one bullet's own lines say."""

    text: str
    id: str = ""
    """Empty if it was typed by hand."""
    timestamp: str = UNDATED
    user: bool = False
    done: bool = False
    claims_lead_in: bool = False
    """It was typed, or its comment says `UNDER_LEAD_IN`."""
    comments: tuple[str, ...] = ()
    escaped_text: str = ""


class _DocumentReader:
    """Walks once through a file's blocks, and collects the fields of its `Document`."""

    def __init__(self, lines: Sequence[str], project_id: str, file: str) -> None:
        self._lines, self._project_id, self._file = lines, project_id, file
        self._blocks = scan(lines)
        self.outline = Outline(self._has_title())
        self._before_conflict: Outline | None = None
        self.items: list[Item] = []
        self.tails: dict[Group, Tail] = {}
        self.section_ends: dict[Section, SectionEnd] = {}
        self.pointers: list[int] = []
        self.remarks: list[Remark] = []
        self._list: list[tuple[Block, Bullet]] = []
        """The bullets since the last heading, prose or rule."""
        self._unused_lead_in: int | None = None

    def read(self) -> None:
        for block in self._blocks:
            if block.kind == "bullet":
                self._read_bullet(block)
            elif block.kind == "pointer":
                self.pointers += range(block.start, block.end)
            elif block.kind in ("comment", "code"):
                self._pass_hidden_lines(block)
            else:
                self._close_list()
                self._pass_divider(block)
        self._close_list()
        self._remark_on_unused_lead_in()

    def _has_title(self) -> bool:
        headings = [block for block in self._blocks if block.kind == "heading"]
        outermost = [b for b in headings if b.depth == 1 and not is_section_name(self._lines[b.start])]
        return len(outermost) == 1 and outermost[0] is headings[0]

    def _read_bullet(self, block: Block) -> None:
        lines = self._lines[block.start : block.end]
        if len(lines) == 1 and (simple := _SIMPLE_ENTRY.fullmatch(lines[0])):
            bullet = Bullet(simple[2], simple[3], _timestamp(simple[4]), bool(simple[1]))
        else:
            bullet = read_bullet(lines)
        self._list.append((block, bullet))
        if bullet.comments and not bullet.text:
            self.remarks.append(Remark("commented", block.start))

    def _pass_hidden_lines(self, block: Block) -> None:
        """Pass a comment or a code block. Neither ends a list."""
        text = "\n".join(self._lines[block.start : block.end])
        if block.kind == "code":
            self.remarks.append(Remark("prose", block.start))
            if not self._list:
                self.outline.announced = False  # what the prose announced was this code
        elif METADATA.search(text) or bullet_of(text.lstrip().removeprefix("<!--").lstrip()):
            self.remarks.append(Remark("commented", block.start))
        elif not (self._list or self.outline.lead_in) and self.outline.headings:
            self._set_tail(self.outline.context, block.end)  # new entries go below a section's hint
        self._extend_section(block.end)

    def _pass_divider(self, block: Block) -> None:
        """Pass a heading, a paragraph, a rule or a conflict marker."""
        lines = self._lines[block.start : block.end]
        if block.kind == "conflict":
            self._pass_conflict_marker(block)
            return
        self._remark_on_unused_lead_in()
        if block.kind == "heading":
            self.outline.enter_heading(block.depth, lines[0])
            self._set_tail(self.outline.context, block.end)
        elif block.kind == "rule":
            self.outline.end_list()
            return
        elif lines[0].lstrip().startswith("|"):  # a table leads in to nothing
            self.remarks.append(Remark("prose", block.start))
        else:
            self.outline.enter_prose(" ".join(line.lstrip("> \t") for line in lines))
            if self.outline.announced:
                self._unused_lead_in = block.start
            else:
                self.remarks.append(Remark("prose", block.start))
        self._extend_section(block.end)

    def _pass_conflict_marker(self, block: Block) -> None:
        """Each side of a conflict starts under the same headings, and new entries go below both."""
        self.remarks.append(Remark("conflict", block.start))
        marker = self._lines[block.start][0]
        if marker == "<":
            self._before_conflict = copy.deepcopy(self.outline)
        elif marker != ">":
            self.outline = copy.deepcopy(self._before_conflict or self.outline)
        elif (self.outline.section, self.outline.context) in self.tails:
            self._set_tail(self.outline.context, block.end, bool(self.outline.lead_in))
        self._extend_section(block.end)

    def _remark_on_unused_lead_in(self) -> None:
        if self._unused_lead_in is not None:
            self.remarks.append(Remark("prose", self._unused_lead_in))
        self._unused_lead_in = None

    def _close_list(self) -> None:
        """Make items of the bullets that have been read. Only now is it known which take the lead-in."""
        if not self._list:
            return
        outline, led_count = self.outline, self._count_led()
        parents: list[tuple[int, str, str]] = []  # the indentation, context and text of each outer bullet
        tails: dict[bool, int] = {}  # where the bullets that take the lead-in end, and where the others do
        for number, (block, bullet) in enumerate(self._list):
            led = number < led_count and (outline.announced or bullet.claims_lead_in)
            context = outline.context if led else outline.heading_context
            if outline.announced and number == led_count:
                self.remarks.append(Remark("unled", block.start))
            tails[led] = block.end
            line = self._lines[block.start]
            indent = 0 if line[0] == "-" else indent_of(line)
            while parents and parents[-1][0] >= indent:
                parents.pop()
            if parents:
                context = joined(parents[-1][1], label(parents[-1][2][:_PARENT_CHARS]))
            parents.append((indent, context, bullet.text))
            if bullet.text:
                entry = self._entry(bullet, context)
                claims = led and bullet.claims_lead_in
                self.items.append(
                    Item(entry, block.start, block.end, claims, bullet.comments, bullet.escaped_text)
                )
        if (end := tails.get(bool(outline.lead_in))) is not None:
            self._set_tail(outline.context, end, bool(outline.lead_in))
        self._extend_section(self._list[-1][0].end)
        outline.enter_bullet()
        self._list, self._unused_lead_in = [], None

    def _count_led(self) -> int:
        """How many bullets of the list, from its top, the lead-in can apply to.

        The first release adds a saved entry below a section's last bullet, even if that is the end of a list
        typed under "Do not:". So in that place, saved entries after the last typed one take no lead-in.
        """
        if not self.outline.lead_in:
            return 0
        claims = [number for number, (_, bullet) in enumerate(self._list, 1) if bullet.claims_lead_in]
        return claims[-1] if claims and self.outline.directly_in_section else len(self._list)

    def _entry(self, bullet: Bullet, context: str) -> Entry:
        return Entry(
            id=bullet.id or derived_id(self._project_id, bullet.text),
            section=self.outline.section,
            text=bullet.text,
            context=context,
            user=bullet.user,
            timestamp=bullet.timestamp,
            project_id=self._project_id,
            file=self._file,
            typed=not bullet.id,
            done=bullet.done,
        )

    def _set_tail(self, context: str, line: int, under_lead_in: bool = False) -> None:
        # Bullets under no section's heading are Findings, but a plain new finding gets its heading.
        if context or self.outline.directly_in_section:
            self.tails[self.outline.section, context] = Tail(line, under_lead_in)

    def _extend_section(self, line: int) -> None:
        """Record that the section that is being read reaches at least this far."""
        opener = next((h for h in reversed(self.outline.headings) if h.opens_section), None)
        if opener and not opener.context and opener.depth < _DEEPEST_HEADING:
            self.section_ends[self.outline.section] = SectionEnd(line, opener.depth + 1)


def read_bullet(lines: Sequence[str]) -> Bullet:
    """Read one bullet's lines. The text is empty if there is none, or all of it is commented out."""
    marker = BULLET.match(lines[0])
    assert marker
    width = len(marker[1].expandtabs(4)) + len(marker[2])
    text = "\n".join([lines[0][marker.end() :], *(_dedented(line, width) for line in lines[1:])])
    found = METADATA.search(text)
    if found and not _is_commented_out(text, found):
        head, (rest, comments) = text[: found.start()], inline.split_comments(f"x{text[found.end() :]}")
        wrapped = all(_continues_paragraph(line) for line in lines[1 : head.count("\n") + 1])
        head, rest = (" ".join(map(str.strip, head.split("\n"))) if wrapped else head), rest[1:]
        text, words = head.rstrip(" \t") + rest, found[2].split()
        bullet = Bullet("", found[1], _timestamp(found[2]), claims_lead_in=UNDER_LEAD_IN in words)
    else:
        (text, comments), words = inline.split_comments(_without_nested_comments(text)), []
        bullet = Bullet("", claims_lead_in=True)
    text, at = text.strip(), 0
    while flag := FLAG.match(text, at):
        bullet.user = bullet.user or bool(flag[1])
        bullet.done = bullet.done or flag[2] in ("x", "X")
        at = flag.end()
    text = text[at:]
    plain = text if VERBATIM in words else inline.unescape(text)
    bullet.text = inline.from_references(plain) if bullet.id else plain
    if bullet.id and plain != text:
        bullet.escaped_text = inline.from_references(text)
    bullet.comments = tuple(comments)
    return bullet


def _dedented(line: str, width: int) -> str:
    """A bullet's later line, without up to `width` leading spaces, or one tab."""
    spaces = len(line) - len(line.lstrip(" "))
    return line[min(spaces, width) :] if spaces else line.removeprefix("\t")


def _continues_paragraph(line: str) -> bool:
    """Whether a line above an entry's comment is one that a formatter wrapped, since we write none there."""
    return line[:1].isspace() and not bullet_of(line) and not line.lstrip().startswith(("```", "~~~"))


def _is_commented_out(text: str, found: re.Match[str]) -> bool:
    """Whether an entry's comment lies inside another comment that begins a line."""
    opens = text.rfind("<!--", 0, found.start())
    if opens < 0 or "-->" in text[opens : found.start()]:
        return False
    return not text[text.rfind("\n", 0, opens) + 1 : opens].strip()


def _without_nested_comments(text: str) -> str:
    """Take the brackets off the comment of a commented-out entry, which would close the outer one early."""
    return METADATA.sub(
        lambda found: found[0][4:-3] if text.startswith(" -->", found.end()) else found[0], text
    )


def _timestamp(words: str) -> str:
    """The time after `ts:` in a comment's words; `UNDATED` if it is missing or malformed."""
    try:
        datetime.fromisoformat(value := words.partition("ts:")[2].split()[0])
    except (ValueError, IndexError):
        return UNDATED
    return value
