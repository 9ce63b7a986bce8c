"""The types of the tree ensembles. To ask onnx would mean writing all of their nodes out again."""

import numpy as np

from opdock._ir.graph import Node
from opdock._ir.types import TensorType


def infer_trees(node: Node) -> list[TensorType | None]:
    x, attributes, scores = node.operands[0], node.attributes, np.dtype(np.float32)
    rows = x.shape[0] if x.shape is not None and x.rank == 2 else 1 if x.rank == 1 else None
    if node.op_type == "TreeEnsembleClassifier":
        texts = attributes.get("classlabels_strings")
        classes = len(texts or attributes.get("classlabels_int64s", ())) or None
        return [TensorType(np.dtype(object if texts else np.int64), (rows,)), TensorType(scores, (rows, classes))]
    dtype = x.dtype if node.op_type == "TreeEnsemble" else scores
    return [None if dtype is None else TensorType(dtype, (rows, max(attributes.get("n_targets", 0), 0) or None))]
