"""The trace that operators record into: the toolkit's primitives, as OpenCL kernels."""

from opdock_opencl.routines import elementwise, gather
from opdock_opencl.runtime.trace import Trace


class OpenCLTrace(Trace):
    copy = elementwise.copy
    evaluate_into = elementwise.evaluate_into
    interpolate = gather.interpolate
    gather = gather.gather
