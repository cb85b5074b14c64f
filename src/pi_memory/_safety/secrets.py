"""Replace the keys, tokens and passwords in a text with `[REDACTED]`.

The rules are run on the text as it stands, and again with its escapes and colour codes undone. Masking is
idempotent, and takes time in proportion to the length of the text.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from pi_memory._safety.commands import HERE_DOCUMENT_RULE
from pi_memory._safety.decoding import DecodedText, blank_terminal_codes
from pi_memory._safety.key_formats import LONG_RUN_RULES, PRIVATE_KEY_RULES, WRAPPED_KEY_RULE
from pi_memory._safety.nearby import KEY_NEAR_LABEL
from pi_memory._safety.rule import REDACTED as REDACTED
from pi_memory._safety.rule import Span, apply_rules, regex
from pi_memory._safety.secret_table import BELOW_LABEL_RULE, LABEL_KEYWORDS, LINE_RULES
from pi_memory._safety.tables import secrets_in_table

POLICY_VERSION = 2
"""Logged beside each count of masked secrets. Raise it when the rules change."""
_MAX_PASSES = 16
_LABEL_CHARS, _LINES_BELOW = 160, 5
"""A label is looked for in so many of a line's last characters, and its value so many lines further down."""
_RULES_BY_KEYWORDS = [(frozenset(keywords.split("|")), rules) for keywords, rules in LINE_RULES.items()]
_KEYWORDS = sorted({keyword for keywords, _ in _RULES_BY_KEYWORDS for keyword in keywords})
_KEY_BYTES = re.sub(rb"[\w+/-]", b"k", bytes(range(256)))
"""A translation table that turns each byte that keys are made of into `k`."""
_LABEL_WORDS = (
    r"(?i)\b(?:redacted|export|set|env|authorization|bearer|basic|cookie|api|access|private|key|token|secret"
    r"|pass(?:word|wd|phrase)?|pwd|[as]k|my|our|the|is|and)\b|我的|密码|口令|[密秘私]钥|令牌|[是为和]"
)


class Masked(NamedTuple):
    """A text with its secrets replaced, and what they were."""

    text: str
    kinds: tuple[str, ...]
    """One name for each secret that was masked, such as "password" or "API key"."""


def scan(text: str) -> Masked:
    """Mask the secrets in a text, and say what kind each was."""
    kinds: list[str] = []
    seen_lines: dict[str, list[Span]] = {}
    # Masking one secret can make the text beside it match a rule, so repeat until nothing is found.
    for _ in range(_MAX_PASSES):
        if not (found := _find_secrets(text, seen_lines)):
            return Masked(text, tuple(kinds))
        pieces, done = [], 0
        for start, end, kind in sorted(found, key=lambda span: span[0]):
            if start >= done:
                pieces += [text[done:start], REDACTED]
                kinds.append(kind)
            done = max(done, end)
        text = "".join(pieces) + text[done:]
    # Only text crafted to need pass after pass gets here. Masking all of it is the safe answer.
    return Masked(REDACTED, tuple(kinds))


def mask(text: str) -> str:
    """The text with each secret replaced by `[REDACTED]`."""
    return scan(text).text


def is_only_secret(masked_text: str) -> bool:
    """Whether something was masked, and nothing is left but its label."""
    if REDACTED not in masked_text:
        return False
    plain = DecodedText(masked_text).text
    rest = regex(r"(?<![\w.-])[\w.-]++[\"' ]*+[:=][\"' ]*+\[REDACTED]").sub(" ", plain)
    return not any(map(str.isalnum, regex(_LABEL_WORDS).sub("", rest)))


def _find_secrets(text: str, seen_lines: dict[str, list[Span]]) -> list[Span]:
    """The secrets in both readings of a text. Both are needed, since a password may hold `%41` or `\\n`."""
    decoded = DecodedText(text)
    if decoded.text == text:
        found = list(_find_in_plain_text(text, seen_lines))
    else:
        found = list(_find_in_plain_text(blank_terminal_codes(text), seen_lines))
        for start, end, kind in _find_in_plain_text(decoded.text, seen_lines):
            found.append((*decoded.original_span(start, end), kind))
    return [(start, end, kind) for start, end, kind in found if text[start:end].strip("[]\\*") != "REDACTED"]


def _find_in_plain_text(text: str, seen_lines: dict[str, list[Span]]) -> Iterator[Span]:
    """Run the rules whose keywords the text holds. `seen_lines` spares judging any line twice."""
    lowered = text.lower()
    keywords = [keyword for keyword in _KEYWORDS if keyword in lowered]
    if "PRIVATE KEY" in text or "Private-Lines" in text:
        yield from apply_rules(PRIVATE_KEY_RULES, text)
    if "<<" in text:
        yield from apply_rules([HERE_DOCUMENT_RULE], text)
    if REDACTED in text:
        yield from apply_rules([WRAPPED_KEY_RULE], text)
    if not keywords and not _has_long_run(text):
        return
    lines = text.split("\n")
    offsets = list(accumulate((len(line) + 1 for line in lines), initial=0))
    for number, line in enumerate(lines):
        lowered = line.lower()
        held = {keyword for keyword in keywords if keyword in lowered}
        if line not in seen_lines:
            seen_lines[line] = list(_find_in_line(line, held))
        if seen_lines[line]:
            yield from _shifted(seen_lines[line], offsets[number])
        if not held.isdisjoint(LABEL_KEYWORDS):
            for row, span in secrets_in_table(lines, number):
                yield from _shifted([span], offsets[row])
            if number + 1 < len(lines):
                start = max(offsets[number], offsets[number + 1] - _LABEL_CHARS)
                end = offsets[min(number + 1 + _LINES_BELOW, len(lines))]
                yield from _shifted(apply_rules([BELOW_LABEL_RULE], text[start:end]), start)


def _find_in_line(line: str, held: set[str]) -> Iterator[Span]:
    """The secrets in a line that holds these keywords. Most lines hold none, which keeps masking fast."""
    has_long_run = _has_long_run(line)
    if has_long_run:
        yield from apply_rules(LONG_RUN_RULES, line)
    if held:
        for keywords, rules in _RULES_BY_KEYWORDS:
            if not held.isdisjoint(keywords):
                yield from apply_rules(rules, line)
        if has_long_run:
            yield from apply_rules([KEY_NEAR_LABEL], line)


def _has_long_run(text: str) -> bool:
    return b"k" * 16 in text.encode(errors="replace").translate(_KEY_BYTES)


def _shifted(spans: Iterable[Span], offset: int) -> Iterator[Span]:
    return ((start + offset, end + offset, kind) for start, end, kind in spans)
