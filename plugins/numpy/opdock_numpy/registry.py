"""The decorators that declare cpu-numpy's kernels."""

from functools import partial

from opdock.plugin import KernelSet

KERNELS = KernelSet({"": 29, "ai.onnx.ml": 5, "ai.onnx.preview": 1, "ai.onnx.preview.training": 1, "com.microsoft": 1})

kernel = KERNELS.kernel
"""For operators that move, compare or select elements, which is exact in any type."""
arithmetic = partial(KERNELS.kernel, widen=True)
"""For operators that compute: narrow floats are worked on as float32, and rounded once at the end."""
