"""Find the user's entry that a learned fact contradicts by adding "not" or changing one value.

It misses most contradictions, on purpose: what it finds waits for the user, and a sibling fact should not.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from pi_memory._entries.model import Entry

_WORD = re.compile(r"[a-z0-9]+(?:[.:/_-][a-z0-9]+)*|[^\W_]")
_NOT = re.compile(r"\b(?:(?:do(?:es)? ?)?not|do(?:es)?n['’]t|never|no longer)\b|n['’]t\b|不[要再]?|禁止")
_EMPHASIS = re.compile(r"\b(?:always|the|an?)\b|总是|始终|一律")
_GENERAL = re.compile(
    r"\b(?:use[sd]?|prefers?|wants?|likes?|user|project|repo|repository|team|here)\b"
    r"|使用|采用|用户|偏好|喜欢|[本该]?项目|[本该]?仓库"
)
_MAX_VALUE_WORDS = 2


class Rivals:
    """The user's own entries, arranged by their first word so that a fact can be compared quickly."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._by_opening = defaultdict[str, list[tuple[Entry, list[str], bool]]](list)
        for entry in entries:
            if entry.protected and not entry.done and entry.section != "Todos":
                words, denied = _words_and_denial(entry.text)
                denied = denied or _words_and_denial(entry.context)[1]
                self._by_opening["".join(words[:1])].append((entry, words, denied))

    def contradicted_by(self, text: str) -> Entry | None:
        """The entry that is this text with a "not" added or dropped, or with one other value."""
        words, denied = _words_and_denial(text)
        for entry, theirs, they_deny in self._by_opening[words[0]] if words else ():
            negated = denied != they_deny and words == theirs
            if negated or (denied == they_deny and _differ_in_a_value(words, theirs)):
                return entry
        return None


def _words_and_denial(text: str) -> tuple[list[str], bool]:
    """Its words, or in Chinese its characters, and whether it denies them."""
    plain, denials = _NOT.subn(" ", text.casefold().replace("cannot", "can not"))
    return _WORD.findall(_EMPHASIS.sub(" ", plain)), bool(denials)


def _differ_in_a_value(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two sentences differ only in a word or two, and have a specific subject in common.

    "The API is on port 8080" and "… 9090" do. "We use npm" and "We use Go" share no subject.
    """
    from pi_memory._recall.tokens import tokens

    head = _common_start(one, other)
    tail = _common_start(one[len(head) :][::-1], other[len(head) :][::-1])[::-1]
    if not all(0 < len(words) - len(head) - len(tail) <= _MAX_VALUE_WORDS for words in (one, other)):
        return False
    before, after = (
        tokens(_GENERAL.sub(" ", "".join(f" {w} " if w.isascii() else w for w in part)))
        for part in (head, tail)
    )
    return bool(after) or len(before) > 1


def _common_start(one: Sequence[str], other: Sequence[str]) -> list[str]:
    return [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]
