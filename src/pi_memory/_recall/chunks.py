"""Cut an entry into the chunks that are indexed."""

import re

from pi_memory._safety.secrets import mask

_BREAKS = [re.compile(pattern, re.DOTALL) for pattern in (r".*(?:\n|[.!?;]\s|[。！？；])", r".*[\s，、]")]


def chunks(text: str, limit: int) -> list[str]:
    """Pieces of at most `limit` characters (0: no limit), cut after a sentence or a word where one ends."""
    if not limit or len(text) <= limit:
        return [text]
    text = mask(text)  # a secret that is cut in two is no longer recognised
    pieces, start = [], 0
    while len(text) - start > limit:
        # The last two pieces share what is left, since a scrap would match too much.
        end = start + min(limit, (len(text) - start) * 2 // 3)
        found = (pattern.match(text, (start + end) // 2, end) for pattern in _BREAKS)
        end = next((match.end() for match in found if match), end)
        pieces.append(text[start:end])
        start = end
    return [piece.strip() for piece in (*pieces, text[start:]) if piece.strip()] or [""]
