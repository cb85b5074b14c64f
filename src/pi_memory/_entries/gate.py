"""The gate: what every text passes before it is stored."""

import re

from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import Masked, is_only_secret, scan

MAX_ENTRY_CHARS = 10_000
_SURROGATE = re.compile("[\ud800-\udfff]")


def clean(text: str, limit: int = MAX_ENTRY_CHARS) -> Masked:
    """Normalise and mask a text. Refuses one that is empty, too long or nothing but a secret."""
    text = text.strip().removeprefix("\ufeff")
    if len(text) > limit:
        raise PiMemoryError(f"Not saved: {len(text):,} characters, and the limit is {limit:,}. Shorten it.")
    if _SURROGATE.search(text):
        raise PiMemoryError("Not saved: the text is not valid UTF-8.")
    masked = scan("\n".join(line.rstrip() for line in re.split(r"\r\n?|\n", text)).strip())
    if not masked.text:
        raise PiMemoryError("Not saved: the text is empty.")
    if is_only_secret(masked.text):
        raise PiMemoryError("Not saved: the text is only a secret. Note where it is kept instead.")
    return masked


def repeat_key(text: str) -> str:
    """A text less its letter case, spacing and closing stop: equal gists are one fact said twice."""
    return " ".join(text.casefold().split()).rstrip(".。!！")
