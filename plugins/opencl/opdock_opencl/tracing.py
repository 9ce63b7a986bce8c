"""The trace that operators record into: the toolkit's primitives, as OpenCL kernels."""

from typing import Any

from opdock.toolkit import Window
from opdock.toolkit.recording import Output, Reduction, Tensor
from opdock_opencl.routines import attention, convolution, elementwise, gather, product, rows, scatter, winograd
from opdock_opencl.routines.reduce import KINDS, moments, reduce, scan, search
from opdock_opencl.routines.window import Depthwise, slide
from opdock_opencl.runtime.trace import Trace


class OpenCLTrace(Trace):
    copy = elementwise.copy
    evaluate_into = elementwise.evaluate_into
    fill_ramp = elementwise.fill_ramp
    interpolate = gather.interpolate
    read_at = gather.read_at
    write_at = scatter.write_at
    gather = gather.gather
    matrices = product.as_panels
    multiply = product.multiply
    reduce = reduce
    scan = scan
    search = search
    moments = moments
    normalize = rows.normalize
    attend = attention.attend

    def gather_in_range(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return gather.gather(self, x, indices, axis, in_range=True)

    def slide(self, kind: Reduction, x: Tensor, window: Window, output: Output) -> None:
        x = x if x.dtype == "float32" else self.mapped(_as_float, x)
        slide(self, "pool", KINDS[kind], x, window, output)

    def convolve(self, x: Tensor, filters: Any, groups: int, window: Window, output: Output) -> None:
        if isinstance(filters, Depthwise):
            slide(self, "depthwise", "SUM", x, window, output, filters.taps)
        elif isinstance(filters, winograd.Weights):
            winograd.convolve(self, x, filters, window, output)
        else:
            convolution.convolve(self, x, filters, window, output)


def _as_float(x: Any) -> Any:
    return x.astype("float32")
