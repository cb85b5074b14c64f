"""The tracker's options for a turn, and the signals that speak for each."""

import math
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

import numpy as np

from pi_memory._embedding.base import Matrix
from pi_memory._recall.tokens import is_cjk
from pi_memory._topics import cues
from pi_memory._topics.profiles import Catalogue, Features, Profile
from pi_memory._topics.sessions import Place

Move = Literal["stay", "return", "resume", "new", "none"]
MOVES: tuple[Move, ...] = get_args(Move)
IDENTIFIER = re.compile(
    r"(?<![\w./-])(?:[A-Za-z]\w*+(?:[./-]\w++)++|[A-Za-z]++_\w++|[a-z]++[A-Z]\w*+|[A-Z][a-z]++[A-Z]\w*+|\d{2,}+)",
    re.ASCII,
)
_MOST_WORDS = 16


class Option(NamedTuple):
    move: Move
    profile: Profile | None = None


def options(catalogue: Catalogue, place: Place, prompt: Features, reply: Features | None) -> list[Option]:
    """The session's own topics, the project's likeliest, a new one, and none."""
    found: dict[str, Move] = {id_: "stay" if id_ == place.active else "return" for id_ in place.trail}
    for reading in filter(None, (prompt, reply)):
        for id_ in catalogue.shortlist(reading):
            found.setdefault(id_, "resume")
    known = [
        Option(move, catalogue.profiles[id_]) for id_, move in found.items() if id_ in catalogue.profiles
    ]
    return [*known, Option("new"), Option("none")]


def of_turn(
    catalogue: Catalogue, place: Place, readings: list[Features], commonness: Mapping[str, float]
) -> list[float]:
    """What the session, the prompt and any reply say, whatever the topic."""
    length = len(readings[0].text.encode())
    found = [
        1.0,
        math.log(min(max(length, 8), 160) / 32),
        float(length < 24),
        float(not place.active),
        float(place.paused),
        float(place.run == 1),
        math.log1p(min(place.run, 3)),
        float(place.run >= 4),
        math.log1p(min(len(place.trail), 4)),
    ]
    for reading, kinds in zip(readings, (cues.PROMPT, cues.REPLY), strict=False):
        weights = {term: _weight(term, commonness) for term in reading.terms}
        substance = sum(weights.values())
        unheard = sum(weight for term, weight in weights.items() if not catalogue.holders(term))
        scale = min(1.0, _MOST_WORDS / max(substance, 1))
        found += [
            *cues.found_in(reading.text, kinds),
            math.log1p(substance * scale),
            math.log1p(unheard * scale),
        ]
    return found


def of_options(
    catalogue: Catalogue,
    place: Place,
    choices: list[Option],
    readings: list[Features],
    commonness: Mapping[str, float],
    semantic: bool,
) -> Matrix:
    """One row an option: how near each reading is to its topic, and how far ahead of the other topics."""
    profiles = [option.profile for option in choices if option.profile]
    columns = []
    for reading in readings:
        weights = {
            term: _weight(term, commonness) / math.sqrt(holders)
            for term in reading.terms
            if (holders := catalogue.holders(term))
        }
        whole = sum(_weight(term, commonness) for term in reading.terms)
        names = {name.casefold() for name in IDENTIFIER.findall(reading.text)}
        names = {re.sub(r"[\W_]", "", name) for name in names}
        columns.append(_compared([_in_words(weights, whole, names, p) for p in profiles], 6))
        if semantic:
            columns.append(_compared([_in_meaning(reading, p) for p in profiles], 5))
    standing = np.zeros((len(choices), 4), np.float32)
    for row, profile in zip(standing, profiles, strict=False):
        behind = place.trail.index(profile.topic.id) if profile.topic.id in place.trail else 0
        # Another session's work must not age this session's topics.
        newer = behind if profile.topic.id in place.trail else catalogue.newer_than(profile.topic)
        size = min(max(profile.size, 1), 8)
        row[:] = math.log(max(behind, 1)), math.log1p(min(newer, 8)), math.log(size), size == 1
    return np.hstack([*columns, standing])


def _weight(term: str, commonness: Mapping[str, float]) -> float:
    """A Chinese word makes about two pairs of characters, so each counts for less."""
    return (1 - commonness.get(term, 0.0)) * (0.6 if is_cjk(term) else 1)


def _in_words(weights: Mapping[str, float], whole: float, names: set[str], profile: Profile) -> list[float]:
    shared = {term: weight for term, weight in weights.items() if term in profile.terms}
    # A long text shares some words with any topic.
    scale = min(1.0, _MOST_WORDS / max(whole, 1))
    total = sum(shared.values()) * scale
    return [
        math.log1p(total),
        2 * sum(shared.values()) / (whole + 1),
        max(shared.values(), default=0.0),
        math.log1p(scale * sum(weight for term, weight in shared.items() if term in profile.opening)),
        math.log1p(scale * sum(weight for term, weight in shared.items() if term in profile.latest)),
        float(any(name in shared for name in names)),
    ]


def _in_meaning(reading: Features, profile: Profile) -> list[float]:
    if reading.vector is None or profile.rows is None or profile.centre is None:
        return [0.0] * 5
    each = (profile.rows.astype(np.float32) @ reading.vector).tolist()
    found = float(profile.centre @ reading.vector), max(each), (each[0] + each[1]) / 2, each[-2], each[-1]
    return [4 * cosine for cosine in found]


def _compared(rows: list[list[float]], width: int) -> Matrix:
    """Adds each topic's lead in the first signal. The last two rows, new and none, get the best of all."""
    table = np.zeros((len(rows) + 2, width + 1), np.float32)
    if rows:
        table[:-2, :-1] = rows
        table[-2:] = table[:-2].max(axis=0)
        first = table[:-2, 0]
        table[first.argmax(), -1] = first.max() - (np.sort(first)[-2] if len(rows) > 1 else 0)
    return table
