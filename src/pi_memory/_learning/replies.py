"""Find the JSON in a model's reply."""

import json
import re

_OPENER = re.compile(r'\{\s*["}]|\[\s*\{|\[\]')


def json_in(reply: str) -> list[object]:
    """A reply's JSON objects and lists of objects, whatever prose or fences are around them.

    If one is broken there are none: a reply that was cut short may have been about to take back its start.
    """
    decoder, found, at = json.JSONDecoder(strict=False), [], 0
    while opener := _OPENER.search(reply, at):
        try:
            value, at = decoder.raw_decode(reply, opener.start())
        except (ValueError, RecursionError):
            return []
        found.append(value)
    return found
