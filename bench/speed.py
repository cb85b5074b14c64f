"""Time a whole preflight beside the floor and mem0, and what else a user waits for.

    python bench/speed.py [--sizes 100 10000 100000 1000000] [--stores FOLDER]
                          [--plot docs/contributing/latency.png]
    python bench/speed.py --against ../an-older-checkout

The floor is one embedding on two threads, as in the sidecar, and one bare NumPy scan, in this process.
Each prompt is new, and goes to each contender in turn. Commands and cold starts go to each size in turn.
stores.py says how the entries are made. Building a million takes ten minutes and 6 GB.

With --against it only compares two checkouts' warm preflights, and needs nothing of requirements.txt.
"""

import argparse
import json
import random
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

import numpy as np

import stores
from pi_memory._embedding import download, fetch_model
from pi_memory._embedding.model import Model
from product import THIS_CHECKOUT, BenchmarkError, Product, connect, scratch_product
from stores import corpus

HERE = Path(__file__).resolve().parent
PROMPTS = [query["text"] for query in stores.DEV["queries"] if len(query["text"]) < 200][:120]
SIZES, COMPARED_SIZE, MEM0_LIMIT = (100, 10_000, 100_000), 10_000, 10_000
COLD_PROMPT = "which model do we use for the forecast in production, LightGBM?"
ROUNDS = 7


def ms(action, *args, **kwargs):
    start = time.perf_counter()
    action(*args, **kwargs)
    return (time.perf_counter() - start) * 1000


def with_children(connection):
    import psutil  # of requirements.txt, which --against does without

    process = psutil.Process(connection.process.pid)
    return [process, *process.children()]


def megabytes(connection):
    return sum(each.memory_info().rss for each in with_children(connection)) / 2**20


def cpu_ms(connection):
    return sum(sum(each.cpu_times()[:2]) for each in with_children(connection)) * 1000


class TimedSession:
    """A session that has started on a sidecar, and sends its turns as Pi's extension does."""

    def __init__(self, sidecar, cwd):
        self._sidecar, self._frame = sidecar, {"session": "bench", "cwd": str(cwd)}
        sidecar.ask("start", **self._frame)
        self._cap = {"seen": sidecar.ask("cap", **self._frame)["cap"]["seen"]}

    def preflight_ms(self, prompt):
        return ms(self._sidecar.ask, "preflight", **self._frame, prompt=prompt, cap=self._cap, marks=[])

    def tool_ms(self, number):
        paths = [f"src/part{number % 25}/file{number % 25}.py"]
        return ms(self._sidecar.ask, "tool", **self._frame, paths=paths, cap=self._cap, marks=[])

    def recalls(self, prompt):
        """Whether a prompt is given any entry beyond the cap."""
        reply = self._sidecar.ask("preflight", **self._frame, prompt=prompt, marks=[])
        return "Recalled for" in reply["message"]

    def settle(self, prompt):
        self._sidecar.ask("settle", **self._frame, prompt=prompt, reply="ok")
        time.sleep(0.1)  # the background work of one must not be timed as another's

    def turn_ms(self, prompt):
        """Play a whole turn, and return the time of its preflight."""
        taken = self.preflight_ms(prompt)
        self.settle(prompt)
        return taken


def measure_turns(product, size, model, prompts):
    """The figures of a warm sidecar, beside the floor and mem0."""
    cwd, row, times = product.project_folder("bench"), {}, defaultdict(list)
    matrix = np.random.default_rng(0).standard_normal((size, download.DIM), np.float32)

    def floor(prompt):
        np.argpartition(matrix @ model.embed(prompt), -3)

    with ExitStack() as stack:
        if peer := size <= MEM0_LIMIT and stack.enter_context(start_mem0(product, matrix)):
            peer.ask("search", query="warm")
        sidecar = stack.enter_context(product.sidecar(warm=False))
        session = TimedSession(sidecar, cwd)
        sidecar.ask("query", query="warm", cwd=str(cwd), wait=True)
        session.turn_ms(COLD_PROMPT)
        for number, prompt in enumerate(prompts):
            times["floor"].append(ms(floor, prompt))
            time.sleep(0.15)  # BLAS threads go on spinning after a scan
            times["preflight"].append(session.preflight_ms(prompt))
            time.sleep(0.05)
            times["tool frame"].append(session.tool_ms(number))
            session.settle(prompt)
            if peer:
                times["mem0"].append(ms(peer.ask, "search", query=prompt))
                time.sleep(0.15)
        row |= {f"{name} p50": median(found) for name, found in times.items()}
        row["preflight p95"] = quantiles(times["preflight"], n=20)[-1]
        for ours, theirs in (("preflight", "floor"), ("tool frame", "preflight"), ("mem0", "preflight")):
            if times[ours]:
                row[f"{ours} / {theirs}"] = median(times[ours]) / median(times[theirs])
        row["MB, sidecar and worker"] = megabytes(sidecar)
        pastes = ["\n".join(random.Random(n).choices(corpus(500), k=1500))[:100_000] for n in range(5)]
        row["slowest 100 KB prompt"] = max(map(session.preflight_ms, pastes))
        time.sleep(4)
        before = cpu_ms(sidecar)
        time.sleep(5)
        row["CPU in 5 idle seconds"] = cpu_ms(sidecar) - before
    return row


def start_mem0(product, matrix):
    folder = Path(tempfile.mkdtemp(dir=product.home))
    np.save(folder / "vectors.npy", matrix)
    (folder / "texts.json").write_text(json.dumps(corpus(len(matrix))))
    return connect([sys.executable, HERE / "peer.py"], folder, product.env)


def first_recall_ms(product):
    """From the start of a sidecar until a prompt has been given an entry."""
    start = time.perf_counter()
    with product.sidecar(warm=False) as sidecar:
        session = TimedSession(sidecar, product.project_folder("bench"))
        if not any(session.recalls(COLD_PROMPT) for _ in range(20)):
            raise BenchmarkError("A cold sidecar recalled nothing in 20 turns.")
        return (time.perf_counter() - start) * 1000


def measure_commands(products):
    """The figures of new processes, by size. Each round goes through all sizes."""
    times = defaultdict(lambda: defaultdict(list))
    for _ in range(ROUNDS):
        for size, product in products.items():
            cwd = product.project_folder("bench")
            times[size]["start to first recall"].append(first_recall_ms(product))
            for command, text in (("remember", f"one more fact, at {time.time()}"), ("recall", COLD_PROMPT)):
                times[size][f"pi-memory {command}"].append(ms(product.cli, command, text, cwd=cwd))
    rows = {size: {name: median(found) for name, found in each.items()} for size, each in times.items()}
    smallest = rows[min(rows)]
    return {
        size: row | {f"{name} / smallest": row[name] / smallest[name] for name in row}
        for size, row in rows.items()
    }


def measure_all(source, sizes, folder, prompts):
    """The figures of one checkout, by size of store. A store that is in `folder` already is used again."""
    fetch_model(progress=True)
    model, embedder, products = Model(download.model_folder(), download.graph_path()), None, {}
    for size in sizes:
        is_new = not (home := folder / str(size)).exists()
        home.mkdir(parents=True, exist_ok=True)
        products[size] = product = Product(source, home)
        if is_new:
            embedder = embedder or stores.SyntheticEmbedder(model)
            stores.build(product, product.project_folder("bench"), size, embedder)
    commands = measure_commands(products)
    return {size: measure_turns(products[size], size, model, prompts) | commands[size] for size in sizes}


def compare(source, against, size, prompts):
    """Time two checkouts' warm preflights on copies of one store. They take turns at going first."""
    with ExitStack() as stack:
        products = {
            "source": stack.enter_context(scratch_product(source)),
            "against": stack.enter_context(scratch_product(against)),
        }
        cwd = products["against"].project_folder("bench")
        products["against"].remember_many(cwd, corpus(size))
        products["against"].cli("reindex")
        shutil.copytree(products["against"].folder, products["source"].folder)
        sessions = {
            name: TimedSession(stack.enter_context(product.sidecar()), cwd)
            for name, product in products.items()
        }
        for session in sessions.values():
            session.turn_ms("where is the deploy script?")  # the first turn imports modules
        times = {name: [] for name in sessions}
        for number, prompt in enumerate(prompts):
            for name in sorted(sessions, reverse=number % 2 == 1):
                times[name].append(sessions[name].turn_ms(prompt))
    row = {}
    for name, found in times.items():
        percentiles = quantiles(found, n=100, method="inclusive")
        row |= {f"{name}: preflight p{percent}": percentiles[percent - 1] for percent in (10, 50, 95)}
    ratios = [ours / theirs for ours, theirs in zip(times["source"], times["against"], strict=True)]
    return row | {"source / against, median over prompts": median(ratios)}


def plot(rows, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(6, 3.6), layout="constrained")
    for name, label in (("mem0", "mem0 2.2.1"), ("preflight", "pi-memory preflight"), ("floor", "floor")):
        axes.loglog(list(rows), [row.get(f"{name} p50", np.nan) for row in rows.values()], "o-", label=label)
    axes.set(xlabel="entries", ylabel="median ms per prompt")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--source", type=Path, default=THIS_CHECKOUT, help="the checkout to time")
    parser.add_argument("--sizes", nargs="+", type=int, help="100, 10000 and 100000; with --against, 10000")
    parser.add_argument("--prompts", type=int, default=len(PROMPTS), help="how many to time")
    parser.add_argument("--stores", type=Path, help="keep the stores in this folder, for the next run")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--plot", type=Path, help="draw the medians in this file")
    mode.add_argument("--against", type=Path, help="another checkout, whose store the source can open")
    options = parser.parse_args()
    if not 2 <= options.prompts <= len(PROMPTS):
        parser.error(f"--prompts is from 2 to {len(PROMPTS)}")
    prompts = PROMPTS[: options.prompts]
    if options.against:
        sizes = sorted(options.sizes or [COMPARED_SIZE])
        rows = {size: compare(options.source, options.against, size, prompts) for size in sizes}
    else:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.stores or Path(scratch)).resolve()
            rows = measure_all(options.source, sorted(options.sizes or SIZES), folder, prompts)
    print(f"{'entries; times in ms':42}", *(f"{size:>10,}" for size in rows))
    for name in next(iter(rows.values())):
        print(f"{name:42}", *(f"{row.get(name, float('nan')):10.2f}" for row in rows.values()))
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
