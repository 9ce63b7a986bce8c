"""Formulas on their own, copies and ramps, over tensors of any strides."""

from opdock.toolkit.recording import Epilogue, Tensor
from opdock_opencl.codegen.terms import c_type
from opdock_opencl.routines.sweep import sweep_alike
from opdock_opencl.runtime.trace import Trace

_LARGEST_LANE = 8


def evaluate_into(trace: Trace, epilogue: Epilogue, result: Tensor) -> None:
    sweep_alike(trace, "elementwise", "elementwise.cl", epilogue.into(result), {}, incoming="")


def copy(trace: Trace, source: Tensor, target: Tensor, name: str = "copy") -> Tensor:
    converts = source.dtype != target.dtype
    x, y = (source, target) if converts else (as_bits(source), as_bits(target))
    sweep_alike(
        trace,
        name,
        "elementwise.cl",
        Epilogue().into(y),
        {"x": x},
        defines={"COPIES": c_type(x.dtype)},
        incoming="float32" if converts else x.dtype,
        lanes=1 if converts else lanes_for(trace, x),
    )
    return target


def fill_ramp(trace: Trace, y: Tensor, start: int, step: int) -> None:
    arguments = {"start": _halves(start), "step": _halves(step)}
    sweep_alike(trace, "ramp", "ramp.cl", Epilogue().into(y), {}, arguments, incoming="int64", lanes=1)


def _halves(number: int) -> tuple[int, int]:
    """An int64 as two words, which WHOLE_NUMBER in ramp.cl joins."""
    return number // 2**32, number % 2**32 - 2**31


def as_bits(x: Tensor) -> Tensor:
    """Unsigned integers of the same size, so that one program moves many types, and float64 on any device."""
    dtype = x.dtype if x.item_size > _LARGEST_LANE else f"uint{8 * x.item_size}"
    return Tensor(x.buffer, dtype, x.shape, x.strides, x.start)


def lanes_for(trace: Trace, x: Tensor) -> int:
    return 1 if x.item_size > _LARGEST_LANE else trace.schedule.lanes
