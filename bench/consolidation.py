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
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from product import THIS_CHECKOUT, BenchmarkError, scratch_product
from stores import corpus

NO_LIMIT = 10**9


class ScriptedHelper(BaseHTTPRequestHandler):
    """An OpenAI-compatible helper that counts the groups it is shown, and replaces one entry in each call."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request["messages"][-1]["content"]
        self.server.groups += prompt.count("<group>")
        old, by = re.findall(r'<entry id="(\w+)"', prompt)[:2]
        message = {"content": json.dumps([{"op": "replace", "old": old, "by": by}])}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def helper_server():
    """Yield a running server, and the settings that make it the helper."""
    with HTTPServer(("127.0.0.1", 0), ScriptedHelper) as server:
        server.groups = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"helper_model": "", "helper_daily_calls": NO_LIMIT, "helper_daily_tokens": NO_LIMIT}
        url = f"http://127.0.0.1:{server.server_port}"
        yield server, settings | {"openai_compat_model": "scripted", "openai_compat_base_url": url}
        server.shutdown()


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
            helper_server() as (server, settings),
            scratch_product(options.source, embedder=options.embedder, **settings) as product,
        ):
            store_as_learned(product, corpus(size))
            product.cli("reindex")
            seconds = cpu_seconds(product, "consolidate", "--force")
            print(f"{size:10,}{server.groups:10,}{seconds:10.1f}{seconds / size * 1000:14.2f}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
