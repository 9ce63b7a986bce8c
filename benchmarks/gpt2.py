"""distilgpt2 with seeded weights, in the operators that optimum's exporter writes for a decoder with a cache."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

LAYERS, WIDTH, HEADS, HEAD, VOCABULARY, POSITIONS = 6, 768, 12, 64, 50257, 1024
GPT2_CACHES = [f"past_key_values.{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]


class _Exporter:
    """Like a trace of PyTorch code, it reads every size from a tensor's shape, each time that it needs one."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._rng = np.random.default_rng(0)

    def add(self, op_type: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
        """An operand is a value's name or a constant."""
        inputs = [each if isinstance(each, str) else self._constant(np.asarray(each)) for each in operands]
        names = [f"{op_type}_{len(self.nodes)}_{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def _constant(self, array: Any) -> str:
        narrowed = array.astype(np.float32) if array.dtype == np.float64 else array
        self.weights.append(onnx.numpy_helper.from_array(narrowed, f"constant_{len(self.weights)}"))
        return self.weights[-1].name

    def noise(self, *shape: int) -> Any:
        return 0.02 * self._rng.standard_normal(shape, np.float32)

    def size(self, x: str, axis: int) -> str:
        return self.add("Gather", self.add("Shape", x), axis)

    def shape(self, *sizes: str | int) -> str:
        vectors = (self.add("Unsqueeze", size, [0]) if isinstance(size, str) else [size] for size in sizes)
        return self.add("Concat", *vectors, axis=0)

    def reshape(self, x: str, *last: int, like: str) -> str:
        """To the batch and the tokens of `like`, followed by the sizes `last`."""
        return self.add("Reshape", x, self.shape(self.size(like, 0), self.size(like, 1), *last))

    def linear(self, x: str, depth: int, columns: int) -> str:
        rows = self.add("Reshape", x, self.shape(-1, self.size(x, -1)))
        return self.reshape(self.add("Gemm", rows, self.noise(depth, columns), self.noise(columns)), columns, like=x)

    def norm(self, x: str) -> str:
        return self.add("LayerNormalization", x, 1 + self.noise(WIDTH), self.noise(WIDTH))

    def gelu(self, x: str) -> str:
        inner = self.add("Add", x, self.add("Mul", self.add("Pow", x, 3.0), 0.044715))
        gate = self.add("Add", self.add("Tanh", self.add("Mul", inner, (2 / np.pi) ** 0.5)), 1.0)
        return self.add("Mul", self.add("Mul", x, 0.5), gate)

    def mask(self, x: str) -> str:
        """Whether each query sees each key: it is not later, and the attention mask has it."""
        batch, tokens, past = self.size(x, 0), self.size(x, 1), self.size(GPT2_CACHES[0], 2)
        total = self.add("Add", past, tokens)
        rows = self.add("Unsqueeze", self.add("Range", 0, batch, 1), [1, 2, 3])
        queries = self.add("Unsqueeze", self.add("Range", past, total, 1), [0, 1, 3])
        keys = self.add("Unsqueeze", self.add("Range", 0, total, 1), [0, 1, 2])
        given = self.add("Cast", "attention_mask", to=TensorProto.BOOL)
        places = self.add("Add", keys, self.add("Mul", rows, self.size(given, 1)))
        found = self.add("Gather", self.add("Flatten", given, axis=2), places)
        found = self.add("Reshape", found, self.add("Shape", places))
        both = self.add("And", self.add("LessOrEqual", keys, queries), found)
        return self.add("Expand", both, self.shape(batch, 1, tokens, total))

    def attention(self, x: str, mask: str, pasts: list[str]) -> tuple[str, list[str]]:
        parts = self.add("Split", self.linear(x, WIDTH, 3 * WIDTH), [WIDTH] * 3, axis=2, outputs=3)
        q, *news = (self.add("Transpose", self.reshape(part, -1, HEAD, like=part), perm=[0, 2, 1, 3]) for part in parts)
        k, v = (self.add("Concat", past, new, axis=-2) for past, new in zip(pasts, news))
        depth = self.add("Cast", self.size(q, -1), to=TensorProto.FLOAT)
        scale = self.add("Sqrt", self.add("Div", 1.0, self.add("Sqrt", depth)))
        factors = (self.add("Mul", each, scale) for each in (q, self.add("Transpose", k, perm=[0, 1, 3, 2])))
        bias = self.add("Where", self.add("Slice", mask, [0], self.shape(self.size(k, 2)), [3]), [0.0], [-np.inf])
        weights = self.add("Softmax", self.add("Add", self.add("MatMul", *factors), bias))
        weights = self.add("Where", self.add("IsNaN", weights), [0.0], weights)
        heads = self.add("Transpose", self.add("MatMul", weights, v), perm=[0, 2, 1, 3])
        return self.linear(self.reshape(heads, -1, like=heads), WIDTH, WIDTH), [k, v]


def distilgpt2(folder: Path) -> Path:
    g, presents = _Exporter(), []
    words = g.noise(VOCABULARY, WIDTH)
    x = g.add("Add", g.add("Gather", words, "input_ids"), g.add("Gather", g.noise(POSITIONS, WIDTH), "position_ids"))
    mask = g.mask(x)
    for layer in range(LAYERS):
        attended, caches = g.attention(g.norm(x), mask, GPT2_CACHES[2 * layer : 2 * layer + 2])
        presents += caches
        x = g.add("Add", attended, x)
        x = g.add("Add", x, g.linear(g.gelu(g.linear(g.norm(x), WIDTH, 4 * WIDTH)), 4 * WIDTH, WIDTH))
    logits, info = g.add("MatMul", g.norm(x), words.T), helper.make_tensor_value_info
    inputs = [info(name, TensorProto.INT64, ["batch", "tokens"]) for name in ("input_ids", "position_ids")]
    inputs.append(info("attention_mask", TensorProto.INT64, ["batch", "past + tokens"]))
    inputs += (info(name, TensorProto.FLOAT, ["batch", HEADS, "past", HEAD]) for name in GPT2_CACHES)
    outputs = [info(name, TensorProto.FLOAT, None) for name in (logits, *presents)]
    graph, path = helper.make_graph(g.nodes, "distilgpt2", inputs, outputs, g.weights), folder / "distilgpt2.onnx"
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)]), path)
    return path
