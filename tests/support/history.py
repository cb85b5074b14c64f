"""A long history as the first release leaves it, and a wall clock that can be set for child processes."""

import json
import os
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

_WORDS = ("retry", "login", "cache", "deploy", "schema", "queue", "parser", "index", "upload", "billing")


def append_turns(path, size, first_turn=0):
    """Add the topic tracker's lines to a history file until it has `size` bytes. Returns how many."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng, start, turn = random.Random(first_turn), datetime(2020, 1, 1, tzinfo=UTC), first_turn
    progress = ""
    with path.open("ab") as file:
        while True:
            before, progress = progress, f"Turn {turn}: {' '.join(rng.choices(_WORDS, k=30))}"
            change = {"id": f"topic-{turn // 20}", "op": "edit", "kind": "topic"}
            change |= {"step": rng.randbytes(6).hex()}
            change |= {"at": (start + timedelta(minutes=turn)).isoformat(timespec="microseconds")}
            change |= {"who": "tracker", "session": f"s{turn // 40}", "device": path.stem, "why": "a turn"}
            change |= {"before": {"progress": before}, "after": {"progress": progress}}
            line = (
                json.dumps(change | {"undoes": "", "tombstone": ""}, separators=(",", ":")).encode() + b"\n"
            )
            if file.tell() + len(line) > size:
                return turn - first_turn
            file.write(line)
            turn += 1


class Clock:
    """The wall clock of the Python processes that are started with `env`."""

    def __init__(self, path):
        self._path = path
        self.set(0)

    def env(self, python_path=None):
        """`python_path` is where those processes find pi_memory, if not where this one does."""
        folders = [str(Path(__file__).parent / "clock"), python_path or os.environ.get("PYTHONPATH")]
        return {"TEST_CLOCK_FILE": str(self._path), "PYTHONPATH": os.pathsep.join(filter(None, folders))}

    def set(self, seconds):
        """Put it this far ahead of the real time, also in the processes that already run."""
        (new := self._path.with_suffix(".new")).write_text(str(seconds))
        new.replace(self._path)
