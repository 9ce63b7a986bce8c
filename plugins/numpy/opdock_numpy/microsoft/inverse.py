"""The inverses of matrices, which the standard lacks and PyTorch's exporter therefore takes from onnxruntime."""

import numpy as np

from opdock.plugin import Array, Schema
from opdock_numpy.microsoft.declaration import DOMAIN, SCHEMAS
from opdock_numpy.registry import arithmetic
from opdock_numpy.type_groups import IEEE_FLOATS

SCHEMAS.append(
    Schema(
        "Inverse",
        ["X: T"],
        ["Y: T"],
        domain=DOMAIN,
        types={"T": IEEE_FLOATS},
        infer=lambda node: [node.operands[0].type],
    )
)


@arithmetic("Inverse", domain=DOMAIN)
def inverse(x: Array) -> Array:
    """A singular matrix gives NaN, and leaves the others of its batch alone."""
    singular = (np.linalg.slogdet(x).sign == 0)[..., None, None]
    return np.where(singular, np.nan, np.linalg.inv(np.where(singular, np.eye(x.shape[-1], dtype=x.dtype), x)))
