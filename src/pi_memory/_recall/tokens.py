"""Cut text into the terms that lexical matching compares."""

import re
import threading
import unicodedata
from functools import lru_cache

import snowballstemmer

CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"[^\W_{CJK}]"
_RUNS = re.compile(rf"[{CJK}]+|{_LETTER}++(?:(?:[-./'’]|_++){_LETTER}++)*+")
PARTS = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
"""The parts of an identifier such as parseURLs2."""
_HASH = re.compile(r"[0-9a-f]{12,}")
_JOINTS = re.compile(r"[-./_]+")
_CLITIC = re.compile(r"(?:n['’]t|['’](?:s|re|ve|ll|d|m))$", re.IGNORECASE)
_ENGLISH_STOPS = """
a about after again all also am an and any are as at be because been before being both but by ca can could
did do does doing dont each for from had has have having he her here hers him his how i if im in into is it
its just let lets may me might more most must my no nor not now of off on once only or other our ours out
over own please pls same shall she should so some such than that the their them then there these they this
those through to too under until up us very was we were what whats when where which while who whom why will
with wo would you your yours
"""
_STOPS = frozenset(_ENGLISH_STOPS.split())
# Particles and question words end a run, so that no pair straddles them.
_CJK_STOPS = re.compile(
    "为什么|是不是|有没有|能不能|可不可以|怎么样|怎么|什么|如何|哪里|哪个|哪些|哪儿|多少|一下|一个|这个|那个|这些|那些|"
    "我们|你们|他们|帮我|给我|请问|可以|应该|还是|[的了吗呢吧啊呀嘛哪我你把是]"
)
_LONGEST_WORD = 80
_local = threading.local()


def tokens(text: str) -> list[str]:
    """Stems, identifiers whole and in parts, and pairs of CJK characters, without stop words."""
    words = unicodedata.normalize("NFKC", text).split()
    return [term for word in words for term in (_cut if len(word) > _LONGEST_WORD else _known)(word)]


def is_cjk(term: str) -> bool:
    return "\u3040" <= term[0] <= "\ud7af"


def _cut(word: str) -> tuple[str, ...]:
    return tuple([term for run in _RUNS.findall(word) for term in _terms(run)])


_known = lru_cache(maxsize=2**15)(_cut)


def _terms(run: str) -> list[str]:
    if is_cjk(run):
        pieces = filter(None, _CJK_STOPS.split(run))
        return [piece[i : i + 2] for piece in pieces for i in range(len(piece) - 1 or 1)]
    if run.isascii() and run.isalpha() and run[1:].islower():  # most words, and quick
        return [] if run.lower() in _STOPS else [stem(run.lower())]
    run = _CLITIC.sub("", run)
    parts = [part.casefold() for word in _JOINTS.split(run) for part in (_parts(word))]
    terms = [stem(part) for part in parts if part not in _STOPS and len(part) > (len(parts) > 1)]
    if len(parts) > 1 and len(run) <= _LONGEST_WORD:
        # Without its joints, user_id meets userId, and PostgreSQL meets postgresql.
        terms.append(stem("".join(parts)))
    return list(filter(None, terms))


def _parts(word: str) -> list[str]:
    if word.isascii():
        return [word] if _HASH.fullmatch(word) else PARTS.findall(word)
    return ["".join(c for c in unicodedata.normalize("NFD", word) if not unicodedata.combining(c))]


def stem(word: str) -> str:
    """The English stem of a word in lower case."""
    if not hasattr(_local, "stemmer"):  # a stemmer must stay on one thread
        _local.stemmer = snowballstemmer.stemmer("english")  # PyStemmer's, where that is installed
    return str(_local.stemmer.stemWord(word))
