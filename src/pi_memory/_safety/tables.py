"""Find secrets in tables, where the label is a column's heading or an earlier cell of the row.

Cells may be parted by bars (Markdown, database clients), tabs, runs of spaces (command output) or commas.
"""

import re
from collections.abc import Iterator

from pi_memory._safety import value_shapes as shapes
from pi_memory._safety.labels import KEY_LABEL, PASSWORD_LABEL
from pi_memory._safety.rule import Span, regex

# For each separator, the pattern of one cell.
_CELL_PATTERNS = {
    "|": r"(?<![^|])[^|]*+",
    "\t": r"(?<![^\t])[^\t]*+",
    "  ": r"\S++(?: \S++)*+",
    ",": r"(?<![^,])[^,]*+",
    ";": r"(?<![^;])[^;]*+",
}
_RULER = r"[\s|+:=─-╿-]*+"
_PADDING = " \t\r`\"'*"
_QUALIFIER = r"(?:[A-Za-z\d]{1,20}+[ _.-]){0,3}(?:[A-Za-z]{0,12}|[^\x00-\x7f]{1,8} ?)"
_REMARK = r"(?: ?[(（].{1,20}[)）])?:?"
_USER_HEADING = r"(?i).{0,12}(?:user|login|account|e-?mail|role|ssid|账[号户]|用户).{0,6}"
_LONGEST_LABEL = 60


def secrets_in_table(lines: list[str], first: int) -> Iterator[tuple[int, Span]]:
    """The secrets that the labels in `lines[first]` point to, each with the number of its line."""
    for separator, pattern in _CELL_PATTERNS.items():
        if separator not in lines[first].strip():
            continue
        if separator in ",;" and f"{separator} " in lines[first]:  # a sentence
            continue
        cells = _cells(pattern, lines[first])
        names_users = any(shapes.fits(cell[0].strip(_PADDING), _USER_HEADING) for cell in cells)
        labels = {at: kind for at, cell in enumerate(cells) if (kind := _kind_named(cell[0], names_users))}
        if not labels:
            continue
        has_ruler = first + 1 < len(lines) and _is_ruler(lines[first + 1])
        filled = sum(bool(cell[0].strip()) for cell in cells)
        column, kind = min(labels.items())
        # Beside a label, a plain word is its value only in a row of two cells that is no heading.
        allow_words = separator not in ",;" and filled == 2 and not has_ruler
        for cell in cells[column + 1 : column + 4]:
            yield from ((first, span) for span in _secret_in(cell, kind, allow_words))
        # Only a table's first row is its heading, which also keeps each row from being read more than once.
        if first == 0 or _is_ruler(lines[first - 1]) or len(_cells(pattern, lines[first - 1])) != len(cells):
            yield from _secrets_below(lines, first, pattern, labels, names_users)


def _secrets_below(
    lines: list[str], heading: int, pattern: str, labels: dict[int, str], allow_words: bool
) -> Iterator[tuple[int, Span]]:
    """The secrets in the labelled columns, down to the end of the table or the next heading."""
    width = len(_cells(pattern, lines[heading]))
    for number in range(heading + 1, len(lines)):
        if _is_ruler(lines[number]):
            continue
        cells = _cells(pattern, lines[number])
        if len(cells) != width:
            return
        if _is_ruler(lines[number - 1]) and number > heading + 2 and _has_label(cells):
            return
        for column, kind in labels.items():
            yield from ((number, span) for span in _secret_in(cells[column], kind, allow_words))


def _cells(pattern: str, line: str) -> list[re.Match[str]]:
    return list(regex(pattern).finditer(line))


def _is_ruler(line: str) -> bool:
    return len(line.strip()) > 2 and bool(regex(_RULER).fullmatch(line))


def _has_label(cells: list[re.Match[str]]) -> bool:
    return any(_kind_named(cell[0], beside_users=True) for cell in cells)


def _kind_named(cell: str, beside_users: bool) -> str | None:
    """The kind of secret that a cell such as "DB password" or "API key (prod)" is the label of."""
    label = cell.strip(_PADDING)
    if len(label) > _LONGEST_LABEL or (label.lower() in ("pass", "pin") and not beside_users):
        return None
    if shapes.fits(label, f"{_QUALIFIER}(?:{PASSWORD_LABEL}){_REMARK}"):
        return "password"
    if shapes.fits(label, f"{_QUALIFIER}(?:{KEY_LABEL}|_KEY){_REMARK}"):
        return "API key"
    return "random key" if label.lower() == "key" else None


def _secret_in(cell: re.Match[str], kind: str, allow_words: bool) -> Iterator[Span]:
    """The cell's span if it holds a secret. With `allow_words`, plain words can be a password."""
    value = cell[0].strip(_PADDING)
    if " " in value:
        is_secret = kind == "password" and allow_words and shapes.is_passphrase(value)
    elif kind == "password":
        is_secret = shapes.could_be_password(value) or (allow_words and shapes.is_arbitrary_word(value))
    else:
        is_secret = shapes.could_be_key(value) and (kind == "API key" or shapes.is_random(value))
    if is_secret and value.isascii():
        start = cell.start() + cell[0].index(value)
        yield start, start + len(value), "password" if kind == "password" else "API key"
