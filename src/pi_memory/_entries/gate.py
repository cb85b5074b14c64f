"""The gate: what every text passes before it is stored."""

import re

from pi_memory._errors import PiMemoryError
from pi_memory._safety.secrets import Masked, is_only_secret, scan

MAX_ENTRY_CHARS = 10_000
_SURROGATE = re.compile("[\ud800-\udfff]")


def clean(text: str, limit: int = MAX_ENTRY_CHARS) -> Masked:
    """Normalise a text's line ends and outer spaces, and mask its secrets.

    Raises `PiMemoryError` if it is empty, longer than `limit` characters, not valid UTF-8, or only a secret.
    """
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
    """The text without letter case, extra spaces or a closing full stop. Texts of one key are repeats."""
    return " ".join(text.casefold().split()).rstrip(".。!！")
