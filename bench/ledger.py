"""Measure what a turn costs the sidecar in CPU time and memory, with a large ledger beside a small one.

    python bench/ledger.py [--topics 2000] [--turns 2000]

Both sidecars take the same turns, alternately, so that the machine's load falls on both. Linux only.
"""

import argparse
import json
import os
import random
import time
from contextlib import ExitStack
from pathlib import Path

from product import THIS_CHECKOUT, scratch_product

SMALL, FROM_TURN, TURNS_A_SESSION = 20, 100, 10


def sentence(chance, words):
    """Made-up words, of which a few are common and most are rare, as in real text."""
    return " ".join(f"word{int(5000 ** chance.random())}" for _ in range(words)).capitalize() + "."


def write_ledger(product, count):
    """Give the product's one project so many topics, each with a full card."""
    chance, now = random.Random(0), int(time.time() * 1000)
    rows = [
        {
            "id": f"t{number}",
            "title": sentence(chance, 7),
            "project": str(product.project_folder("shop")),
            "created": now - number,
            "source": {"firstSeen": sentence(chance, 25)},
            "decisions": [{"at": now, "text": sentence(chance, 16)} for _ in range(5)],
            "progress": sentence(chance, 25),
        }
        for number in range(count)
    ]
    product.folder.mkdir(parents=True)
    (product.folder / "topic-memory.json").write_text(json.dumps({"version": 1, "topics": rows}))


def usage(sidecar):
    """The process's CPU seconds so far, and its resident megabytes."""
    fields = Path(f"/proc/{sidecar.process.pid}/stat").read_text().rpartition(")")[2].split()
    seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--topics", type=int, default=2000)
    parser.add_argument("--turns", type=int, default=2000)
    parser.add_argument("--embedder", choices=("local", "hash"), default="local")
    parser.add_argument("--source", type=Path, default=THIS_CHECKOUT, help="the checkout to measure")
    options, chance = parser.parse_args(), random.Random(1)
    if options.turns <= FROM_TURN:
        parser.error(f"--turns must be over {FROM_TURN}")
    with ExitStack() as stack:
        runs = {}
        for count in (SMALL, options.topics):
            product = stack.enter_context(scratch_product(options.source, embedder=options.embedder))
            write_ledger(product, count)
            runs[count] = str(product.project_folder("shop")), stack.enter_context(product.sidecar())
        for turn in range(options.turns):
            if turn == FROM_TURN:
                before = {count: usage(sidecar) for count, (_, sidecar) in runs.items()}
            # Each session resumes the latest topic, so that the ledgers keep their sizes.
            prompt = sentence(chance, 15) if turn % TURNS_A_SESSION else "continue"
            reply = f"We decided on {sentence(chance, 12)} {sentence(chance, 150)}"
            for cwd, sidecar in runs.values():
                frame = {"session": f"s{turn // TURNS_A_SESSION}", "cwd": cwd, "prompt": prompt}
                sidecar.ask("preflight", **frame)
                sidecar.ask("settle", **frame, reply=reply)
        for count, (_, sidecar) in runs.items():
            (seconds, megabytes), (seconds_before, megabytes_before) = usage(sidecar), before[count]
            cost = (seconds - seconds_before) * 1000 / (options.turns - FROM_TURN)
            print(
                f"{count:,} topics: {cost:.1f} ms of CPU a turn; "
                f"{megabytes_before:.0f} MB at turn {FROM_TURN}, {megabytes:.0f} MB at turn {options.turns:,}"
            )


if __name__ == "__main__":
    main()
