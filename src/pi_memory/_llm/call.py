"""One call to a model, its answer, and how it can fail."""

import re
from collections.abc import Callable

import msgspec

from pi_memory._errors import PiMemoryError

# Some chat templates write the opening tag themselves, so only the closing one comes back.
_THINKING = re.compile(
    r"\s*<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)|(?:(?!<think>).)*?^</think>", re.S | re.M
)


class HelperError(PiMemoryError):
    """The helper model gave no usable answer."""


class LimitReached(HelperError):
    """Today's calls or tokens are spent."""


class Call(msgspec.Struct, frozen=True):
    model: str
    system: str
    prompt: str
    thinking: str = ""
    timeout_ms: int = 30_000
    api_key: str = ""


class Answer(msgspec.Struct, frozen=True):
    text: str
    tokens: int = 0
    """Input and output together; 0 when the provider does not say."""
    cut: bool = False
    """The provider ended it early."""


Bridge = Callable[[Call], Answer]
"""A way to a model. It raises HelperError; that of a live Pi session, ConnectionError once that has gone."""


def estimate_tokens(text: str) -> int:
    """About four ASCII characters a token, and one token for any other character."""
    plain = len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + len(text) - plain


def without_thinking(text: str) -> str:
    """Some servers leave a model's reasoning at the head of its answer."""
    thinking = _THINKING.match(text)
    return text[thinking.end() if thinking else 0 :].strip()


def timed_out(call: Call) -> HelperError:
    return HelperError(f"no answer in {call.timeout_ms / 1000:g} s. Raise PI_MEMORY_HTTP_TIMEOUT_MS.")
