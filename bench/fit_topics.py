"""Fit the topic tracker's weights to labelled sessions, and write them into the package.

    python bench/fit_topics.py bench/data/topics-train*.json

Each turn is shown the ledger as its labels would have left it, and a softmax over its options is fitted.
"""

import argparse
import itertools
import json
import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from pi_memory._embedding.local import LocalEmbedder
from pi_memory._recall.gist import gist
from pi_memory._topics import capture, cues, profiles, tracker
from pi_memory._topics.gathered import Exchange
from pi_memory._topics.matching import terms_of
from pi_memory._topics.model import Source, Topic
from pi_memory._topics.sessions import Place
from pi_memory._topics.signals import MOVES

PHRASES = Path(__file__).parent / "data" / "topics-phrases.json"
SHARES = {"switches": 0.1, "returns": 0.1, "follow-ups": 0.12, "tasks": 0.15, "chatter": 0.025}
"""How often each kind of phrase is put in where it would fit."""
VERSIONS = 4
RIDGE = {"turn": 1.0, "vector": 0.6, "shared": 3.0, "own": 20.0}
"""How hard each kind of weight is pulled towards 0. An option's weights are shared by the three moves that
name a topic, plus each move's own."""


def load(paths):
    """Sessions whose turns are (prompt, reply, topic), cut as the product cuts them."""
    return [
        (
            f"{path}:{session['project']}",
            [
                (gist(turn["user"]), capture.captured(turn["user"], turn["assistant"]).gist, turn["topic"])
                for turn in session["turns"]
            ],
        )
        for path in paths
        for session in json.loads(Path(path).read_text("utf-8"))["sessions"]
    ]


def enriched(sessions, seed):
    """With what the written sessions are short of: bare follow-ups, curt tasks, and outright switches."""
    phrases, rng = json.loads(PHRASES.read_text("utf-8")), random.Random(seed)

    def stock_of(kind, language):
        given = phrases[kind]
        found = given[language] if language in given else [p for p in given if language_of(p[0]) == language]
        return itertools.cycle(rng.sample(found, len(found)))

    stock = {(kind, language): stock_of(kind, language) for kind in SHARES for language in ("en", "zh")}

    def maybe(kind, beside):
        return [next(stock[kind, language_of(beside)])] if rng.random() < SHARES[kind] else []

    seen, found = set(), []
    for project, turns in sessions:
        new, last = [], None
        for prompt, reply, label in turns:
            if label and last and label != last:
                new += [(*task, task[0]) for task in maybe("tasks", prompt)]
                prompt = "".join(
                    [*maybe("returns" if (project, label) in seen else "switches", prompt), prompt]
                )
            new.append((prompt, reply, label))
            if label:
                new += [(*pair, label) for pair in maybe("follow-ups", prompt)]
                new += [(*pair, None) for pair in maybe("chatter", prompt)]
                seen.add((project, last := label))
        found.append((project, new))
    return found


def language_of(text):
    return "zh" if cues.PROMPT["chinese"].search(text) else "en"


def texts_of(sessions):
    return sorted({text for _, turns in sessions for a, b, _ in turns for text in (a, profiles.joined(a, b))})


def commonness(sessions):
    """A term that many projects use says little about a topic."""
    projects = defaultdict(set)
    for project, turns in sessions:
        projects[project].update(*(terms_of(text) for turn in turns for text in turn[:2]))
    counts = Counter(term for terms in projects.values() for term in terms)
    return {term: round(1 - (2 / count) ** 0.7, 2) for term, count in sorted(counts.items()) if count > 2}


def words(sessions):
    projects = defaultdict(set)
    for project, turns in sessions:
        projects[project].update(*(cues.wording(turn[0]) for turn in turns))
    counts = Counter(word for found in projects.values() for word in found)
    return sorted(word for word, count in counts.items() if count >= 5)


def examples(sessions, vectors, weights):
    """For each table, the evidence of every turn and the index of its right option."""
    found, mean = defaultdict(list), weights.mean
    catalogues, gathered = defaultdict(lambda: profiles.Catalogue(len(mean))), defaultdict(list)
    for project, turns in sessions:
        catalogue, place = catalogues[project], Place()
        for prompt, reply, label in turns:
            known = catalogue.profiles.get(label)
            right = label if known else "new" if label else "none"
            pair = vectors[prompt], vectors[profiles.joined(prompt, reply)]
            for given in (pair, (None, None)):
                readings = [profiles.read(prompt, given[0], mean), profiles.read(reply, given[1], mean)]
                for count in (1, 2):
                    seen = tracker.evidence(weights, catalogue, place, *readings[:count])
                    names = [profile.topic.id if profile else move for move, profile in seen.options]
                    if right in names:
                        found[seen.table].append((seen, names.index(right)))
            place = place.at(label)
            if label:
                topic = Topic(id=label, title=capture.title(prompt), source=Source(first_seen=prompt))
                topic = replace(known.topic if known else topic, last_updated=len(found["prompt by words"]))
                exchange = Exchange(prompt, reply, profiles.packed(pair))
                gathered[project, label].append(exchange)
                catalogue.put(profiles.profile(topic, gathered[project, label], mean))
    return found


def table_for(cases, dim):
    """Minimise the penalised log loss. `dim` is how many of a turn's signals are its vector."""
    turns = np.array([seen.turn for seen, _ in cases], float)
    rows = np.concatenate([seen.rows for seen, _ in cases]).astype(float)
    moves = np.array([MOVES.index(option.move) for seen, _ in cases for option in seen.options])
    sizes = [len(seen.options) for seen, _ in cases]
    case, starts = np.repeat(range(len(cases)), sizes), np.cumsum([0, *sizes[:-1]])
    right = starts + [index for _, index in cases]
    width, of_move = turns.shape[1], np.eye(len(MOVES))[moves]
    mixing = np.hstack([np.eye(len(MOVES)), [[1], [1], [1], [0], [0]]])
    ridge = np.full((len(MOVES) + 1, width + rows.shape[1]), RIDGE["turn"])
    ridge[:, 0] = 0.01
    ridge[:, width - dim : width] = RIDGE["vector"]
    ridge[:, width:], ridge[-1, width:] = RIDGE["own"], RIDGE["shared"]

    def loss(flat):
        parts = flat.reshape(ridge.shape)
        table = mixing @ parts
        scores = (turns @ table[:, :width].T)[case, moves] + (table[moves, width:] * rows).sum(axis=1)
        chances = np.exp(scores - np.maximum.reduceat(scores, starts)[case])
        chances /= np.add.reduceat(chances, starts)[case]
        value = -np.log(chances[right] + 1e-300).sum() + (ridge * parts**2).sum() / 2
        chances[right] -= 1
        blame = of_move * chances[:, None]
        slope = np.hstack([np.add.reduceat(blame, starts).T @ turns, blame.T @ rows])
        return value, (mixing.T @ slope + ridge * parts).ravel()

    return (mixing @ minimised(loss, np.zeros(ridge.size)).reshape(ridge.shape)).astype(np.float32)


def minimised(loss, point, rounds=400, memory=12):
    """L-BFGS, halving each step until it gains."""
    (value, slope), steps = loss(point), []
    for _ in range(rounds):
        direction, shares = -slope, []
        for moved, turned in reversed(steps):
            shares.append(moved @ direction / (moved @ turned))
            direction = direction - shares[-1] * turned
        direction *= steps[-1][0] @ steps[-1][1] / (steps[-1][1] @ steps[-1][1]) if steps else 1e-3
        for (moved, turned), share in zip(steps, reversed(shares), strict=True):
            direction += moved * (share - turned @ direction / (moved @ turned))
        while (after := loss(point + direction))[0] > value + slope @ direction / 10:
            direction /= 2
        if np.abs(slope).max() < 0.05:
            break
        steps = [*steps[-memory:], (direction, after[1] - slope)]
        point, (value, slope) = point + direction, after
    return point


def fit(versions, vectors):
    """The mean of a fit to each version of the sessions, so that no one draw of phrases decides."""
    first = versions[0]
    mean = np.mean([vectors[text] for text in texts_of(first)], axis=0)
    weights = tracker.TrackerWeights(LocalEmbedder.identity.model, mean, commonness(first), words(first), {})
    tables = defaultdict(list)
    for sessions in versions:
        for name, cases in sorted(examples(sessions, vectors, weights).items()):
            tables[name].append(table_for(cases, len(mean) if name.endswith("meaning") else 0))
    return weights._replace(tables={name: np.mean(found, axis=0) for name, found in tables.items()})


def save(weights, path):
    def rounded(numbers, digits):
        return np.round(numbers.astype(float), digits).tolist()

    tables = {name: rounded(table, 3) for name, table in weights.tables.items()}
    stored = weights._asdict() | {"mean": rounded(weights.mean, 5), "tables": tables}
    path.write_text(json.dumps(stored, ensure_ascii=False, separators=(",", ":")) + "\n", "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    sessions, embedder = load(parser.parse_args().sets), LocalEmbedder()
    versions = [sessions, *(enriched(sessions, seed) for seed in range(VERSIONS - 1))][::-1]
    texts = texts_of(itertools.chain(*versions))
    try:
        vectors = dict(zip(texts, embedder.embed(texts), strict=True))
    finally:
        embedder.close()
    save(fit(versions, vectors), tracker.WEIGHTS_FILE)
    print(f"Fitted to {sum(len(turns) for _, turns in sessions)} turns: {tracker.WEIGHTS_FILE}")


if __name__ == "__main__":
    main()
