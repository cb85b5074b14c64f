"""What a masking rule is, and how rules are run over a text.

Every rule's pattern must run in linear time: each repeat is bounded, is consumed by the match, or can start
only at the head of its run.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

REDACTED = "[REDACTED]"
_STEP_BACK = 48
"""A rejected value may itself hold a secret's label, so the search resumes this far before its end."""

Span = tuple[int, int, str]
"""Where a secret starts and ends, and its kind."""


class Rule(NamedTuple):
    """One way in which a secret is written, and the check that tells it from harmless text."""

    kind: str
    """What the user is told was masked, such as "password"."""
    pattern: str
    """A regular expression, whose group `value` is masked."""
    accepts: Callable[[re.Match[str]], object] = bool
    """Whether a match is really a secret. By default every match is."""


@cache
def regex(pattern: str) -> re.Pattern[str]:
    """Compile on first use, to keep imports fast. In ASCII mode a word ends where Chinese begins."""
    return re.compile(pattern, re.ASCII)


def apply_rules(rules: Iterable[Rule], text: str) -> Iterator[Span]:
    """The secrets that these rules find. They may overlap."""
    for rule in rules:
        pattern, at = regex(rule.pattern), 0
        while match := pattern.search(text, at):
            start, end = match.span("value")
            if match["value"] != REDACTED and rule.accepts(match):
                yield start, end, rule.kind
                at = end
            else:
                at = max(start, match.start() + 1, end - _STEP_BACK)
