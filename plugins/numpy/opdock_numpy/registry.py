"""The decorators that declare cpu-numpy's kernels."""

import importlib
import pkgutil
from functools import partial

from opdock.plugin import KernelSet

_KERNELS = KernelSet({"": 29, "ai.onnx.ml": 5, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1, "com.microsoft": 1})

kernel = _KERNELS.kernel
"""For operators that move, compare or select elements, which is exact in any type."""
arithmetic = partial(_KERNELS.kernel, widen=True)
"""For operators that compute: narrow floats are worked on as float32, and rounded once at the end."""


def all_kernels() -> KernelSet:
    """Import every module of the package, and with them their kernels."""
    package = importlib.import_module("opdock_numpy")
    for module in pkgutil.walk_packages(package.__path__, "opdock_numpy."):
        importlib.import_module(module.name)
    return _KERNELS
