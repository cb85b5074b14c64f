"""Time the viewer's pages in Chromium, with few entries and with many.

    python bench/viewer.py [--sizes 100 100000] [--rounds 15]

Each size has a viewer of its own, and they take turns, so a busy machine slows them alike. A time is the
median from asking for a page until the browser has loaded it; the server's part is given beside it. The
first visit is timed apart. A page should take at most twice as long at the last size as at the first.
"""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from statistics import median

from chromium import open_browser
from pi_memory._embedding import download, fetch_model
from pi_memory._embedding.model import Model
from product import THIS_CHECKOUT, BenchmarkError, scratch_product
from stores import SyntheticEmbedder, build

PAGES = {
    "Entries": "entries",
    "Entries, one opened": f"entries?open={7:012x}",
    "Entries, not in the cap": "entries?view=left-out",
    "Search, a common word": "entries?q=the",
    "Search, a rare word": "entries?q=%2399&place=project",
    "Search, no entry has it": "entries?q=walrus+{round}",
    "Inbox": "inbox",
    "Work": "work",
    "Try a prompt": "try?prompt=why+does+the+deploy+fail+{round}",
    "Health": "health",
}
"""The prompt and the fruitless search differ in each round, so that no cache answers them."""
_TIMES = """() => {
  const [page] = performance.getEntriesByType("navigation");
  return [page.loadEventStart, page.responseStart - page.requestStart];
}"""


@contextmanager
def viewer_of(entries, embedder):
    """Build a store of so many entries, and yield the address of its viewer."""
    with scratch_product(THIS_CHECKOUT) as product:
        cwd = product.project_folder("p")
        build(product, cwd, entries, embedder)
        command = [sys.executable, "-m", "pi_memory", "ui", "--no-open", "--until-input-ends"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=cwd, env=product.env, text=True, **pipes) as process:
            if not (address := process.stdout.readline().strip()):
                raise BenchmarkError("The viewer did not start.")
            yield address


def visit(page, address):
    """The milliseconds until a page has loaded, and the server's part of them."""
    if not page.goto(address).ok:
        raise BenchmarkError(f"A page failed: {page.inner_text('main')}")
    times = page.evaluate(_TIMES)
    time.sleep(0.05)  # the background work of one visit must not be timed as the next's
    return times


def measure(sizes, rounds):
    """Yield each page's name and, for each size, the times of its first visit and of the later ones."""
    fetch_model(progress=True)
    with ExitStack() as stack:
        embedder = SyntheticEmbedder(Model(download.model_folder(), download.graph_path()))
        viewers = [stack.enter_context(viewer_of(size, embedder)) for size in sizes]
        page = stack.enter_context(open_browser()).new_page()
        page.set_default_timeout(300_000)
        for name, path in PAGES.items():
            times = [[visit(page, at + path.format(round=n)) for at in viewers] for n in range(rounds + 1)]
            yield name, list(zip(*times, strict=True))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 100_000])
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    print(f"{'ms: page, server, first visit':<30}", *(f"{size:>20,}" for size in arguments.sizes), " ratio")
    for name, by_size in measure(arguments.sizes, arguments.rounds):
        rows = [(*map(median, zip(*later, strict=True)), first[0]) for first, *later in by_size]
        cells = (f"{page:8.0f}{server:6.0f}{first:6.0f}" for page, server, first in rows)
        print(f"{name:<30}", *cells, f"{rows[-1][0] / rows[0][0]:6.2f}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
