"""Measure the CPU time of `consolidate --force` as the store grows, with a scripted helper.

    python bench/consolidation.py [--sizes 1000 10000] [--embedder hash] [--source PATH]

The daily limits are lifted, so that every entry is examined. Embedding the store comes first and is not
counted. It needs Linux or macOS.
"""

import argparse
import json
import re
import resource
import sys
from pathlib import Path

from file_helper import ChatServer
from product import THIS_CHECKOUT, BenchmarkError, scratch_product
from stores import corpus


def replace_one(messages):
    """The scripted helper's answer: the second entry that it is shown replaces the first."""
    old, by = re.findall(r'<entry id="(\w+)"', messages[-1]["content"])[:2]
    return json.dumps([{"op": "replace", "old": old, "by": by}])


def store_as_learned(product, texts):
    """Save the texts without the user's mark, since two entries that have it are never grouped."""
    product.remember_many(product.home, texts)
    for path in product.folder.glob("*.md"):
        path.write_text(path.read_text("utf-8").replace("[user] ", "").replace(" user ts:", " ts:"), "utf-8")


def cpu_seconds(product, *arguments):
    """Run a command, and return the user and system time of its processes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    product.cli(*arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--source", type=Path, default=THIS_CHECKOUT, help="the checkout to measure")
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 10_000])
    parser.add_argument("--embedder", choices=("local", "hash"), default="local")
    options = parser.parse_args()
    print(f"{'entries':>10}{'groups':>10}{'CPU s':>10}{'ms an entry':>14}")
    for size in options.sizes:
        with (
            ChatServer(replace_one) as helper,
            scratch_product(options.source, embedder=options.embedder) as product,
        ):
            product.env |= helper.settings
            store_as_learned(product, corpus(size))
            product.cli("reindex")
            seconds = cpu_seconds(product, "consolidate", "--force")
            groups = sum(messages[-1]["content"].count("<group>") for messages, _ in helper.exchanges)
            print(f"{size:10,}{groups:10,}{seconds:10.1f}{seconds / size * 1000:14.2f}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
