"""Literal search: the terms by which a text is found, and a query as the phrases that a match must hold.

Unlike `tokens`, which serves ranking, this keeps every word in order, so `1.2` does not find `2.1`.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

from pi_memory._errors import PiMemoryError
from pi_memory._recall.tokens import CJK, PARTS, is_cjk, stem, tokens

MAX_QUERY_CHARS = 1000

Clause = tuple[str, ...]
"""Phrases, of which a match holds at least one. A phrase is terms with a space between them."""

_RUNS = re.compile(rf"[{CJK}]+|[^\W_{CJK}]+")
_QUERY_WORDS = re.compile(rf"[{CJK}]+|[^\s,;{CJK}]+")
_HASH = re.compile(r"(?=.*\d)(?=.*[a-f])[0-9a-f]{7,}")
_ACCENTS = re.compile("[\u0300-\u036f]")
_POSSESSIVE = re.compile(r"['’]s\W*$")
_SHORT_HASH = 7
_LONGEST_CACHED = 80
_BREAK = "¦"
"""A term that no query holds, so that no phrase runs across it."""


def terms_of(text: str) -> str:
    """The terms in order, with a space around each: stems, parts of identifiers, pairs of CJK characters.

    After them come the other forms by which it is found: identifiers whole, and single CJK characters.
    """
    ordered: list[str] = []
    other_forms: dict[str, None] = {}
    for run in _RUNS.findall(_plain(text)):
        parts, forms = (_cut if len(run) > _LONGEST_CACHED else _cut_cached)(run)
        ordered += parts
        if forms:
            other_forms |= dict.fromkeys(forms)
    return f" {f' {_BREAK} '.join([' '.join(ordered), *other_forms])} "


def clauses_of(query: str) -> list[Clause]:
    """What a match must hold: each word of the query, though words such as "the" count only when alone.

    Raises `PiMemoryError` if the query is too long.
    """
    if len(query) > MAX_QUERY_CHARS:
        raise PiMemoryError(f"A query is at most {MAX_QUERY_CHARS:,} characters. Give a few words.")
    words = [_POSSESSIVE.sub("", word) for word in _QUERY_WORDS.findall(_plain(query))]
    telling = [word for word in words if tokens(word)]
    return list(dict.fromkeys(clause for word in telling or words for clause in _clauses_of_word(word)))


def loose_clauses_of(query: str) -> list[Clause]:
    """Like `clauses_of`, for a whole question of which a match may hold only part.

    Chinese is cut into pairs of characters without its particles, since each clause is weighed alone.
    """
    query = query[:MAX_QUERY_CHARS]
    pairs = dict.fromkeys((term,) for term in tokens(query) if is_cjk(term) and len(term) > 1)
    return [*(clause for clause in clauses_of(query) if not is_cjk(clause[0])), *pairs]


def holds(terms: str, clause: Clause) -> bool:
    """Whether the result of `terms_of` meets a clause."""
    return any(f" {phrase} " in terms for phrase in clause)


def whole_words(text: str) -> list[str]:
    """The words in lower case, and each CJK character. All that stands between them is dropped."""
    runs = _RUNS.findall(_plain(text).casefold())
    return [word for run in runs for word in (run if is_cjk(run) else [run])]


def excerpt(text: str, clauses: Sequence[Clause], chars: int) -> str:
    """The text on one line. Of a longer one, about `chars` around the place that meets the most clauses."""
    text = " ".join(text.split())
    if len(text) <= chars:
        return text
    step = chars // 4

    def clauses_met(start: int) -> int:
        terms = terms_of(text[start : start + 3 * step])
        return sum(holds(terms, clause) for clause in clauses)

    best = max(range(0, len(text), step), key=clauses_met) if clauses else 0
    start = min(best, len(text) - chars)
    return f"{'…' if start else ''}{text[start : start + chars]}{'…' if start + chars < len(text) else ''}"


def _plain(text: str) -> str:
    """Without accents and full-width forms."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))


def _cut(run: str) -> tuple[Sequence[str], Sequence[str]]:
    """The terms of one run of letters and digits, and its other forms."""
    if is_cjk(run):
        return [run[at : at + 2] for at in range(len(run) - 1 or 1)], run
    if _HASH.fullmatch(run):
        return [run], [run[:_SHORT_HASH]]
    whole = stem(run.casefold())
    parts = [stem(part.lower()) for part in PARTS.findall(run)] if run.isascii() else []
    return (parts, [whole]) if len(parts) > 1 else ([whole], ())


_cut_cached = lru_cache(maxsize=2**15)(_cut)


def _clauses_of_word(word: str) -> Iterator[Clause]:
    if not (runs := _RUNS.findall(word)):
        return
    if is_cjk(word):
        # Each character must stand beside one of its neighbours, so 登录超时 also finds 登录时超时.
        for run in runs:
            pairs = _cut(run)[0]
            yield from (tuple(pairs[max(at - 1, 0) : at + 1]) for at in range(len(run)))
        return
    phrases = [" ".join(term for run in runs for term in _cut(run)[0])]
    if not all(map(str.isdigit, runs)):  # user_id finds userid, but 1.2 must not find 12
        phrases.append(stem("".join(runs).casefold()))
    yield tuple(dict.fromkeys(phrases))
