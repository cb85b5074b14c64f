"""An index over a real memory folder, for the tests of recall."""

import dataclasses
import threading
import time

from pi_memory import Memory
from pi_memory._embedding.hashing import HashEmbedder
from pi_memory._entries.store import Store
from pi_memory._recall.index import Index
from pi_memory._workspace.folder import GLOBAL, Folder
from pi_memory._workspace.settings import Settings


class Shelf:
    """Entries are written by a `Memory` of its own, as another process would."""

    def __init__(self, root, embedder, **settings):
        self.folder, self.embedder, self.writer = Folder(root), embedder, Memory(root)
        self.settings = Settings(**{"reindex_debounce_ms": 0} | settings)
        self.index = Index(self.folder, Store(self.folder), embedder, self.settings)

    def add(self, *texts):
        return self.writer.remember_many(texts, scope="global")

    def rank(self, prompt, *, error=False, context="", deadline=None, **tuning):
        settings, query = dataclasses.replace(self.settings, **tuning), self.index.ask(prompt)
        return self.index.rank(query, [GLOBAL], settings, error=error, context=context, deadline=deadline)

    def recall(self, prompt, **options):
        return [hit.entry.text for hit in self.rank(prompt, **options).hits]

    def close(self):
        self.index.close()
        self.writer.close()


class Watched(HashEmbedder):
    """The hash embedder, with a record of its texts and a backlog lane that can be held up."""

    def __init__(self, dim=0):
        super().__init__(dim)
        self.texts, self.open, self.waiting = [], threading.Event(), threading.Event()
        self._plain = HashEmbedder(dim)
        self.open.set()

    def submit(self, text):
        self.texts.append(text)
        return self._plain.submit(text)

    def embed(self, texts):
        self.waiting.set()
        self.open.wait()
        self.texts += texts
        return self._plain.embed(texts)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
