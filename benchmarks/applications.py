"""A language model and forests with seeded weights, and the last step of a detector."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

LAYERS, WIDTH, HEADS, KEY_HEADS, HEAD, HIDDEN, VOCABULARY = 30, 576, 9, 3, 64, 1536, 49152
"""The sizes of SmolLM2-135M."""
CACHES = [f"{kind}_{layer}" for layer in range(LAYERS) for kind in ("keys", "values")]
FEATURES = 30


def decoder_int4(folder: Path) -> Path:
    """4-bit products and GroupQueryAttention, as onnxruntime-genai's builder writes them, without the embeddings."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def add(op_type: str, *operands: Any, outputs: tuple[str, ...] = (), **attributes: Any) -> str:
        names = [each if isinstance(each, str) else f"weight_{len(nodes)}_{at}" for at, each in enumerate(operands)]
        weights.extend(onnx.numpy_helper.from_array(x, name) for x, name in zip(operands, names) if x is not name)
        nodes.append(helper.make_node(op_type, names, [f"value_{len(nodes)}", *outputs], **attributes))
        return nodes[-1].output[0]

    def product(x: str, depth: int, columns: int) -> str:
        codes = rng.integers(0, 256, (columns, depth // 32, 16), np.uint8)
        scales = rng.uniform(-0.01, 0.01, columns * depth // 32).astype(np.float32)
        settings = {"K": depth, "N": columns, "bits": 4, "block_size": 32, "accuracy_level": 4}
        return add("MatMulNBits", x, codes, scales, domain="com.microsoft", **settings)

    def norm(x: str) -> str:
        return add("SimplifiedLayerNormalization", x, np.ones(WIDTH, np.float32))

    x, heads = "x", {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1, "domain": "com.microsoft"}
    angles = np.outer(np.arange(2048), 1e4 ** -np.linspace(0, 1, HEAD // 2)).astype(np.float32)
    weights += (onnx.numpy_helper.from_array(getattr(np, name)(angles), name) for name in ("cos", "sin"))
    for caches in zip(CACHES[::2], CACHES[1::2]):
        packed, presents = product(norm(x), WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD), tuple(f"new_{c}" for c in caches)
        operands = packed, "", "", *caches, "last", "total", "cos", "sin"
        x = add("Add", x, product(add("GroupQueryAttention", *operands, outputs=presents, **heads), WIDTH, WIDTH))
        normed = norm(x)
        gate, up = product(normed, WIDTH, HIDDEN), product(normed, WIDTH, HIDDEN)
        x = add("Add", x, product(add("Mul", add("Mul", gate, add("Sigmoid", gate)), up), HIDDEN, WIDTH))
    logits, info = product(norm(x), WIDTH, VOCABULARY), helper.make_tensor_value_info
    inputs = [info("x", 1, [1, "tokens", WIDTH]), info("last", 6, [1]), info("total", 6, [])]
    inputs += (info(name, 1, [1, KEY_HEADS, "past", HEAD]) for name in CACHES)
    outputs = [info(name, 1, None) for name in (logits, *(f"new_{name}" for name in CACHES))]
    return _saved(helper.make_graph(nodes, "decoder", inputs, outputs, weights), "com.microsoft", folder)


def _trees(count: int, leaves: int, prefix: str, targets: int) -> dict[str, Any]:
    """The attributes of balanced trees, whose leaves each vote for every target."""
    rng = np.random.default_rng(0)
    trees, ids = np.divmod(np.arange(count * (2 * leaves - 1)), 2 * leaves - 1)
    is_leaf = ids >= leaves - 1
    voters = np.flatnonzero(is_leaf).repeat(targets)
    return {
        "nodes_treeids": trees,
        "nodes_nodeids": ids,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        "nodes_featureids": rng.integers(0, FEATURES, len(ids)),
        "nodes_values": rng.standard_normal(len(ids)),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * ids + 2),
        f"{prefix}_treeids": trees[voters],
        f"{prefix}_nodeids": ids[voters],
        f"{prefix}_ids": np.arange(len(voters)) % targets,
        f"{prefix}_weights": rng.standard_normal(len(voters)),
    }


def pipeline(folder: Path) -> Path:
    """Imputer, Scaler and 100 trees of 256 leaves for 5 classes, as skl2onnx writes them without ZipMap."""
    node, info = partial(helper.make_node, domain="ai.onnx.ml"), helper.make_tensor_value_info
    centres, scales = np.random.default_rng(0).normal([[0], [1]], 0.1, (2, FEATURES))
    trees = _trees(100, 256, "class", 5)
    nodes = [
        node("Imputer", ["x"], ["filled"], imputed_value_floats=centres, replaced_value_float=np.nan),
        node("Scaler", ["filled"], ["scaled"], offset=centres, scale=scales),
        node("TreeEnsembleClassifier", ["scaled"], ["label", "scores"], classlabels_int64s=range(5), **trees),
    ]
    outputs = [info("scores", 1, ["rows", 5]), info("label", 7, ["rows"])]
    graph = helper.make_graph(nodes, "pipeline", [info("x", 1, ["rows", FEATURES])], outputs)
    return _saved(graph, "ai.onnx.ml", folder)


def forest(folder: Path) -> Path:
    """500 regression trees of 64 leaves."""
    trees = _trees(500, 64, "target", 1)
    node = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **trees)
    x, y = helper.make_tensor_value_info("x", 1, ["rows", FEATURES]), helper.make_tensor_value_info("y", 1, ["rows", 1])
    return _saved(helper.make_graph([node], "forest", [x], [y]), "ai.onnx.ml", folder)


def suppression(folder: Path) -> Path:
    text = """<ir_version: 10, opset_import: ["": 21]>
    g (float[1, boxes, 4] corners, float[1, classes, boxes] scores, int64[1] most, float[1] least) => (int64[] kept)
    <float[1] overlap = {0.5}> { kept = NonMaxSuppression(corners, scores, most, overlap, least) }"""
    onnx.save(onnx.parser.parse_model(text), path := folder / "suppression.onnx")
    return path


def _saved(graph: onnx.GraphProto, domain: str, folder: Path) -> Path:
    imports, path = [helper.make_opsetid("", 21), helper.make_opsetid(domain, 1)], folder / f"{graph.name}.onnx"
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=imports), path)
    return path
