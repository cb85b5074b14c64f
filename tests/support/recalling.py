"""A project whose entries a sidecar recalls, and an embedding server, for the tests of recall."""

import json
import re
import threading
import zlib
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pi_memory import Memory
from pi_memory._recall.baseline import SAMPLE_TEXTS

from support.conversation import Conversation


class RecallProject:
    """A new project in a sandbox whose sidecar is running. Its entries are written from outside that."""

    def __init__(self, sandbox, *texts):
        self.sandbox, self.path = sandbox, sandbox.new_project()
        self.add(*texts)

    def add(self, *texts):
        with Memory(self.sandbox.folder, self.path) as memory:
            return memory.remember_many(texts, scope="project")

    def session(self):
        """A new `Conversation` in this project, as a context manager."""
        return closing(Conversation(self.sandbox, self.path))

    def query(self, prompt, top_k=None, min_relevance=None, **settings):
        """The results of a `query` frame that waits for every entry's vector."""
        fields = {"query": prompt, "top_k": top_k, "min_relevance": min_relevance, "wait": True}
        with self.session() as session:
            return session.request("query", fields, **settings)["results"]

    def recall(self, prompt, **options):
        """The texts that `query` finds, best first."""
        return [result["entry"]["text"] for result in self.query(prompt, **options)]

    def trace(self, prompt, **settings):
        """What `why` says of a new session's first prompt. That waits for no vector past its budget."""
        with self.session() as session:
            session.prompt(prompt, **settings)
            return session.why(prompt)


def injected(trace):
    """The texts that a turn was given, best first."""
    return [entry["text"] for entry in trace["injected"]]


class EmbeddingServer:
    """An Ollama server on loopback, by whose vectors texts are near when they share words.

    It lists in `texts` what it was asked to embed, less the product's own samples. A request with a text that
    `holds` is true of sets `holding`, and is answered only after `release`.
    """

    DIMENSIONS = 768
    _PROBE = "memory"

    def __init__(self):
        self.texts, self.holds = [], lambda text: False
        self.holding, self._released = threading.Event(), threading.Event()
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
                payload = json.dumps({"embeddings": server._embed(texts)}).encode()
                self.send_response(200)
                self.send_header("Content-Length", str(len(payload)))
                self.end_headers()
                self.wfile.write(payload)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def take_texts(self):
        """What was embedded since the last call."""
        taken, self.texts = self.texts, []
        return taken

    def release(self):
        self._released.set()

    def close(self):
        self.release()
        self._server.shutdown()
        self._server.server_close()

    def _embed(self, texts):
        if any(map(self.holds, texts)):
            self.holding.set()
            self._released.wait()
        self.texts += [text for text in texts if text not in (self._PROBE, *SAMPLE_TEXTS)]
        vectors = [[0] * self.DIMENSIONS for _ in texts]
        for vector, text in zip(vectors, texts, strict=True):
            for word in re.findall(r"\w+", text.lower()):
                vector[zlib.crc32(word.encode()) % self.DIMENSIONS] += 1
        return vectors
