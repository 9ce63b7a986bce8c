"""The operators that standard ones cannot say. A provider needs a kernel for each, and cpu-numpy has them."""

import numpy as np

from opdock.plugin import Node, Schema, TensorType
from opdock_microsoft.declaration import DOMAIN, OPERATORS
from opdock_microsoft.type_groups import IEEE_FLOATS


def _infer_crops(node: Node) -> list[TensorType | None]:
    x = node.operands[0]
    return [None if x.dtype is None else TensorType(x.dtype, (None, x.shape[1] if x.shape else None, None, None))]


def _infer_tokens(node: Node) -> list[TensorType]:
    shape = node.operands[0].shape
    return [TensorType(np.dtype(object), None if shape is None else (*shape, None))]


OPERATORS.schemas += [
    Schema(
        "CropAndResize",
        ["X: T1", "rois: T1", "batch_indices: T2", "crop_size: T2"],
        ["Y: T1"],
        domain=DOMAIN,
        types={"T1": IEEE_FLOATS, "T2": ["int32"]},
        attributes={"extrapolation_value": 0.0, "mode": "bilinear"},
        infer=_infer_crops,
    ),
    Schema(
        "Tokenizer",
        ["X: T"],
        ["Y: T"],
        domain=DOMAIN,
        types={"T": ["string"]},
        attributes=dict.fromkeys(["mark", "mincharnum", "pad_value", "separators", "tokenexp"]),
        required=["mark", "mincharnum", "pad_value"],
        infer=_infer_tokens,
    ),
]
