"""Assemble the model, a ModernBERT encoder, as an ONNX graph.

Its weights are float32: 8-bit ones were slower on prompts of more than a dozen tokens.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from pi_memory._embedding.model import MAX_TOKENS
from pi_memory._embedding.weights import WeightsFile

_RUNTIME = "com.microsoft"


class _GraphBuilder:
    """Collects the nodes and constants of an ONNX graph. Each method returns the names of its outputs."""

    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_bytes())
        self.weights = WeightsFile(folder)
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: Any) -> str:
        """Add a constant tensor."""
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Add one operator."""
        self.nodes.append(helper.make_node(kind, inputs, [f"n{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def norm(self, x: str, name: str) -> str:
        """Normalise `x` with the weights of the layer `name`."""
        scale = self.constant(self.weights.tensor(f"{name}.weight"))
        return self.op("LayerNormalization", x, scale, epsilon=self.config["norm_eps"])

    def linear(self, x: str, name: str, parts: int = 1) -> list[str]:
        """Multiply `x` by the weight matrix `name`, and split the result into equal `parts`."""
        matrices = np.split(self.weights.tensor(f"{name}.weight"), parts)
        return [self.op("MatMul", x, self.constant(matrix.T)) for matrix in matrices]

    def rotation(self, theta: float) -> list[str]:
        """Add the cosine and sine tables of the rotary position embedding."""
        size = self.config["hidden_size"] // self.config["num_attention_heads"]
        angles = np.outer(np.arange(MAX_TOKENS), theta ** -(np.arange(0, size, 2) / size))
        return [self.constant(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]

    def first_token(self, x: str) -> str:
        """Keep only the first token's state, which stands for the whole text."""
        return self.op("Gather", x, self.constant([0]), axis=1)


def build_graph(folder: Path) -> bytes:
    """The serialised graph of the model in `folder`.

    Its inputs are a text's token embeddings and the mask of the local attention layers. Its output is the
    first token's final state, which is the text's vector.
    """
    graph = _GraphBuilder(folder)
    heads, layers = graph.config["num_attention_heads"], graph.config["num_hidden_layers"]
    rotations = {kind: graph.rotation(graph.config[f"{kind}_rope_theta"]) for kind in ("global", "local")}
    origin = graph.constant([0])
    x = graph.norm("tokens", "embeddings.norm")
    for number in range(layers):
        name = f"layers.{number}"
        kind = "local" if number % graph.config["global_attn_every_n_layers"] else "global"
        normed = graph.norm(x, f"{name}.attn_norm") if number else x
        query, key, value = graph.linear(normed, f"{name}.attn.Wqkv", 3)
        query, key = (
            graph.op("RotaryEmbedding", part, origin, *rotations[kind], domain=_RUNTIME)
            for part in (query, key)
        )
        band = ["", "", "band"] if kind == "local" else []
        mixed = graph.op("MultiHeadAttention", query, key, value, *band, domain=_RUNTIME, num_heads=heads)
        if number == layers - 1:
            x, mixed = graph.first_token(x), graph.first_token(mixed)
        x = graph.op("Add", x, *graph.linear(mixed, f"{name}.attn.Wo"))
        signal, gate = graph.linear(graph.norm(x, f"{name}.mlp_norm"), f"{name}.mlp.Wi", 2)
        gated = graph.op("Mul", graph.op("Mul", signal, graph.op("Sigmoid", signal)), gate)
        x = graph.op("Add", x, *graph.linear(gated, f"{name}.mlp.Wo"))
    output, width = graph.norm(x, "final_norm"), graph.config["hidden_size"]
    shapes = {"tokens": [1, "n", width], "band": [1, 1, "n", "n"], output: [1, 1, width]}
    ends = [helper.make_tensor_value_info(k, TensorProto.FLOAT, v) for k, v in shapes.items()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "embedder", ends[:2], ends[2:], graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)],
        ir_version=8,
    )
    return bytes(model.SerializeToString())
