"""The inverses of matrices, which the standard lacks and PyTorch's exporter therefore takes from onnxruntime."""

import numpy as np

from opdock.plugin import Array
from opdock_numpy.microsoft import DOMAIN
from opdock_numpy.registry import arithmetic


@arithmetic("Inverse", domain=DOMAIN, uses_blas=True)
def inverse(x: Array) -> Array:
    """A singular matrix gives NaN, and leaves the others of its batch alone."""
    singular = (np.linalg.slogdet(x).sign == 0)[..., None, None]
    return np.where(singular, np.nan, np.linalg.inv(np.where(singular, np.eye(x.shape[-1], dtype=x.dtype), x)))
