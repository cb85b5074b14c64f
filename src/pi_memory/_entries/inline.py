"""Markdown inside a line of text: code spans, comments, and the backslashes that formatters add."""

import re
from collections import defaultdict, deque

# What would be read as our own syntax, or could act on a terminal, is written as a character reference.
_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f"
_UNSAFE = re.compile(
    rf"<(?=!--)|&(?=#\d+;)|[{_CONTROLS}]|(?:\A|(?<=\A\\))\[(?=(?:user|[ x])\\?\])|\A\((?=overflow\))", re.I
)
_REFERENCE = re.compile(r"&#(\d{1,3});")
_REFERABLE = re.compile(rf"[<&\[({_CONTROLS}]")

_CODE_MARK = re.compile(r"`++|~{3,}+")
_BACKSLASH = re.compile(r"\\.?", re.S)
_FORMATTER_ESCAPE = re.compile(
    r"""\\[_*\[\]<~`&]
      | (?<=\S)\\\\ | \\\\(?!\w\w)     # but not the start of a network path, \\server
      | (?<!\S)\\[-+>\#=](?=[\s>\#=-]|$)  # what would begin a list, a quote or a heading
      | (?<=\d)\\[.)](?!\S)""",
    re.X,
)
_LINE_END = re.compile(r"[ \t]*+(?:\n|\Z)")


def to_references(text: str) -> str:
    """Make a text safe to store in a bullet: `<!--` becomes `&#60;!--`, and so on."""
    return _UNSAFE.sub(lambda match: f"&#{ord(match[0])};", text)


def from_references(text: str) -> str:
    """The reverse of `to_references`."""
    return _REFERENCE.sub(lambda m: c if _REFERABLE.match(c := chr(int(m[1]))) else m[0], text)


def unescape(text: str) -> str:
    r"""Remove the backslashes that a Markdown formatter adds outside code: `\_private` becomes `_private`.

    A text with any backslash that no formatter would add, such as `C:\logs\*.txt`, is returned as it is.
    """
    if "\\" not in text:
        return text
    prose, pieces, start = blank_out_code(text), [], 0
    for backslash in _BACKSLASH.finditer(prose):
        if not _FORMATTER_ESCAPE.match(prose, backslash.start()):
            return text
        pieces.append(text[start : backslash.start()])
        start = backslash.start() + 1
    return "".join(pieces) + text[start:]


def escape(text: str) -> str:
    """A spelling of the text that `unescape` turns back into it. Most texts are their own."""
    if unescape(text) == text:
        return text
    prose = blank_out_code(text)
    return "".join("\\\\" if outside == "\\" else char for char, outside in zip(text, prose, strict=True))


def split_comments(text: str) -> tuple[str, list[str]]:
    """The text without its comments, and those comments.

    A comment in code or in the middle of a line is taken to be what the sentence is about, and stays.
    """
    if "<!--" not in text:
        return text, []
    prose, kept, comments = blank_out_code(text), [], []
    start = at = 0
    while (opens := prose.find("<!--", at)) >= 0 and (closes := text.find("-->", opens + 4)) >= 0:
        before, at = text[at:opens].rstrip(" \t"), closes + 3
        if text[opens - 1 : opens] == "\\":
            at = opens + 4
            continue
        begins_line = before.endswith("\n") or not (before or text[start:opens].strip())
        ends_line = _LINE_END.match(text, at)
        if begins_line or ends_line:
            comments.append(text[opens:at])
            head = text[start:opens].rstrip(" \t")
            kept.append(head.removesuffix("\n") if ends_line else head)
            start = at
    return "".join(kept) + text[start:], comments


def blank_out_code(text: str) -> str:
    """The text at the same length, with an `x` for each character of a code span or a fenced block."""
    marks = list(_CODE_MARK.finditer(text))
    waiting: defaultdict[str, deque[re.Match[str]]] = defaultdict(deque)
    for mark in marks:
        waiting[mark[0]].append(mark)
    pieces, start = [], 0
    for mark in marks:
        later = waiting[mark[0]]
        later.popleft()
        if later and mark.start() >= start and text[mark.start() - 1 : mark.start()] != "\\":
            pieces += [text[start : mark.start()], "x" * (later[0].end() - mark.start())]
            start = later[0].end()
    return "".join(pieces) + text[start:]
