"""Cut a rules or memory file into the pieces that `prose` puts together as facts.

They are the blocks of `_entries.blocks`, and what our own files have no use for: tables, procedures, tags
such as `<rules>`, the dividers between notes, and paragraphs that hold one rule a line.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

import msgspec

from pi_memory._entries.blocks import Block, BlockKind, announces_list, bullet_of, indent_of, scan

SENTENCE_ENDS = (".", "!", "?", "。", "！", "？", ";", "；")
DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?")
TAG = re.compile(r"\s*+<(/?)([^\W\d][\w .-]{0,60}+)(?:=[^<>]{0,200}+)?>")
_DIVIDER = re.compile(rf"\s*+(?:§|<!--[\w :=]{{0,20}}?{DATE.pattern}[^<>]{{0,80}}-->)")
_SUMMARY = re.compile(r"\s*+(?:<details>)?<summary>(?:<\w++>)?([^<>]++)(?:</\w++>)?</summary>")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[ \t|:-]++")
_STEP = re.compile(r"[#*_ ]*+(?:step|步骤|第) ?(\d{1,3}|[一二三四五六七八九])(?:步|(?![^\W_]))", re.I)
_HEADING_NUMBER = re.compile(r"[#*_ ]++(\d{1,2})[.)、](?!\d)")
_LINES_IN_SHORT_PROCEDURE = 40
_CHINESE_DIGITS = "零一二三四五六七八九"
_BLOCKS_IN_STEP = 30

PieceKind = BlockKind | Literal["table", "procedure", "tag", "divider"]


class Piece(msgspec.Struct, gc=False):
    """Lines that belong together: `lines[start:end]`."""

    kind: PieceKind
    start: int
    end: int
    depth: int = 0
    """A heading's level."""
    steps: tuple[int, ...] = ()
    """The first line of each step of a procedure."""


def cut(lines: list[str]) -> list[Piece]:
    """The pieces of these lines, in order. It rewrites `<summary>` lines in place, as bold ones."""
    marks = dict(_marks(lines))
    pieces = [Piece(kind, at, at + 1) for at, kind in marks.items()]
    for above, below in pairwise([-1, *marks, len(lines)]):
        # Front matter is gone by now, so the rule in front keeps `scan` from finding more.
        for block in scan(["___", *lines[above + 1 : below]])[1:]:
            pieces += _refined(lines, Block(block.kind, block.start + above, block.end + above, block.depth))
    pieces.sort(key=lambda piece: piece.start)
    return list(_with_procedures(lines, pieces))


def ends_sentence(line: str) -> bool:
    """Whether a line ends as a sentence does."""
    return line.rstrip('*_)）"”').endswith(SENTENCE_ENDS)


def _marks(lines: list[str]) -> Iterator[tuple[int, PieceKind]]:
    """The lines outside code that are only a divider, or a tag that is both opened and closed."""
    tags = [(at, tag) for at, line in enumerate(lines) if (tag := TAG.fullmatch(line))]
    paired = {tag_name(tag) for _, tag in tags if tag[1]} & {tag_name(tag) for _, tag in tags if not tag[1]}
    tag_lines = {at for at, tag in tags if tag_name(tag) in paired}
    fence = ""
    for at, line in enumerate(lines):
        text = line.lstrip()
        if fence:
            fence = "" if text.startswith(fence) and not text.strip(fence[0]) else fence
        elif text.startswith(("```", "~~~")) and text[:3] not in text.lstrip("`~"):
            fence = text[: len(text) - len(text.lstrip(text[0]))]
        elif summary := _SUMMARY.fullmatch(line):
            lines[at] = f"**{summary[1].strip()}**"
        elif at in tag_lines:
            yield at, "tag"
        elif _DIVIDER.fullmatch(line):
            yield at, "divider"


def tag_name(tag: re.Match[str]) -> str:
    """The first word of a match of `TAG`, which its closing tag repeats."""
    return tag[2].split()[0].lower()


def _refined(lines: Sequence[str], block: Block) -> Iterator[Piece]:
    """A block as a piece, or as several if it holds a table."""
    start, end = block.start, block.end
    if block.kind == "heading" and end - start > 1 and ends_sentence(lines[start]):
        yield from (Piece("prose", start, start + 1), Piece("rule", start + 1, end))  # not an underline
        return
    if block.kind != "prose":
        yield Piece(block.kind, start, end, block.depth)
        return
    at = start + 1
    while at < end:
        if _TABLE_RULE.fullmatch(lines[at]) and "|" in lines[at - 1]:
            if start < at - 1:
                yield Piece("prose", start, at - 1)
            start = next((row for row in range(at + 1, end) if "|" not in lines[row]), end)
            yield Piece("table", at - 1, start)
            at = start
        at += 1
    if start < end:
        yield Piece("prose", start, end)


def one_rule_a_line(lines: Sequence[str]) -> bool:
    """Whether a paragraph's lines each stand alone, rather than being wrapped."""
    whole = all(ends_sentence(line) or announces_list(line) for line in lines)
    return whole and not any(line.lstrip()[0].islower() or line.lstrip()[0] == ">" for line in lines[1:])


def _with_procedures(lines: Sequence[str], pieces: Sequence[Piece]) -> Iterator[Piece]:
    """The pieces, with each run of numbered steps, and all that stands between them, as one."""
    at = 0
    while at < len(pieces):
        if short := _short_numbered_headings(lines, pieces, at):
            starts = tuple(piece.start for piece in short if piece.depth)
            yield Piece("procedure", starts[0], short[-1].end, short[0].depth, starts)
            at += len(short)
            continue
        steps = [at]
        while (following := _next_step(lines, pieces, steps[-1])) is not None:
            steps.append(following)
        if len(steps) == 1:
            yield pieces[at]
            at += 1
            continue
        end = _end_of_last_step(lines, pieces, steps)
        starts = tuple(pieces[step].start for step in steps)
        yield Piece("procedure", starts[0], pieces[end - 1].end, pieces[at].depth, starts)
        at = end


def _short_numbered_headings(lines: Sequence[str], pieces: Sequence[Piece], at: int) -> Sequence[Piece]:
    """The pieces of a procedure such as "### 1. Bump", "### 2. Tag" that begins here; else none.

    Numbered headings over lists, or over much text, are chapters and no steps.
    """
    first, end, steps = pieces[at], at, 0
    while first.depth and end < len(pieces):
        piece = pieces[end]
        number = _HEADING_NUMBER.match(lines[piece.start]) if piece.depth == first.depth else None
        if number and int(number[1]) == steps + 1:
            steps += 1
        elif not steps or _ends_step(first, piece):
            break
        elif piece.kind not in ("prose", "code") or piece.end - first.start > _LINES_IN_SHORT_PROCEDURE:
            return ()
        end += 1
    return pieces[at:end] if steps > 1 else ()


def _step_number(lines: Sequence[str], piece: Piece) -> int | None:
    """The number of a numbered bullet, or of a heading or paragraph that begins like "Step 2"."""
    line = lines[piece.start]
    if piece.kind == "bullet" and (bullet := bullet_of(line)):
        if digits := re.match(r"\d+", bullet[2]):
            return int(digits[0])
        line = line[bullet.end() :]
    if step := _STEP.match(line):
        return int(step[1]) if step[1].isdecimal() else _CHINESE_DIGITS.index(step[1])
    return None


def _next_step(lines: Sequence[str], pieces: Sequence[Piece], at: int) -> int | None:
    """Which piece is the step after `pieces[at]`, if that is a step and has one."""
    step = pieces[at]
    if (number := _step_number(lines, step)) is None:
        return None
    only_code_between = True
    for later in range(at + 1, min(at + _BLOCKS_IN_STEP, len(pieces))):
        piece = pieces[later]
        alike = (piece.kind, piece.depth) == (step.kind, step.depth)
        if alike and (next_number := _step_number(lines, piece)) is not None:
            # Markdown lets every step be "1.", but after other text a lower number begins another list.
            goes_on = next_number == number + 1 or (only_code_between and next_number >= number)
            return later if goes_on else None
        if _ends_step(step, piece):
            break
        only_code_between = only_code_between and piece.kind == "code"
    return None


def _ends_step(step: Piece, piece: Piece) -> bool:
    if step.kind == "heading":
        return piece.kind in ("tag", "divider") or (piece.kind == "heading" and piece.depth <= step.depth)
    return piece.kind in ("heading", "rule", "tag", "divider", "conflict")


def _end_of_last_step(lines: Sequence[str], pieces: Sequence[Piece], steps: Sequence[int]) -> int:
    """The number of the piece after a procedure. Its last step takes what the others have below them."""
    last, end = pieces[steps[-1]], steps[-1] + 1
    below = {piece.kind for step, after in pairwise(steps) for piece in pieces[step + 1 : after]} | {"code"}
    if announces_list(lines[last.end - 1]):
        below.add("bullet")
    while end < len(pieces) and not _ends_step(last, piece := pieces[end]):
        if last.kind != "heading":
            inside = indent_of(lines[piece.start]) > indent_of(lines[last.start])
            leads_on = piece.kind == "prose" and announces_list(lines[piece.end - 1])
            is_step = _step_number(lines, piece) is not None
            if not inside and (piece.kind not in below or leads_on or is_step):
                break
        end += 1
    # A paragraph stays with the list or table below it, whose sense it may give.
    if end < len(pieces) and pieces[end].kind in ("bullet", "table") and pieces[end - 1].kind == "prose":
        return max(end - 1, steps[-1] + 1)
    return end
