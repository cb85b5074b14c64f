"""What a long history costs: syncing one change, and the requests that once read all of history.

    python bench/sync.py [--megabytes 1 100] [--source CHECKOUT]

Each size gets two memory folders and a bare remote on this disk. The history starts as the first release
leaves it, in one file. The sizes take turns, so a busy machine slows all alike. Exits 1 if syncing a change
takes over twice the CPU time with the longest history that it takes with the shortest.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from product import THIS_CHECKOUT, Product

from support.history import append_turns

ROUNDS = 9
ENTRIES = 100


class Pair:
    """Two machines with one history, and the times of what was run on them, as (elapsed, CPU) seconds."""

    def __init__(self, source, folder, megabytes):
        self.times = defaultdict(list)
        self.laptop, self.desktop = (
            Product(source, folder / name, embedder="hash", auto_sync=0) for name in "ab"
        )
        for machine in (self.laptop, self.desktop):
            machine.home.mkdir(parents=True)
        subprocess.run(["git", "init", "--quiet", "--bare", remote := folder / "remote.git"], check=True)
        texts = [f"Service {n} is deployed from branch release-{n}" for n in range(ENTRIES)]
        self.ids = self.laptop.remember_many(self.laptop.home, texts)
        [history] = self.laptop.folder.glob("history/*")
        append_turns(history, megabytes * 10**6)
        self.run("once: the first command", self.laptop, "remember", "A first fact")
        self.run("once: the first sync sends it all", self.laptop, "sync", "init", str(remote))
        self.run("once: the second machine joins", self.desktop, "sync", "init", str(remote))

    def run(self, name, machine, *arguments):
        start, start_cpu = time.monotonic(), _cpu_of_children()
        result = machine.cli(*arguments)
        self.times[name].append((time.monotonic() - start, _cpu_of_children() - start_cpu))
        return result

    def commands(self, number):
        self.run("`remember`", self.laptop, "remember", f"Fact {number} is new")
        assert self.run("`sync`, sending one change", self.laptop, "sync")["sent"] == 1
        assert self.run("`sync`, receiving it", self.desktop, "sync")["received"] == 1
        self.run("`forget`", self.laptop, "forget", self.ids[number])
        self.run("`undo`", self.laptop, "undo")
        self.run("`status`", self.laptop, "status")
        self.laptop.cli("sync")
        self.desktop.cli("sync")

    def start_session(self, sidecar):
        """Begin a session, then forget an entry that its cap holds."""
        self._sidecar, self._origin = sidecar, {"session": "s", "cwd": str(self.laptop.home)}
        self._cap = sidecar.ask("cap", **self._origin)["cap"]
        self.laptop.cli("forget", next(iter(self._cap["seen"])))

    def prompt(self, number):
        start, prompt = time.monotonic(), f"How is service {number} deployed?"
        self._sidecar.ask("preflight", **self._origin, prompt=prompt, cap=self._cap, marks=[])
        self.times["a prompt, after a forget in the cap"].append((time.monotonic() - start, None))
        self._sidecar.ask("settle", **self._origin, prompt=prompt, reply=f"From release-{number}.")


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _cell(times):
    elapsed, cpu = zip(*times, strict=True)
    return f"{median(elapsed) * 1000:,.0f}" + ("" if None in cpu else f" ({median(cpu) * 1000:,.0f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[1, 100])
    parser.add_argument("--source", default=THIS_CHECKOUT)
    options = parser.parse_args()
    sizes = sorted(options.megabytes)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ExitStack() as stack:
        pairs = [Pair(options.source, Path(scratch, str(size)), size) for size in sizes]
        for number in range(ROUNDS):
            for pair in pairs:
                pair.commands(number)
        for pair in pairs:
            pair.start_session(stack.enter_context(pair.laptop.sidecar()))
        for number in range(ROUNDS * 5):
            for pair in pairs:
                pair.prompt(number)
    print("| Median milliseconds (CPU) |", " | ".join(f"{size} MB" for size in sizes), "|")
    print("|---" * (len(sizes) + 1) + "|")
    for name in sorted(pairs[0].times, key=lambda name: name.startswith("once")):
        print(f"| {name} |", " | ".join(_cell(pair.times[name]) for pair in pairs), "|")
    syncs = [name for name in pairs[0].times if name.startswith("`sync`")]
    short, long = (
        [median(cpu for _, cpu in pair.times[name]) for name in syncs] for pair in (pairs[0], pairs[-1])
    )
    ratio = max(slow / fast for slow, fast in zip(long, short, strict=True))
    print(f"\nSyncing one change costs {ratio:.2f} times as much with {sizes[-1]} MB as with {sizes[0]} MB.")
    sys.exit(ratio > 2)


if __name__ == "__main__":
    main()
