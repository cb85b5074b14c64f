"""The helper model: the optional LLM for background work."""

from pi_memory._llm.call import (
    Answer,
    Bridge,
    Call,
    HelperError,
    LimitReached,
    estimate_tokens,
    without_thinking,
)
from pi_memory._llm.helper import NO_FALLBACK, Helper, is_named, is_off, open_helper
from pi_memory._llm.spend import Spend, limit_reached, spent_today

__all__ = [
    "NO_FALLBACK",
    "Answer",
    "Bridge",
    "Call",
    "Helper",
    "HelperError",
    "LimitReached",
    "Spend",
    "estimate_tokens",
    "is_named",
    "is_off",
    "limit_reached",
    "open_helper",
    "spent_today",
    "without_thinking",
]
