"""Undo the encodings that hide a secret from the rules, and remember where each character came from.

Terminals add colour codes, shells continue lines, URLs, JSON, HTML and Markdown escape characters, and
Chinese keyboards type full-width ones. The rules know none of this: they are run on the decoded text.
"""

import re
from bisect import bisect_right

from pi_memory._safety.rule import regex

# The escape character is real, spelled out as in source code or by `cat -v`, or was lost in pasting.
_TERMINAL_CODE = (
    r"(?:\x1b|␛|\^\[|\\{1,2}(?:x1[bB]|u001[bB]|0?33|e)|%1[bB])"
    r"(?:(?:\[|%5[bB])[\d;:?]{0,40}[@-~]|\(B|]\d{1,3};;?)|\x9b[\d;]{0,40}[@-~]|\[\d\d?(?:;\d{1,3}){0,9}m"
)
_INVISIBLE = "[\xad\u200b-\u200f\u2060\ufeff]"
_CONTINUED_LINE = r"(?:\\|(?<= )[`^]) {0,4}\r?\n(?:> )?"
_EMPHASIS = r"(?<!\*)\*\*(?!\*)|</?(?:b|i|em|strong|code|kbd)>|<t[dhr]>"
_PERCENT = r"%(?:25){0,2}[2-7][\dA-Fa-f]|%0[9AaDd]|%[Ee][\dA-Fa-f](?:%[89ABab][\dA-Fa-f]){2}"
_BACKSLASH = r"\\{1,7}(?:u[\dA-Fa-f]{4}|x[2-7][\dA-Fa-f]|[nrt\"'/_*|\[\]-])"
_ENTITY = r"&(?:quot|apos|amp|lt|gt|nbsp|#\d{2,3}|#[xX][\dA-Fa-f]{2});"
# Full-width commas, stops and brackets are left alone: they mark where a value ends.
_WIDE_OR_TYPESET = "[＂-＇＊＋－-：＜-＞＠-～\u3000\xa0│┃║]|</t[dh]>"
_ENCODED = (
    "(?=[\x1b␛^\\\\%\x9b\\[`*<&\xa0\xad\u200b-\u2060\u2502-\u2551\u3000\ufeff-～])"
    f"(?:(?P<code>{_TERMINAL_CODE})|(?P<dropped>{_INVISIBLE}|{_CONTINUED_LINE}|{_EMPHASIS})"
    f"|{_PERCENT}|{_BACKSLASH}|{_ENTITY}|{_WIDE_OR_TYPESET})"
)
_NAMED = {
    "&quot;": '"',
    "&apos;": "'",
    "&amp;": "&",
    "&lt;": "<",
    "&gt;": ">",
    **dict.fromkeys(["&nbsp;", "\u3000", "\xa0"], " "),
    **dict.fromkeys(["│", "┃", "║", "</td>", "</th>"], "|"),
}
_BACKSLASH_LETTERS = {"n": "\n", "r": "\r", "t": "\t"}
_FULL_WIDTH_OFFSET = ord("Ａ") - ord("A")


class DecodedText:
    """A text with its encodings undone, and the way back to positions in the original."""

    def __init__(self, original: str) -> None:
        # From each of `_starts` in the decoded text, the original is ahead by the matching one of `_shifts`.
        self._starts, self._shifts = [0], [0]
        self._widths: dict[int, int] = {}
        self.text = regex(_ENCODED).sub(self._decode, original)

    def original_span(self, start: int, end: int) -> tuple[int, int]:
        """Where `text[start:end]` stands in the original. Codes just outside it are not included."""
        return self._original(start), self._original(end - 1) + self._widths.get(end - 1, 1)

    def _original(self, position: int) -> int:
        return position + self._shifts[bisect_right(self._starts, position) - 1]

    def _decode(self, match: re.Match[str]) -> str:
        if match["code"]:  # a colour can change within a word, but a move of the cursor ends one
            decoded = "" if match[0].endswith(("m", "[K", "(B")) else " "
        else:
            decoded = "" if match["dropped"] else _character(match[0])
        position = match.start() - self._shifts[-1]
        if decoded:
            self._widths[position] = len(match[0])
        self._starts.append(position + len(decoded))
        self._shifts.append(match.end() - self._starts[-1])
        return decoded


def blank_terminal_codes(text: str) -> str:
    """Put spaces over colour and cursor codes, which keeps every position and parts the words they touch."""
    return regex(_TERMINAL_CODE).sub(lambda match: " " * len(match[0]), text)


def _character(encoded: str) -> str:
    """The one character that an escape, an entity or a full-width form stands for."""
    if encoded in _NAMED:
        return _NAMED[encoded]
    if encoded.startswith(("%E", "%e")):
        return _narrowed(bytes.fromhex(encoded.replace("%", "")).decode(errors="replace")[0])
    if encoded.startswith("%"):
        return chr(int(encoded[-2:], 16))
    if encoded.startswith("&"):
        number = encoded[2:-1].lower()
        return chr(int(number[1:], 16) if number.startswith("x") else int(number))
    if encoded.startswith("\\"):
        escape = encoded.lstrip("\\")
        return _narrowed(chr(int(escape[1:], 16))) if escape[1:] else _BACKSLASH_LETTERS.get(escape, escape)
    return _narrowed(encoded)


def _narrowed(character: str) -> str:
    if "＂" <= character <= "～" and character not in "（），；？":
        return chr(ord(character) - _FULL_WIDTH_OFFSET)
    return character
