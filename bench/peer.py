"""mem0 on local Qdrant with our embedder, for speed.py: loads its entries, then answers searches."""

import json
import os
import sys
import uuid
from pathlib import Path

import numpy as np

from pi_memory._embedding import download
from pi_memory._embedding.model import Model


class Embedder:
    def __init__(self):
        self._model = Model(download.model_folder(), download.graph_path())

    def embed(self, text, _action=None):
        return self._model.embed(text).tolist()


def main():
    os.environ |= {"MEM0_TELEMETRY": "False", "MEM0_DIR": os.path.abspath("mem0")}
    from mem0 import Memory

    unused = {"provider": "openai", "config": {"api_key": "unused", "openai_base_url": "http://127.0.0.1:9"}}
    qdrant = {"provider": "qdrant", "config": {"path": "qdrant", "embedding_model_dims": download.DIM}}
    memory = Memory.from_config({"llm": unused, "embedder": unused, "vector_store": qdrant})
    memory.embedding_model = Embedder()
    texts, vectors = json.loads(Path("texts.json").read_text()), np.load("vectors.npy")
    # What `add(infer=False)` stores, but in batches and with the vectors that are already made.
    for start in range(0, len(texts), 1000):
        payloads = [{"data": text, "user_id": "bench"} for text in texts[start : start + 1000]]
        ids = [str(uuid.uuid4()) for _ in payloads]
        memory.vector_store.insert(vectors[start : start + 1000].tolist(), payloads, ids)
    for line in sys.stdin:
        # The vectors are random, so its own threshold would often leave nothing to return.
        found = memory.search(json.loads(line)["query"], filters={"user_id": "bench"}, top_k=3, threshold=0)
        assert found["results"]
        print('{"type": "result"}', flush=True)


if __name__ == "__main__":
    main()
