"""Score the configured helper model on telling a duplicate from a correction from a sibling fact.

Each pair goes into a project of its own in a scratch folder, and a real consolidation runs on them.
The helper is the one that the PI_MEMORY_* settings name. It gets at most one call for each pair.
"""

import argparse
import dataclasses
import json
import os
import sys
import tempfile
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

from pi_memory._embedding import open_embedder
from pi_memory._entries.model import Actor, Entry, new_id
from pi_memory._entries.review import Review
from pi_memory._entries.store import Store
from pi_memory._errors import PiMemoryError, describe
from pi_memory._learning import Learner
from pi_memory._learning.intake import ALIKE
from pi_memory._llm import open_helper, spent_today
from pi_memory._recall.index import Index
from pi_memory._workspace.folder import Folder
from pi_memory._workspace.project import Projects
from pi_memory._workspace.settings import Settings, load

OUTCOMES = ("merged", "old replaced", "new dropped", "both kept")
RIGHT = {
    "duplicate": ("merged", "old replaced", "new dropped"),
    "supersedes": ("old replaced",),
    "distinct": ("both kept",),
}


def save(store: Store, pairs: list[dict[str, str]]) -> list[tuple[Entry, Entry]]:
    def entry(number: int, text: str, days: int) -> Entry:
        at = (datetime.now() - timedelta(days=days)).isoformat(timespec="milliseconds")
        return Entry(id=new_id(), section="Findings", text=text, timestamp=at, project_id=f"pair-{number}")

    with store.step(Actor("drain"), "benchmark") as step:
        return [
            (step.add(entry(number, pair["old"], 30)), step.add(entry(number, pair["new"], 1)))
            for number, pair in enumerate(pairs)
        ]


def outcome(store: Store, old: Entry, new: Entry) -> str:
    changes = {c.id: c for c in store.history.changes(f'"{old.project_id}"') if c.who == "consolidate"}
    if not changes:
        return "both kept"
    if not any(change.why.startswith("replaced") for change in changes.values()):
        return "merged"
    return "new dropped" if new.id in changes else "old replaced"


def score(pairs: list[dict[str, str]], settings: Settings) -> dict[str, dict[str, int]]:
    folder = Folder(settings.agent_dir)
    store = Store(folder)
    saved, rows = save(store, pairs), {relation: Counter[str]() for relation in RIGHT}
    with (
        closing(open_embedder(settings)) as embedder,
        closing(Index(folder, store, embedder, settings)) as index,
    ):
        index.complete()
        grouped = [any(s >= ALIKE for _, s in index.neighbours(new, [new.project_id], 1)) for _, new in saved]
        learner = Learner(store, Projects(folder), Review(store), lambda: index)
        done = learner.consolidate(settings, force=True, progress=lambda line: print(line, file=sys.stderr))
    if done.failures:
        raise PiMemoryError(done.failures[0])
    for note in done.notes:
        print(note, file=sys.stderr)
    for pair, entries, alike in zip(pairs, saved, grouped, strict=True):
        result, relation = outcome(store, *entries), pair["relation"]
        rows[relation].update({"pairs": 1, "grouped": alike, result: 1, "right": result in RIGHT[relation]})
    columns = ("pairs", "grouped", *OUTCOMES, "right")
    return {relation: {name: int(row[name]) for name in columns} for relation, row in rows.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path(__file__).parent / "data/updates-dev.json")
    parser.add_argument("--json", action="store_true", help="print one JSON value")
    arguments = parser.parse_args()
    pairs = json.loads(arguments.data.read_bytes())["pairs"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        own = load(os.environ, None, scratch)
        settings = dataclasses.replace(
            own, review=False, helper_daily_calls=len(pairs), helper_daily_tokens=sys.maxsize
        )
        helper = open_helper(Folder(scratch), settings, "")
        rows, spent = score(pairs, settings), spent_today(Folder(scratch))
    if arguments.json:
        print(json.dumps({"helper": helper and helper.model, "calls": spent.calls, "relations": rows}))
        return
    print(f"Helper: {helper.model if helper else 'none'}; {spent.calls} calls, {spent.tokens:,} tokens")
    print(" " * 10 + "".join(f"{name:>14}" for name in rows["distinct"]))
    for relation, row in rows.items():
        print(f"{relation:<10}" + "".join(f"{count:>14}" for count in row.values()))


if __name__ == "__main__":
    try:
        main()
    except (PiMemoryError, OSError) as error:
        sys.exit(describe(error))
