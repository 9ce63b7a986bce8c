"""Reading at indices: the Gathers, and interpolation."""

from collections.abc import Sequence

from opdock.toolkit.recording import Epilogue, Tensor
from opdock_opencl.codegen.terms import Complaint, c_type
from opdock_opencl.routines.elementwise import as_bits, lanes_for
from opdock_opencl.routines.guards import none_positive
from opdock_opencl.routines.sums import compensating
from opdock_opencl.routines.sweep import sweep_alike
from opdock_opencl.runtime.trace import Trace


def read_at(
    trace: Trace, x: Tensor, axes: Sequence[int], base: Tensor, indices: Tensor, y: Tensor, in_range: bool = False
) -> Tensor:
    lengths = tuple(x.shape[axis] for axis in axes)
    text = out_of_range(len(axes))
    if 0 in lengths and indices.size:
        raise IndexError(text.format(*lengths))
    complaint = None if in_range or _known_to_fit(indices, lengths) else Complaint("", text, lengths)
    bits, target, steps = as_bits(base), as_bits(y), [x.strides[axis] for axis in axes]
    if complaint and not y.size:  # there is nothing to read, but a bad index is still an error
        bits, steps = Tensor.scalar(0, bits.dtype), [0] * len(axes)
        target = trace.empty(indices.shape[:-1], bits.dtype)
    sweep_alike(
        trace,
        "gather",
        "gather.cl",
        Epilogue().into(target),
        {"x": bits, "indices": indices.at(-1, 0)},
        {"lengths": lengths, "steps": steps, "index_step": indices.strides[-1]},
        defines={"ELEMENT": c_type(bits.dtype), "DEPTH": len(axes), "ON_BAD_INDEX": "COMPLAIN(0)" * bool(complaint)},
        incoming=bits.dtype,
        lanes=lanes_for(trace, x),
        complaint=complaint,
    )
    return y


def out_of_range(axes: int) -> str:
    return (
        f"an index is out of range for {'an axis of size' if axes == 1 else 'axes of sizes'} {', '.join(['{}'] * axes)}"
    )


def _known_to_fit(indices: Tensor, lengths: Sequence[int]) -> bool:
    if (known := indices.buffer.array) is None:
        return False
    shortest = max(int(known.max(initial=-1)) + 1, -int(known.min(initial=0)))
    return none_positive(shortest - length for length in lengths)


def gather(trace: Trace, x: Tensor, indices: Tensor, axis: int, in_range: bool = False) -> Tensor:
    """The result keeps the layout of `x` where the indices are a vector."""
    shape, after = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.rank - 1 - axis
    base = x.restrided(shape, (*x.strides[:axis], *[0] * indices.rank, *x.strides[axis + 1 :]))
    y = trace.empty(shape, x.dtype, x.order if indices.rank == 1 else None)
    return read_at(trace, x, [axis], base, _before_axes(indices, after + 1), y, in_range)


def interpolate(trace: Trace, x: Tensor, axis: int, indices: Tensor, weights: Tensor) -> Tensor:
    (taps, positions), after = indices.shape, x.rank - 1 - axis
    y = trace.empty((*x.shape[:axis], positions, *x.shape[axis + 1 :]), order=x.order)
    tables = trace.contiguous(indices), trace.contiguous(weights)
    base = x.restrided(y.shape, (*x.strides[:axis], 0, *x.strides[axis + 1 :]))
    sweep_alike(
        trace,
        "interpolate",
        "gather.cl",
        Epilogue().into(y),
        {"x": base, **{name: _before_axes(each.at(0, 0), after) for name, each in zip(("indices", "weights"), tables)}},
        {"lengths": [x.shape[axis]], "steps": [x.strides[axis]], "index_step": 0, "taps": taps, "tap_step": positions},
        defines={"ELEMENT": "float", "DEPTH": 1, "ON_BAD_INDEX": "", "INTERPOLATES": 1, "COMBINE": "SUM"}
        | compensating(taps),
        reads=taps,
    )
    return y


def _before_axes(x: Tensor, count: int) -> Tensor:
    return x.restrided((*x.shape, *[1] * count), (*x.strides, *[0] * count))
