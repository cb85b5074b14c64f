"""Run the local model on one text. Several threads may do so at once."""

import json
import os
from itertools import islice
from pathlib import Path

import numpy as np

from pi_memory._embedding.base import Vector
from pi_memory._embedding.bpe import Tokenizer
from pi_memory._embedding.runtime import import_runtime
from pi_memory._embedding.weights import WeightsFile

MAX_TOKENS = 512
"""The rest of a longer text is left out."""
_THREADS = 2
"""The second saves a third of a prompt's time. More would have a reindex take over the machine."""


class Model:
    """The loaded model: its tokenizer, its token table and an ONNX Runtime session for `graph`."""

    def __init__(self, folder: Path, graph: Path) -> None:
        onnxruntime = import_runtime()
        self._config = json.loads((folder / "config.json").read_bytes())
        self._tokenizer = Tokenizer(folder)
        self._weights = WeightsFile(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = min(_THREADS, os.cpu_count() or 1), 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_mem_pattern = False
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def embed(self, text: str) -> Vector:
        """The vector of the first MAX_TOKENS tokens of `text`."""
        body = islice(self._tokenizer.encode(text), MAX_TOKENS - 2)
        ids = [self._config["cls_token_id"], *body, self._config["sep_token_id"]]
        places = np.arange(len(ids))
        apart = np.abs(places[:, None] - places) > self._config["local_attention"] // 2
        inputs = {
            "tokens": self._weights.rows("embeddings.tok_embeddings.weight", ids)[None],
            "band": (apart * np.float32(-1e9))[None, None],
        }
        [output] = self._session.run(None, inputs)
        return np.asarray(output[0, 0] / np.linalg.norm(output), np.float32)
