"""The tracker: a small fitted model that weighs a turn's options. bench/fit_topics.py makes its weights."""

import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from pi_memory._embedding.base import Matrix, Vector
from pi_memory._topics import cues, signals
from pi_memory._topics.profiles import Catalogue, Features
from pi_memory._topics.sessions import Place
from pi_memory._topics.signals import MOVES, Option

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
_WORD_STRENGTH, _USUAL_WORDS = 0.4, 24
_LEANINGS = {"new": 0.7, "none": -0.5}
"""Mixing two pieces of work costs more than one topic too many, and so does taking work for chatter."""
_WAY_BACK = math.log(10)
"""Who says "back to …" means a topic that exists, even in words that it does not have."""
_FITTED_AMONG = 8
"""About so many topics a project had in the fitting."""


class TrackerWeights(NamedTuple):
    model: str
    """The embedding model whose vectors these weights understand."""
    mean: Vector
    commonness: dict[str, float]
    """From 0 to 1, for the terms that turn up in any project."""
    words: list[str]
    """The everyday words whose presence in a prompt is a signal."""
    tables: dict[str, Matrix]
    """By `MoveEvidence.table`: a row for each move, over the signals of the turn and then of the option."""


class MoveEvidence(NamedTuple):
    table: str
    options: list[Option]
    turn: Vector
    rows: Matrix


class Guess(NamedTuple):
    option: Option
    chance: float


class _Stored(msgspec.Struct):
    model: str
    mean: list[float]
    commonness: dict[str, float]
    words: list[str]
    tables: dict[str, list[list[float]]]


@cache
def fitted() -> TrackerWeights:
    stored = msgspec.json.decode(WEIGHTS_FILE.read_bytes(), type=_Stored)
    tables = {name: np.array(table, np.float32) for name, table in stored.tables.items()}
    return TrackerWeights(
        stored.model, np.array(stored.mean, np.float32), stored.commonness, stored.words, tables
    )


def evidence(
    weights: TrackerWeights,
    catalogue: Catalogue,
    place: Place,
    prompt: Features,
    reply: Features | None = None,
) -> MoveEvidence:
    readings = [prompt, reply] if reply else [prompt]
    options = signals.options(catalogue, place, prompt, reply)
    semantic = all(reading.vector is not None for reading in readings) and not any(
        # A topic that still waits for its vectors would lose to any that has them.
        profile
        and profile.centre is None
        and (move == "stay" or len(prompt.terms & profile.terms.keys()) > 1)
        for move, profile in options
    )
    wording = cues.wording(prompt.text)
    # A long prompt has every small word, and each then says less.
    strength = _WORD_STRENGTH * min(1.0, _USUAL_WORDS / max(len(wording), 1))
    said = [strength * (word in wording) for word in weights.words]
    turn = np.array(signals.of_turn(catalogue, place, readings, weights.commonness) + said, np.float32)
    if semantic and prompt.vector is not None:
        turn = np.concatenate([turn, prompt.vector])
    rows = signals.of_options(catalogue, place, options, readings, weights.commonness, semantic)
    table = f"{'reply' if reply else 'prompt'} by {'meaning' if semantic else 'words'}"
    return MoveEvidence(table, options, turn, rows)


def weigh(
    weights: TrackerWeights,
    catalogue: Catalogue,
    place: Place,
    prompt: Features,
    reply: Features | None = None,
) -> list[Guess]:
    """Every option with its chance, the likeliest first."""
    found = evidence(weights, catalogue, place, prompt, reply)
    table = weights.tables[found.table][[MOVES.index(option.move) for option in found.options]]
    scores = table[:, : len(found.turn)] @ found.turn + (table[:, len(found.turn) :] * found.rows).sum(axis=1)
    for i, (move, profile) in enumerate(found.options):
        if move == "resume" and profile:
            # Among many old topics, some resemble any prompt by chance.
            scores[i] -= math.log(max(catalogue.newer_than(profile.topic) / _FITTED_AMONG, 1))
    scores += [_LEANINGS.get(option.move, 0.0) for option in found.options]
    if cues.way_back(prompt.text):
        scores += [_WAY_BACK * bool(option.profile) for option in found.options]
    chances = np.exp(scores - scores.max())
    guesses = map(Guess, found.options, (chances / chances.sum()).tolist())
    return sorted(guesses, key=lambda guess: -guess.chance)
