"""The trace that operators record into: the toolkit's primitives, as cpu-jit's routines."""

from opdock_jit.routines import elementwise, gather, interpolate
from opdock_jit.runtime.trace import Trace


class JitTrace(Trace):
    copy = elementwise.copy
    evaluate_into = elementwise.evaluate_into
    gather = gather.gather
    interpolate = interpolate.interpolate
