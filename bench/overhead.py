"""How much the extension adds to a warm `pi -p` run, against a scripted model that answers at once.

    python bench/overhead.py

Needs `pi` on the PATH. Runs with and without the extension take turns.
"""

import json
import os
import sys
import time
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from product import THIS_CHECKOUT, scratch_product

from support.harness import MockLLM, Sandbox

DEV = Path(__file__).parent / "data" / "recall-dev.json"
RUNS = 60


def main():
    data = json.loads(DEV.read_text("utf-8"))
    with scratch_product(THIS_CHECKOUT) as product, MockLLM() as llm:
        os.environ.clear()
        os.environ |= product.env  # the sandbox gives Pi this process's variables
        box = Sandbox(llm, product.home)
        product.remember_many(box.project, [memory["text"] for memory in data["memories"]])
        box.ask("hello")  # the extension starts the sidecar
        product.cli("reindex")  # returns once that sidecar is warm
        times = {"with": [], "without": []}
        extensions = {"with": box.settings["extensions"], "without": []}
        for query in data["queries"][:RUNS]:
            for name in times:
                box.configure(extensions=extensions[name])
                start = time.perf_counter()
                box.ask(query["text"])
                times[name].append((time.perf_counter() - start) * 1000)
                time.sleep(0.2)
        box.close()
    with_, without = (median(found) for found in times.values())
    print(f"median of {RUNS}: {without:.0f} ms without, {with_:.0f} ms with, {with_ / without - 1:+.1%}")


if __name__ == "__main__":
    main()
