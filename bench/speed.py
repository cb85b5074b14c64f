"""Time a whole preflight beside the floor and mem0, and what else a user waits for.

    python bench/speed.py [--sizes 100 10000 100000] [--plot docs/latency.png]
    python bench/speed.py --against ../an-older-checkout

The floor is one embedding on one thread and one bare NumPy scan, in this process; "floor, 2 threads"
embeds as the sidecar does. Each prompt is new, and goes to each contender in turn.
Past 10,000 entries the vectors are synthetic: real ones, with noise.

With --against it only compares two checkouts' warm preflights, and needs nothing of requirements.txt.
"""

import argparse
import json
import random
import shutil
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

import numpy as np

from pi_memory._embedding import download, fetch_model
from pi_memory._embedding.local import LocalEmbedder
from pi_memory._embedding.model import Model
from pi_memory._embedding.reading import Reading
from pi_memory._recall.chunks import key_of
from pi_memory._recall.vectors import Stats, VectorFile
from pi_memory._workspace.folder import Folder
from product import THIS_CHECKOUT, BenchmarkError, connect, scratch_product

HERE = Path(__file__).resolve().parent
DEV = json.loads((HERE / "data" / "recall-dev.json").read_text("utf-8"))
PROMPTS = [query["text"] for query in DEV["queries"] if len(query["text"]) < 200][:120]
REAL = 10_000
TIME_REMEMBER = """
import statistics, time
from pi_memory import Memory
with Memory() as memory:
    seconds = []
    for n in range(41):
        start = time.perf_counter()
        memory.remember(f"one more fact, number {n}")
        seconds.append(time.perf_counter() - start)
print(statistics.median(seconds) * 1000)
"""


def corpus(count):
    """Distinct entries, each the start of one labelled entry and the end of another."""
    rng, texts = random.Random(0), [memory["text"][:300] for memory in DEV["memories"]]
    pairs = (rng.sample(texts, 2) for _ in range(count))
    return [" ".join(f"{a[: len(a) // 2]} {b[len(b) // 2 :]} #{n}".split()) for n, (a, b) in enumerate(pairs)]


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

    def turn_ms(self, prompt):
        """Play a whole turn, and return the time of its preflight."""
        taken = self.preflight_ms(prompt)
        self._sidecar.ask("settle", **self._frame, prompt=prompt, reply="ok")
        time.sleep(0.1)  # the background work of one must not be timed as another's
        return taken


def embed_all(product, cwd, texts, row):
    """Have a sidecar embed every entry, and time the prompts that come meanwhile."""
    with product.sidecar(warm=False) as sidecar:
        session, times = TimedSession(sidecar, cwd), []
        while not times or sidecar.ask("stats")["pending"]:
            times.append(session.preflight_ms(f"{PROMPTS[len(times) % len(PROMPTS)]} ({len(times)})"))
            time.sleep(0.5)
        sidecar.ask("reindex")
    row["slowest preflight during a full reindex"] = max(times)
    stored = VectorFile(Folder(product.folder)).read(LocalEmbedder.identity, list(map(key_of, texts)), 5)
    return [stored[key_of(text)] for text in texts]


def synthesise(folder, texts, real):
    rng, readings = np.random.default_rng(0), []
    for n in range(len(texts)):
        vector = real[n % len(real)].vector + rng.normal(0, 0.005, download.DIM).astype("f4")
        readings.append(Reading(vector / np.linalg.norm(vector), real[n % len(real)].sketches))
    VectorFile(folder).claim(LocalEmbedder.identity)
    stats = Stats(identity=LocalEmbedder.identity)
    VectorFile(folder).write(stats, dict(zip(map(key_of, texts), readings, strict=True)))
    return readings


def measure(product, size, models, real):
    """Every figure for one size of store. Returns them, and the entries' vectors for a larger size."""
    cwd, row = product.project_folder("bench"), {}
    product.remember_many(cwd, corpus(size))
    texts = [entry["text"] for entry in product.cli("list", cwd=cwd)]
    if size <= REAL:
        readings = embed_all(product, cwd, texts, row)
    else:
        readings = synthesise(Folder(product.folder), texts, real)
    matrix = np.array([reading.vector for reading in readings])
    np.save(cwd / "vectors.npy", matrix)
    (cwd / "texts.json").write_text(json.dumps(texts))

    def floor(model, prompt):
        np.argpartition(matrix @ model.read(prompt).vector, -3)

    with connect([sys.executable, HERE / "peer.py"], cwd, product.env) as peer:
        peer.ask("search", query="warm")
        start = time.perf_counter()
        with product.sidecar(warm=False) as sidecar:
            session = TimedSession(sidecar, cwd)
            row["cold start to the cap"] = (time.perf_counter() - start) * 1000
            session.preflight_ms("where is the deploy script?")
            row["cold start to the first recall"] = (time.perf_counter() - start) * 1000
            sidecar.ask("reindex")
            times = {name: [] for name in (*models, "preflight", "mem0")}
            for number, prompt in enumerate(PROMPTS):
                for name, model in models.items():
                    times[name].append(ms(floor, model, prompt))
                    time.sleep(0.15)  # BLAS threads go on spinning after a scan
                times["preflight"].append(session.turn_ms(prompt))
                if size <= REAL or number % 6 == 0:
                    times["mem0"].append(ms(peer.ask, "search", query=prompt))
            row |= {f"{name} p50": median(found) for name, found in times.items()}
            row["preflight p95"] = quantiles(times["preflight"], n=20)[-1]
            row["preflight / floor"] = row["preflight p50"] / row["floor p50"]
            row["preflight / floor, 2 threads"] = row["preflight p50"] / row["floor, 2 threads p50"]
            row["mem0 / preflight"] = row["mem0 p50"] / row["preflight p50"]
            pastes = ["\n".join(random.Random(n).choices(texts, k=1500))[:100_000] for n in range(5)]
            row["slowest 100 KB prompt"] = max(map(session.preflight_ms, pastes))
            row["MB, sidecar and worker"], row["MB, mem0"] = megabytes(sidecar), megabytes(peer)
            time.sleep(8)
            before = cpu_ms(sidecar)
            time.sleep(10)
            row["CPU in 10 idle seconds"] = cpu_ms(sidecar) - before
    row["remember p50"] = product.python("-c", TIME_REMEMBER, cwd=cwd)
    facts = [f"from the shell, number {n}" for n in range(11)]
    row["CLI remember p50"] = median(ms(product.cli, "remember", fact, cwd=cwd) for fact in facts)
    return row, readings


def measure_all(source, sizes):
    """The figures of one checkout, by size of store."""
    fetch_model(progress=True)
    paths, rows, real = (download.model_folder(), download.graph_path()), {}, []
    models = {"floor": Model(*paths, threads=1), "floor, 2 threads": Model(*paths)}
    for size in sizes:
        with scratch_product(source) as product:
            rows[size], real = measure(product, size, models, real)
    return rows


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
        shutil.copytree(products["against"].folder, products["source"].folder)  # saves embedding twice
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
        axes.loglog(list(rows), [row[f"{name} p50"] for row in rows.values()], "o-", label=label)
    axes.set(xlabel="entries", ylabel="median ms per prompt")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--source", type=Path, default=THIS_CHECKOUT, help="the checkout to time")
    parser.add_argument("--sizes", nargs="+", type=int, help="100, 10000 and 100000; with --against, 10000")
    parser.add_argument("--prompts", type=int, default=len(PROMPTS), help="with --against, how many to time")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--plot", type=Path, help="draw the medians in this file")
    mode.add_argument("--against", type=Path, help="another checkout, whose store the source can open")
    options = parser.parse_args()
    if options.against:
        if not 2 <= options.prompts <= len(PROMPTS):
            parser.error(f"--prompts is from 2 to {len(PROMPTS)}")
        sizes, prompts = sorted(options.sizes or [REAL]), PROMPTS[: options.prompts]
        rows = {size: compare(options.source, options.against, size, prompts) for size in sizes}
    else:
        sizes = sorted(options.sizes or [100, REAL, 100_000])
        if sizes[0] > REAL:
            parser.error(f"give a size of at most {REAL} too: larger stores are made from its vectors")
        rows = measure_all(options.source, sizes)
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
