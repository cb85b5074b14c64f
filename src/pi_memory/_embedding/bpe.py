"""The model's byte-pair tokenizer.

The `tokenizers` package gives the same ids, as a test checks, but needs 2 s and 300 MB to load this
vocabulary: more than all the rest of the model.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec

# The model splits words by a pattern of Unicode classes, which `re` lacks. So each non-ASCII character is
# first replaced by a stand-in for its class, and the pattern is written for the stand-ins.
_STAND_INS = {"Lu": "A", "Lt": "A", "Ll": "a", "Lm": "中", "Lo": "中", "M": "^", "N": "0", "Z": "\t"}
_LEAD, _UPPER, _LOWER = r"[^\r\nA-Za-z中0-9]?", "[A-Z中^]", "[a-z中^]"
_ENDING = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PIECES = re.compile(
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_ENDING}|{_LEAD}{_UPPER}+{_LOWER}*{_ENDING}|[0-9]{{1,3}}"
    r"| ?[^\sA-Za-z中0-9]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    re.ASCII,
)
# The vocabulary spells each unprintable byte with a letter from U+0100 on.
_SPELLING = {byte: 256 + place for place, byte in enumerate([*range(33), *range(127, 161), 173])}
_LONGEST_PIECE = 600
"""In bytes. Merging is quadratic, so a longer run is cut."""
_NO_TOKEN = 2**31


class _Vocabulary(msgspec.Struct):
    """The `model` object of tokenizer.json: each token with its id."""

    vocab: dict[str, int]


class _TokenizerFile(msgspec.Struct):
    """The part of tokenizer.json that is read."""

    model: _Vocabulary


class Tokenizer:
    """Splits text into the model's token ids. Owns the vocabulary, read from the model's folder."""

    def __init__(self, folder: Path) -> None:
        self._ids = msgspec.json.decode(
            (folder / "tokenizer.json").read_bytes(), type=_TokenizerFile
        ).model.vocab

    def encode(self, text: str) -> Iterator[int]:
        """The token ids of `text`, without the start and end tokens."""
        for match in _PIECES.finditer("".join(map(_stand_in, text))):
            piece = text[match.start() : match.end()].encode().decode("latin-1").translate(_SPELLING)
            for start in range(0, len(piece), _LONGEST_PIECE):
                yield from self._merge(piece[start : start + _LONGEST_PIECE])

    def _merge(self, piece: str) -> list[int]:
        """The ids of one word-like piece.

        Starting from single bytes, the adjacent pair with the lowest id is joined until no pair is a token.
        """
        ids = self._ids
        if piece in ids:
            return [ids[piece]]
        parts = [byte for byte in piece if byte in ids]  # the vocabulary lacks a few bytes, such as NUL
        piece = "".join(parts)
        pair_ids = [ids.get(piece[i : i + 2], _NO_TOKEN) for i in range(len(piece) - 1)]
        while (best := min(pair_ids, default=_NO_TOKEN)) != _NO_TOKEN:
            place = pair_ids.index(best)
            parts[place] += parts.pop(place + 1)
            del pair_ids[place]
            for i in range(max(place - 1, 0), min(place + 1, len(pair_ids))):
                pair_ids[i] = ids.get(parts[i] + parts[i + 1], _NO_TOKEN)
        return [ids[part] for part in parts]


@cache
def _stand_in(character: str) -> str:
    """The character that represents the Unicode class of `character` in _PIECES."""
    if character.isascii():
        return character.replace("^", "#")
    category = "Z" if character == "\x85" else unicodedata.category(character)
    return _STAND_INS.get(category) or _STAND_INS.get(category[0], "#")
