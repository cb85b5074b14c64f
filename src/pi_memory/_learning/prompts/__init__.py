"""The prompts, which are the text files beside this one, and the fence that sets data apart in them."""

import re
from collections.abc import Iterable
from pathlib import Path

from pi_memory._safety.secrets import mask

_TAGS = "conversation|user|assistant|noted|known|rules|failed|group|entry|under|message"
_NAME = rf"(?=\s{{0,9}}/?\s{{0,9}}(?:{_TAGS})\b)"
_OUR_TAG, _ESCAPED = re.compile(f"<{_NAME}", re.I), re.compile(f"&lt;{_NAME}", re.I)


def load(*names: str) -> str:
    """The text files of these names, joined."""
    return "\n".join(Path(__file__).with_name(f"{name}.txt").read_text("utf-8") for name in names)


def fenced(tag: str, text: str, **attributes: str) -> str:
    """Text inside a tag, unable to close it or to open another of ours."""
    return f"{_opening(tag, attributes)}{_OUR_TAG.sub('&lt;', text)}</{tag}>"


def unfenced(reply: str) -> str:
    """What a model copied out of a fence, as it was before: `List<User>` must come back whole."""
    return _ESCAPED.sub("<", reply)


def enclosed(tag: str, parts: list[str], **attributes: str) -> str:
    """Parts that are fenced already, inside one more tag."""
    return "\n".join([_opening(tag, attributes), *parts, f"</{tag}>"])


def _opening(tag: str, attributes: dict[str, str]) -> str:
    return "".join([f"<{tag}", *(f' {name}="{value}"' for name, value in attributes.items()), ">"])


def with_contexts(entries: Iterable[tuple[str, str]]) -> list[str]:
    """Fenced entries, each given after its context. Those of one context go inside one `<under>` tag."""
    groups: dict[str, list[str]] = {"": []}
    for context, entry in entries:
        groups.setdefault(context, []).append(entry)
    parts = groups.pop("")
    for context, group in groups.items():
        parts.append(enclosed("under", [_OUR_TAG.sub("&lt;", mask(context)), *group]))
    return parts


def clipped(text: str, limit: int) -> str:
    """The start and the end of a text that is too long."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit:,} characters left out]\n{text[-(limit // 2) :]}"
