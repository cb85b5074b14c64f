"""A prompt, made ready for ranking: the part that is embedded, its terms, and its vector."""

import re
import time
from collections.abc import Iterable
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from pi_memory._recall.gist import gist
from pi_memory._recall.tokens import CJK, tokens
from pi_memory._safety.secrets import mask

if TYPE_CHECKING:  # it imports NumPy
    from pi_memory._embedding.base import Embedder, Vector

T = TypeVar("T")
_READ_CHARS = 64_000
"""So much of each end of a huge prompt is read."""
_SECRET_CHARS = 4000
_FILLER_WORDS = """
a agreed ahead alright all and awesome bye carry cheers continue cool correct did do done exactly fine go
going good got great hello hey hi hmm it k keep lgtm looks lot me morning much next nice no nope now ok
okay on perfect please pls proceed resume right so sounds sure thank thanks that there thx ty very works y
yeah yep yes you yup by
"""
_FILLER = re.compile(
    rf"(?:(?:{'|'.join(_FILLER_WORDS.split())})(?![a-z])|继续|接着|往下|下一步|可以|没问题|谢谢|多谢|感谢|辛苦|收到"
    r"|明白|知道|你好|您好|早上好|在吗|再见|就这样|不错|[好行对是嗯哦谢早做来的了吧啊呀啦请]|[\W_])*+"
)
_BACK_REFERENCE = re.compile(
    r"\b(?:it|that|this|them|those|these|there|same|again|too|also|instead)\b"
    r"|^(?:and|what about|how about|why)\b|[它这那也再还呢]"
)
_TERSE_CHARS, _TERSE_TERMS = 60, 3
_QUESTION_CHARS = 100
_TODOS = re.compile(
    r"\bto-?dos\b|\b(?:my|our|the) to[- ]?do list\b|^to-?do(?: list)?\W*$|"
    r"\b(?:left|remains|still have) to do\b|\b(?:open|pending|outstanding|remaining) (?:tasks|items|to-?do)\b"
    r"|待办|待辦|还有(?:什么|哪些|啥)\w{0,3}(?:没做|要做)"
    r"|(?:我的|哪些|什么) ?todo"
)
_NOT_ASKING = re.compile(
    r"^\W*(?:please )?(?:add|build|create|delete|fix|implement|make|put|remove|rename|write)\b"
    r"|\bto-?dos? (?:table|api|app|component|endpoint|page)\b"
    r"|[加写删][^，。]{0,8}待办|待办(?:事项|列表)?(?:页面|应用|功能|组件|接口)"
)
"""A prompt that changes the todos, or is about a program that keeps some."""
_WORD = re.compile(rf"[^\W{CJK}]+(?:[-./][^\W{CJK}]+)*")
_ERROR_NAME = re.compile(
    r"\b(?!ERRORS?\b)(?:E[A-Z]{4,20}|ERR_\w{1,60}|[A-Z]\w{1,60}(?:Error|Exception)|[A-Z]{1,4}-?\d{3,5})\b"
)
"""EADDRINUSE, ERR_REQUIRE_ESM, KeyError, TS2345."""


class Query:
    """A prompt with its secrets masked. Given an embedder that is ready, its embedding starts at once."""

    def __init__(self, prompt: str, embedder: "Embedder | None", *, is_failure: bool = False) -> None:
        self.is_failure = is_failure
        """It is no prompt, but the output of a command that failed."""
        self.text = _masked(prompt).strip()
        self.gist = gist(self.text)
        self._embedder = embedder
        self._future: Future[Vector] | None = None
        self._submit()

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(tokens(self.text))

    @cached_property
    def gist_terms(self) -> frozenset[str]:
        return self.terms if self.gist == self.text else frozenset(tokens(self.gist))

    @cached_property
    def error_names(self) -> frozenset[str]:
        """The terms that are the names or codes of errors."""
        return frozenset(term for name in set(_ERROR_NAME.findall(self.text)) for term in tokens(name)[-1:])

    @property
    def filler(self) -> bool:
        """It only greets, agrees or says to go on."""
        return len(self.text) <= _TERSE_CHARS and bool(_FILLER.fullmatch(self.text.casefold()))

    @property
    def terse(self) -> bool:
        """It says little, and points back at what came before."""
        short = len(self.text) <= _TERSE_CHARS and len(self.terms) <= _TERSE_TERMS
        return short and bool(_BACK_REFERENCE.search(self.text.casefold()))

    @property
    def asks_for_todos(self) -> bool:
        """It asks what is still to be done, as "what are my todos" and "我还有什么待办" do."""
        text = self.text.casefold()
        return len(text) <= _QUESTION_CHARS and bool(_TODOS.search(text)) and not _NOT_ASKING.search(text)

    def spell(self, terms: Iterable[str]) -> tuple[str, ...]:
        """Terms as the prompt's own words: "migrations" for the stem "migrat"."""
        return tuple(dict.fromkeys(self._words.get(term, term) for term in terms))

    @cached_property
    def _words(self) -> dict[str, str]:
        words = _WORD.findall(self.gist)
        return {term: word for word in words for term in tokens(word)}

    def vector(self, deadline: float | None) -> "Vector | None":
        """None when the embedder is not ready, fails, or has no answer by `deadline` (`time.monotonic`)."""
        future = self._future or self._submit()
        _ = self._words  # found while the embedder works, not after
        return result_by(future, deadline) if future else None

    @property
    def known(self) -> "Vector | None":
        """The vector, if it can be had at no cost."""
        return result_by(self._future, 0) if self._future else None

    def _submit(self) -> "Future[Vector] | None":
        if self.gist and self._embedder and self._embedder.ready:
            self._future = self._embedder.submit(self.gist)
        return self._future


def result_by(future: Future[T], deadline: float | None) -> T | None:
    try:
        failed = future.exception(None if deadline is None else max(deadline - time.monotonic(), 0))
    except TimeoutError:
        return None
    return None if failed else future.result()


def _masked(prompt: str) -> str:
    if len(prompt) > 2 * _READ_CHARS:
        # What follows the cut may be the rest of a secret whose telltale start is gone.
        prompt = f"{mask(prompt[:_READ_CHARS])}\n{mask(prompt[-_READ_CHARS:])[_SECRET_CHARS:]}"
    else:
        prompt = mask(prompt)
    return prompt.encode(errors="replace").decode()
