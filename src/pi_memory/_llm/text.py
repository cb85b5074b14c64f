"""What holds for the text of any model: about how many tokens it is, and where its reasoning ends."""

import re

_TAG = "(think|thinking|thought|reasoning)"
_THINKING = re.compile(rf"\s*<{_TAG}>.*?(?:</\1>|\Z)", re.S)
_CLOSING_TAG_AT_LINE_START = re.compile(f"^</{_TAG}>", re.M)
_ANSWER_START = r"\s*(?:##? |[{\[]|```)"
"""Every answer that we ask for is Markdown under a heading, or JSON."""
_CLOSING_TAG_IN_PROSE = re.compile(rf"(?:^|(?<=[.!?。！？]))</{_TAG}>|</{_TAG}>(?={_ANSWER_START})", re.M)


def estimate_tokens(text: str) -> int:
    """About four ASCII characters a token, and one token for any other character."""
    ascii_chars = len(text.encode("ascii", "ignore"))
    return (ascii_chars + 3) // 4 + len(text) - ascii_chars


def without_thinking(text: str) -> str:
    """An answer less the reasoning that some servers leave at its head. A tag that it only mentions stays."""
    thinking = _THINKING.match(text) or _lone_closing_tag(text)
    return text[thinking.end() if thinking else 0 :].strip()


def _lone_closing_tag(text: str) -> re.Match[str] | None:
    """The end of reasoning whose opening tag the chat template wrote, so that it did not come back."""
    pattern = _CLOSING_TAG_AT_LINE_START if re.match(_ANSWER_START, text) else _CLOSING_TAG_IN_PROSE
    closing = pattern.search(text)
    return None if not closing or closing[0].replace("/", "") in text[: closing.start()] else closing
