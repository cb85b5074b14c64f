"""What holds for the text of any model: about how many tokens it is, and where its reasoning ends."""

import re

# Some chat templates write the opening tag themselves, so only the closing one comes back.
_THINKING = re.compile(
    r"\s*<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)|(?:(?!<think>).)*?^</think>", re.S | re.M
)


def estimate_tokens(text: str) -> int:
    """About four ASCII characters a token, and one token for any other character."""
    ascii_chars = len(text.encode("ascii", "ignore"))
    return (ascii_chars + 3) // 4 + len(text) - ascii_chars


def without_thinking(text: str) -> str:
    """An answer less the reasoning that some servers leave at its head."""
    thinking = _THINKING.match(text)
    return text[thinking.end() if thinking else 0 :].strip()
