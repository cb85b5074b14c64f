"""Read Markdown or plain text as facts, each with the headings and lead-in that give it its sense.

A fact is a bullet with all that is nested in it, a procedure, a table's row, a paragraph, or code with the
sentence that introduces it. Where it is unclear whether two things belong together they stay together, since
a long entry is only clumsy, while half of one can say the opposite.
"""

import copy
import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from pi_memory._entries import inline, markdown
from pi_memory._entries.blocks import announces_list, bullet_of, indent_of, without_emphasis
from pi_memory._entries.gate import MAX_ENTRY_CHARS
from pi_memory._entries.model import UNDATED, Section
from pi_memory._entries.outline import Outline, forbids, joined, label
from pi_memory._importing.found import FoundFact, LeftOut, Reading, lines_named, timestamp_of
from pi_memory._importing.pieces import DATE, TAG, Piece, cut, ends_sentence, one_rule_a_line, tag_name

WHOLE_CHARS = 2000
"""Up to this size a note, or a bullet with those nested in it, is one fact. A longer one is read in parts."""
_DEEPEST_NESTING = 8
_TITLE_WORDS = 6
_LEAD_IN_CHARS = 160
_LISTS = ("bullet", "procedure", "table")
_LAYOUT_TAGS = {"details", "div", "p", "center", "section"}
_REFERS_BACK = re.compile(
    r"[*_>( ]*+(?:(?:this(?! (?:project|repo|codebase|file|app))|that|these|those|it|they|where|otherwise|or"
    r"|then|but|only after|afterwards|however|instead|except|exceptions?|unless|because|why|reason"
    r"|how to apply|good|bad|correct|incorrect|wrong|(?:for )?example)\b"
    r"|这[样会将些]|它|其中|否则|或者|然后|但是?|例外|原因|例如|[✅❌])",
    re.I,
)
_REFERS_ON = re.compile(r"\b(?:following|below|these)\b|以下|如下|下列|下面", re.I)
_CONTINUES_LIST = re.compile(
    r"[*_> ]*+(?:(?:also|and|nor|还有|以及|另外)[:：*_]++\Z|note\b.*\.\Z|注意.*。\Z)", re.I | re.S
)
_SENTENCE_BREAK = re.compile(r"[.!?]\s+[A-Z`*]|[。！？].")
_WORD = re.compile(r"[\u3400-\u9fff]{1,2}|[^\W\u3400-\u9fff]+")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_NO_FACTS = {
    "it only names another file. Import that too": re.compile(r"@\S+\.\w+(?:\s+@\S+\.\w+)*"),
    "a picture, or a link within the file": re.compile(
        r"(?:(?:[-*+]|\d+\.)?\s*+(?:\[?!\[[^\]]*+\]\([^)]*+\)(?:\]\([^)]*+\))?|\[[^\]]*+\]\(#[^)]*+\))\s*+)++"
    ),
    "it only says what the file is for": re.compile(
        r"This file provides guidance to [^\n]{0,80}? when working with (?:code in )?this repository\."
    ),
    "it has no words": re.compile(r"[\W_]*+"),
}


class _OpenTag(NamedTuple):
    """A tag such as `<never>`, which holds like a heading until it is closed."""

    name: str
    title: str
    outline: Outline
    """The headings as they were outside it."""


def read_prose(lines: Sequence[str], first_line: int = 0, context: str = "", nesting: int = 0) -> Reading:
    """The facts of these lines, each under `context`. `first_line` is where in their file they begin."""
    return _ProseReader(list(lines), first_line, context, nesting).read()


class _ProseReader:
    """Walks once through a text's pieces."""

    def __init__(self, lines: list[str], first_line: int, context: str, nesting: int) -> None:
        self._lines, self._first_line, self._outer_context = lines, first_line, context
        self._nesting = nesting
        self._pieces, self._at = cut(lines), 0
        self._reading = Reading()
        headings = [piece.depth for piece in self._pieces if piece.kind == "heading"]
        self._has_title = headings[:1] == [1] and headings.count(1) == 1
        self._outline = Outline(self._has_title)
        self._tags: list[_OpenTag] = []
        self._has_notes = any(piece.kind == "divider" for piece in self._pieces)
        self._timestamp = UNDATED
        self._caption = ""
        """A line such as "**Deprecated**" above paragraphs, or above lists with lead-ins of their own."""
        self._caption_is_unused = False
        self._lead_in = ""
        """The paragraph directly above the current list or table."""
        self._over_headings: list[tuple[int, str]] = []
        """Each lead-in, such as "Never do the following:", whose items are headings, with their level."""
        self._parents: list[tuple[int, str]] = []
        """The indentation and the words of each bullet that leads in to the next ones."""
        self._last: FoundFact | None = None
        """The fact directly above, to which code, or a sentence that refers back, is added."""
        self._unused: list[tuple[Piece, str]] = []
        """The headings and lead-ins since the last fact, with their words."""

    def read(self) -> Reading:
        while self._at < len(self._pieces):
            piece = self._pieces[self._at]
            self._at += 1
            if piece.kind == "prose":
                self._read_paragraph(piece)
            elif piece.kind == "bullet":
                self._read_bullet(piece)
            elif piece.kind == "procedure":
                self._read_procedure(piece)
            elif piece.kind == "table":
                self._read_table(piece)
            elif piece.kind == "code":
                self._read_code(piece)
            elif piece.kind in ("comment", "pointer", "conflict"):
                self._leave_out(piece, "a comment" if piece.kind == "comment" else "a marker, not a fact")
            else:
                self._pass_boundary(piece)
        self._leave_out_unused(None)
        return self._reading

    def _pass_boundary(self, piece: Piece) -> None:
        """Pass a heading, a rule, a tag or a divider between notes. A lead-in reaches only into a tag."""
        line = self._lines[piece.start]
        lead_in = self._caption if self._caption_is_unused else ""
        self._end_captions()
        if piece.kind == "heading":
            self._read_heading(piece)
        elif piece.kind == "divider":
            self._timestamp = timestamp_of(date[0]) if (date := DATE.search(line)) else UNDATED
        elif tag := TAG.fullmatch(line):
            name = tag_name(tag)
            if not tag[1] and len(self._tags) < _DEEPEST_NESTING:
                title = "" if name in _LAYOUT_TAGS else line.strip("<> \t").replace("_", " ")
                self._tags.append(_OpenTag(name, joined(lead_in, title), copy.deepcopy(self._outline)))
            elif tag[1] and self._tags and self._tags[-1].name == name:
                self._outline = self._tags.pop().outline

    def _end_captions(self) -> None:
        self._caption = self._lead_in = ""
        self._parents, self._last = [], None

    def _end_lead_ins_below(self, depth: int) -> None:
        self._over_headings = [(level, words) for level, words in self._over_headings if level <= depth]

    def _read_heading(self, piece: Piece) -> None:
        """A heading with nothing under it is a fact if it is long enough to be one."""
        title, following = label(self._lines[piece.start]), self._following()
        self._end_lead_ins_below(piece.depth)
        is_empty = not following or 0 < following.depth <= piece.depth
        if is_empty and len(_WORD.findall(title)) > 2:
            self._outline.enter_heading(piece.depth, "")
            self._add(piece, title)
        elif title:
            self._unused.append((piece, title))
        self._outline.enter_heading(piece.depth, self._lines[piece.start])

    def _read_paragraph(self, piece: Piece) -> None:
        if self._has_notes and self._read_note(piece):
            return
        previous = self._pieces[self._at - 2] if self._at > 1 else piece
        if (
            forbids(self._lead_in)
            and self._following_kind() in _LISTS
            and _CONTINUES_LIST.match(self._text(piece))
        ):
            self._add_unless(_is_label(text := self._text(piece)), piece, text)
            self._lead_in = joined(self._lead_in, label(text)) if _is_label(text) else self._lead_in
            return
        if previous.kind in _LISTS:
            # After its lists a caption has ended, unless this leads in to one more of them.
            goes_on = self._lead_in and self._following_kind() in _LISTS and announces_list(self._text(piece))
            self._caption = self._caption if goes_on else ""
            self._last = self._last if previous.kind == "procedure" else None
        self._lead_in, self._parents = "", []
        if self._is_no_fact(piece, self._text(piece)):
            return
        if piece.end - piece.start == 1 or not one_rule_a_line(self._lines[piece.start : piece.end]):
            self._read_statement(piece, self._following_kind())
            return
        caption = self._caption
        for at in range(piece.start, piece.end):
            following = "prose" if at + 1 < piece.end else self._following_kind()
            self._read_statement(Piece("prose", at, at + 1), following)
        if self._following_kind() not in (*_LISTS, "code") and not self._caption_is_unused:
            self._caption = caption  # one inside a paragraph holds for that paragraph

    def _read_statement(self, piece: Piece, following: str) -> None:
        """Read a paragraph, or a line that stands alone, by what kind of piece follows it."""
        text = re.sub(r"(?m)^ *> ?", "", self._text(piece))
        is_label = _is_label(text)
        if following in _LISTS:
            self._last = None
            self._add_unless(is_label or _may_be_title(text), piece, text)
            self._lead_in = label(text)
        elif depth := self._subheadings_led_by(text, following):
            self._add_unless(is_label, piece, text)
            self._over_headings.append((depth, label(text)))
        elif following in ("prose", "tag") and (is_label or announces_list(text) or _REFERS_ON.search(text)):
            if is_label:
                self._unused.append((piece, label(text)))
            else:
                self._add_or_extend(piece, text)
            if is_label or text.endswith((":", "：")) or not _SENTENCE_BREAK.search(text):
                outer = self._caption if self._caption_is_unused else ""
                self._caption, self._caption_is_unused = joined(outer, label(text)), True
                self._last = None
        else:
            # A short line without a full stop may be the title of the next paragraph, or a rule of its own.
            # The last paragraph of a section, just below code, is about that code.
            last = self._last if self._last and self._last.context == self._context() else None
            after_title = last and _may_be_title(last.text) and ends_sentence(text)
            if after_title or (last and last.text.endswith("```") and following in ("", "heading")):
                self._extend(piece, text)
            else:
                self._add_or_extend(piece, text)
            if following == "code" and announces_list(text) and forbids(text):
                self._lead_in = label(text)  # for a list below the code

    def _subheadings_led_by(self, text: str, following: str) -> int:
        """The level of the subheadings that this text leads in to; 0 if it does not."""
        heading, above = self._following(), self._outline.headings
        if not heading or following != "heading" or (above and heading.depth <= above[-1].depth):
            return 0
        leads_in = text.rstrip("*_").endswith((":", "：")) or (forbids(text) and _REFERS_ON.search(text))
        return heading.depth if leads_in else 0

    def _read_note(self, first: Piece) -> bool:
        """In a file of divided notes, take the one that begins here whole. False if it is too long."""
        if self._at > 1 and self._pieces[self._at - 2].kind not in ("divider", "heading", "comment"):
            return False
        end = self._at
        while end < len(self._pieces) and self._pieces[end].kind not in ("divider", "heading", "tag"):
            end += 1
            if self._pieces[end - 1].end - first.start > WHOLE_CHARS:
                return False
        note = Piece("prose", first.start, self._pieces[end - 1].end)
        if len(text := self._text(note)) > WHOLE_CHARS:
            return False
        self._at = end
        self._add(note, text)
        return True

    def _read_bullet(self, piece: Piece) -> None:
        lines = self._lines[piece.start : piece.end]
        bullet, indent, following = markdown.read_bullet(lines), indent_of(lines[0]), self._following()
        if self._is_no_fact(piece, bullet.text):
            return
        # "- Never:" leads in to the bullets beside it as well, up to the next of its kind.
        leads = bullet.text.rstrip("*_").endswith((":", "：")) and "\n" not in bullet.text
        leads = leads and self._following_kind() in _LISTS
        while self._parents and self._parents[-1][0] >= 2 * indent - leads:
            self._parents.pop()
        children = next((at for at in range(1, len(lines)) if bullet_of(lines[at])), 0)
        is_document = bullet.text.startswith("# ") and children  # an editor has put a file in a bullet
        if is_document and self._nesting < _DEEPEST_NESTING:
            self._read_nested(bullet.text.split("\n"), piece.start, self._context())
        elif len(bullet.text) > WHOLE_CHARS and children and self._nesting < _DEEPEST_NESTING:
            self._read_long_bullet(piece, piece.start + children)
        elif leads and _is_label(bullet.text):
            self._unused.append((piece, label(bullet.text)))
        else:
            fact = self._add(piece, bullet.text)
            fact.user, fact.done = bullet.user, bullet.done
            for comment in bullet.comments:
                self._pass_comment(piece, fact, comment)
        if leads or (following and indent_of(self._lines[following.start]) > indent):
            self._parents.append((2 * indent - leads, label(bullet.text)))

    def _read_long_bullet(self, piece: Piece, first_child: int) -> None:
        head = Piece("bullet", piece.start, first_child)
        words = self._text(head)
        words = words[bullet.end() :] if (bullet := bullet_of(words)) else words
        self._add_unless(_is_label(words) or _may_be_title(words), head, words)
        children = self._text(Piece("bullet", first_child, piece.end)).split("\n")
        self._read_nested(children, first_child, joined(self._context(), label(words)))

    def _read_nested(self, lines: Sequence[str], start: int, context: str) -> None:
        inner = read_prose(lines, self._first_line + start, context, self._nesting + 1)
        for fact in inner.facts:
            fact.section = fact.section or self._section()
        self._leave_out_unused(context)
        self._reading.facts += inner.facts
        self._reading.left_out += inner.left_out
        self._last = None

    def _read_procedure(self, piece: Piece) -> None:
        """One fact or, if it is too long for one, as few as hold its steps in order."""
        if piece.depth:  # its steps are headings, and end those of their level
            self._end_captions()
            self._end_lead_ins_below(piece.depth)
            self._outline.enter_heading(piece.depth, "")
        if self._is_no_fact(piece, self._text(piece)):
            return
        start, size = piece.start, 0
        for step, end in zip(piece.steps, [*piece.steps[1:], piece.end], strict=True):
            step_size = sum(len(line) + 1 for line in self._lines[step:end])
            if size and size + step_size > MAX_ENTRY_CHARS:
                self._add(part := Piece("procedure", start, step), self._text(part))
                start, size = step, 0
            size += step_size
        self._add(part := Piece("procedure", start, piece.end), self._text(part))

    def _read_table(self, piece: Piece) -> None:
        """A row is one fact, with each cell after the name of its column."""
        names, first_cell = [without_emphasis(cell) for cell in _cells(self._lines[piece.start])], ""
        if not any(map(_WORD.search, self._lines[piece.start + 2 : piece.end])):
            self._leave_out(piece, "a table with no rows")
            return
        for at in range(piece.start + 2, piece.end):
            row, cells = Piece("table", at, at + 1), _cells(self._lines[at])
            if self._is_no_fact(row, self._lines[at]):
                continue
            cells[0] = first_cell = cells[0] or first_cell  # left empty, it means "as above"
            named = zip([*names, *[""] * len(cells)], cells, strict=False)
            self._add(row, "; ".join(f"{name}: {cell}" if name else cell for name, cell in named if cell))
        self._last = None

    def _read_code(self, piece: Piece) -> None:
        text = self._text(piece)
        if piece.end - piece.start == 1:
            self._leave_out(piece, "a code fence that is never closed")
        elif len(self._pieces) == 1 and not self._nesting:  # the whole file was pasted in a fence
            inside = self._lines[piece.start + 1 : piece.end - 1]
            self._reading = read_prose(inside, self._first_line + piece.start + 1, self._outer_context, 1)
        elif self._last:
            self._extend(piece, text)
        else:
            self._add(piece, text)

    def _add_unless(self, only_leads_in: bool, piece: Piece, text: str) -> None:
        if only_leads_in:
            self._unused.append((piece, label(text)))
        else:
            self._add(piece, text)

    def _add_or_extend(self, piece: Piece, text: str) -> None:
        if self._last and _REFERS_BACK.match(text) and len(self._last.text) + len(text) <= WHOLE_CHARS:
            self._extend(piece, text)
        else:
            self._add(piece, text)

    def _add(self, piece: Piece, text: str) -> FoundFact:
        text, comments = inline.split_comments(text)
        self._last = fact = FoundFact(
            place=self._place(piece),
            text=text.strip(),
            context=self._context(),
            section=self._section(),
            timestamp=self._timestamp,
        )
        for comment in comments:
            self._pass_comment(piece, fact, comment)
        self._leave_out_unused(fact.context)
        self._reading.facts.append(fact)
        self._caption_is_unused = False
        return fact

    def _extend(self, piece: Piece, text: str) -> None:
        """Add to the fact above. If that would grow too long, it becomes this one's context instead."""
        assert self._last
        if len(self._last.text) + len(text) < MAX_ENTRY_CHARS:
            self._last.text += "\n" + text
        else:
            context = joined(self._last.context, label(self._last.text.partition("\n")[0]))
            self._add(piece, text).context = context

    def _pass_comment(self, piece: Piece, fact: FoundFact, comment: str) -> None:
        if self._has_notes and (date := DATE.search(comment)):
            fact.timestamp = timestamp_of(date[0])
        else:
            self._leave_out(piece, "a comment within an entry")

    def _is_no_fact(self, piece: Piece, text: str) -> bool:
        """If so, it is listed as left out."""
        reason = next((reason for reason, form in _NO_FACTS.items() if form.fullmatch(text)), "")
        if reason:
            self._leave_out(piece, reason)
        return bool(reason)

    def _leave_out_unused(self, context: str | None) -> None:
        """List the headings and lead-ins that the next fact's context lacks. None: there is no such fact."""
        for piece, words in self._unused:
            is_title = (
                self._has_title and piece.depth == 1 and self._section()
            )  # it is no context in a section
            if context is None or not (words in context or is_title):
                self._leave_out(piece, "a heading or lead-in with nothing under it")
        self._unused = []

    def _leave_out(self, piece: Piece, reason: str) -> None:
        self._reading.left_out.append(LeftOut(self._place(piece), reason))

    def _section(self) -> Section | None:
        return self._outline.headings[-1].section if self._outline.headings else None

    def _context(self) -> str:
        return joined(
            self._outer_context,
            self._outline.heading_context,
            *(words for _, words in self._over_headings),
            *(tag.title for tag in self._tags),
            self._caption,
            self._lead_in,
            *(words for _, words in self._parents[-_DEEPEST_NESTING:]),
        )

    def _following(self) -> Piece | None:
        """The next piece that is no comment."""
        later = (self._pieces[at] for at in range(self._at, len(self._pieces)))
        return next((piece for piece in later if piece.kind != "comment"), None)

    def _following_kind(self) -> str:
        following = self._following()
        return "" if not following else "heading" if following.depth else following.kind

    def _text(self, piece: Piece) -> str:
        return textwrap.dedent("\n".join(self._lines[piece.start : piece.end])).strip("\n")

    def _place(self, piece: Piece) -> str:
        return lines_named(self._first_line + piece.start, self._first_line + piece.end)


def _is_label(text: str) -> bool:
    """Whether a text only names what follows, and says nothing alone: "Never:", "Key Principles"."""
    if len(text) > _LEAD_IN_CHARS or _SENTENCE_BREAK.search(text) or ends_sentence(text):
        return False
    if text.rstrip("*_").endswith((":", "：")):
        return "\n" not in text
    plain = without_emphasis(text)
    capitalised = all(word[0].isupper() for word in plain.split() if len(word) > len("and"))
    return _may_be_title(plain) and (plain != text or (capitalised and plain[0].isupper()))


def _may_be_title(text: str) -> bool:
    """Whether a text is a few words on one line, with nothing that marks it as a statement."""
    if len(text) > _LEAD_IN_CHARS or ends_sentence(text) or re.search(r"[\n`:：=\d]", text):
        return False
    return 0 < len(_WORD.findall(text)) <= _TITLE_WORDS


def _cells(row: str) -> list[str]:
    row = row.strip().removeprefix("|")
    row = row if row.endswith("\\|") else row.removesuffix("|")
    borders = [border.start() for border in _CELL_BORDER.finditer(inline.blank_out_code(row))]
    spans = zip([-1, *borders], [*borders, len(row)], strict=True)
    return [row[start + 1 : end].strip().replace("\\|", "|") for start, end in spans]
