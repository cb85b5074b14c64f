"""How much the extension adds to a warm `pi -p` run, against a scripted model that answers at once.

    python bench/overhead.py

Needs `pi` on the PATH. Runs with and without the extension take turns.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from recall import DEV

from pi_memory import Memory

from support.harness import MockLLM, Sandbox

RUNS = 60


def main():
    data = json.loads(DEV.read_text("utf-8"))
    with tempfile.TemporaryDirectory() as home, MockLLM() as llm:
        os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        os.environ.setdefault("HF_HOME", str(Path(os.environ["XDG_CACHE_HOME"], "huggingface")))
        for name in [name for name in os.environ if name.startswith("PI_")]:
            del os.environ[name]
        os.environ |= {"HOME": home, "PI_OFFLINE": "1", "PI_MEMORY_SKIP_SCHEDULER_SYNC": "1"}
        box = Sandbox(llm, Path(home))
        Memory(box.folder, box.project).remember_many(memory["text"] for memory in data["memories"])
        box.sidecar().close()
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
