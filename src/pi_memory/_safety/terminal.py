"""Make stored text safe to print: nothing in it can move the cursor, recolour or reorder a terminal."""

import re

ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Characters that a terminal acts on instead of showing, and lone surrogates, which cannot be printed."""


def printable(text: str) -> str:
    """Show each control character but newline and tab as its escape."""
    return ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
