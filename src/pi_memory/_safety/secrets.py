"""Replace the keys, tokens and passwords in a text with `[REDACTED]`.

Masking is idempotent, and takes time in proportion to the length of the text.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pi_memory._safety.secret_table import LINE_RULES, LONG_RUN, NEXT_LINE_RULES, PRIVATE_KEY_RULES, Rule
from pi_memory._safety.secret_values import regex

POLICY_VERSION = 1
"""Logged beside each count of masked secrets. Raise it when the rules change."""
REDACTED = "[REDACTED]"
_MAX_PASSES = 6
# A rejected value may itself hold a secret's label, so the search resumes this far before its end.
_STEP_BACK = 48
_KEYWORDS = [(keyword, group) for group in LINE_RULES if group != LONG_RUN for keyword in group.split("|")]
_KEY_BYTES = re.sub(rb"[\w+/-]", b"k", bytes(range(256)))
_LABEL_WORDS = (
    r"(?i)\b(?:redacted|export|set|env|authorization|bearer|basic|cookie|api|access|private|key|token|secret"
    r"|pass(?:word|wd|phrase)?|pwd|my|our|the|is|and)\b|我的|密码|口令|[密秘私]钥|令牌|[是为和]"
)
_Span = tuple[int, int, str]  # start, end, kind


class Masked(NamedTuple):
    """A text with its secrets replaced, and what they were."""

    text: str
    kinds: tuple[str, ...]
    """One name for each secret that was masked, such as "password" or "API key"."""


def scan(text: str) -> Masked:
    """Mask the secrets in a text, and say what kind each was."""
    kinds: list[str] = []
    # Masking one secret can make the text beside it match a rule, so repeat until nothing is found.
    for _ in range(_MAX_PASSES):
        if not (found := _find_secrets(text)):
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
    rest = regex(r"(?<![\w.-])[\w.-]++[\"' ]*+[:=][\"' ]*+\[REDACTED]").sub(" ", masked_text)
    return not any(map(str.isalnum, regex(_LABEL_WORDS).sub("", rest)))


def _find_secrets(text: str) -> list[_Span]:
    found: list[_Span] = []
    if "PRIVATE KEY" in text or "Private-Lines" in text:
        found += _apply_rules(PRIVATE_KEY_RULES, text, 0)
    offset, lines = 0, text.split("\n")
    for line, below in zip(lines, [*lines[1:], ""], strict=True):
        if line and (rules := _rules_for(line)):
            found += _apply_rules(rules, line, offset)
            if below:
                found += _apply_rules(NEXT_LINE_RULES, f"{line}\n{below}", offset)
        offset += len(line) + 1
    return found


def _rules_for(line: str) -> list[Rule]:
    """The rules whose keywords the line holds. Most sentences have none, which keeps masking fast."""
    lowered = line.lower()
    groups = [group for keyword, group in _KEYWORDS if keyword in lowered]
    if b"k" * 16 in line.encode(errors="replace").translate(_KEY_BYTES):
        groups.append(LONG_RUN)
    return (
        [rule for group, rules in LINE_RULES.items() if group in groups for rule in rules] if groups else []
    )


def _apply_rules(rules: Iterable[Rule], text: str, offset: int) -> Iterator[_Span]:
    for rule in rules:
        pattern, at = regex(rule.pattern), 0
        while match := pattern.search(text, at):
            start, end = match.span("value")
            if match["value"] != REDACTED and rule.accepts(match):
                yield offset + start, offset + end, rule.kind
                at = end
            else:
                at = max(start, match.start() + 1, end - _STEP_BACK)
