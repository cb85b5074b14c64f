"""What searching past sessions costs as they grow.

    python bench/log.py [--messages 2000 200000] [--source CHECKOUT]

Each size gets a memory folder that has learned from sessions of 100 messages, in ten projects. The words
follow Zipf's law, and a fifth of the messages are Chinese. The sizes take turns, so a busy machine slows all
alike. Exits 1 if a search takes over twice the CPU time with the most messages that it takes with the fewest.
"""

import argparse
import itertools
import json
import random
import resource
import string
import sys
import tempfile
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from product import THIS_CHECKOUT, Product

ROUNDS, PROJECTS, SESSION_MESSAGES = 7, 10, 100
_random = random.Random(1)
WORDS = ["".join(_random.choices(string.ascii_lowercase, k=_random.randint(4, 9))) for _ in range(30_000)]
CHINESE = ["".join(chr(0x4E00 + _random.randrange(3000)) for _ in "ab") for _ in WORDS]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
NEEDLE = "Ship the backoff in PR #412"
SEARCHES = {
    "one old message": ["PR #412"],
    "the commonest word": [WORDS[0]],
    "three words": [WORDS[0], WORDS[1], WORDS[100]],
    "Chinese": [CHINESE[2]],
    "no match": [WORDS[0], "xylophones"],
    "every project": [WORDS[5], "--all"],
    "no query": [],
}


def write_sessions(product, messages):
    """Write the session files, and list them as learned from."""
    chance, start, listed = random.Random(2), datetime(2025, 1, 1, tzinfo=UTC), []
    for number in range(messages // SESSION_MESSAGES):
        project = product.home / f"project-{number % PROJECTS}"
        path = product.home / "sessions" / project.name / f"{number}.jsonl"
        for folder in (project, path.parent):
            folder.mkdir(parents=True, exist_ok=True)
        records = [{"type": "session", "version": 3, "id": f"session-{number}", "cwd": str(project)}]
        for turn in range(SESSION_MESSAGES):
            role, length = ("assistant", 60) if turn % 2 else ("user", 15)
            words, space = (CHINESE, "") if chance.random() < 0.2 else (WORDS, " ")
            text = space.join(chance.choices(words, cum_weights=WEIGHTS, k=length))
            records.append(
                {
                    "type": "message",
                    "id": f"m{turn}",
                    "parentId": f"m{turn - 1}" if turn else None,
                    "timestamp": (start + timedelta(hours=2 * number, minutes=turn)).isoformat(),
                    "message": {"role": role, "content": NEEDLE if number == turn == 0 else text},
                }
            )
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        listed.append(str(path))
    product.folder.mkdir(parents=True, exist_ok=True)
    (product.folder / ".memory_shutdown_processed.json").write_text(json.dumps({"processed": listed}))


def search(product, arguments):
    """What `log` finds, and its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    found = product.cli("log", *arguments, cwd=product.home / "project-0")
    return found, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, nargs="+", default=[2000, 200_000])
    parser.add_argument("--source", type=Path, default=THIS_CHECKOUT)
    options = parser.parse_args()
    sizes, times = sorted(options.messages), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        products = {size: Product(options.source, Path(folder, str(size)), embedder="hash") for size in sizes}
        for size, product in products.items():
            write_sessions(product, size)
            found, seconds = search(product, SEARCHES["one old message"])
            assert [work["text"] for work in found] == [NEEDLE]
            megabytes = (product.folder / "local" / "transcripts.sqlite").stat().st_size / 1e6
            print(f"{size:,} messages: indexed in {seconds:.1f} CPU seconds, {megabytes:.0f} MB")
        for _, (name, arguments), size in itertools.product(range(ROUNDS), SEARCHES.items(), sizes):
            found, seconds = search(products[size], arguments)
            assert bool(found) == (name != "no match"), name
            times[name, size].append(seconds)
    print("| Search, CPU ms |", " | ".join(f"{size:,} messages" for size in sizes), "| Ratio |")
    ratios = {name: median(times[name, sizes[-1]]) / median(times[name, sizes[0]]) for name in SEARCHES}
    for name, ratio in ratios.items():
        cells = (f"{median(times[name, size]) * 1000:.0f}" for size in sizes)
        print(f"| {name} |", " | ".join(cells), f"| {ratio:.2f} |")
    sys.exit(max(ratios.values()) > 2)


if __name__ == "__main__":
    main()
