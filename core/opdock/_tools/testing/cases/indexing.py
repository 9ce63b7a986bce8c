"""Cases of the operators that pick, place and make elements."""

import math

import numpy as np
import onnx

from opdock._tools.testing.cases.draw import Case, Draw, builds, case


@builds("Gather")
def _(draw: Draw) -> Case:
    shape, axis = draw.filled_axis(1)
    return case(draw.tensor(shape), draw.indices(shape[axis], draw.pick([], draw.small_shape(most=2))), axis=axis)


@builds("GatherElements")
def _(draw: Draw) -> Case:
    shape, axis = draw.filled_axis()
    picked = [draw.integer(min(size, 1), size) for size in shape]
    picked[axis] = draw.integer(1, 7)
    return case(draw.tensor(shape), draw.indices(shape[axis], picked), axis=axis)


@builds("GatherND")
def _(draw: Draw) -> Case:
    batch = [2] * draw.integer(0, 2 * (draw.version >= 12))
    indexed, picked = np.array(draw.integers(draw.integer(1, 2), 1, 3)), draw.small_shape(most=2)
    indices = draw.index_type(draw.rng.integers(-indexed, indexed, [*batch, *picked, len(indexed)]))
    return case(draw.tensor([*batch, *indexed, *draw.pick([], [2])]), indices, batch_dims=len(batch) or None)


def _scatter_reduction(draw: Draw) -> str | None:
    if draw.version < 16 or not ("int" in draw.type_name or draw.floating):
        return None
    return draw.pick(*(None, "add", "mul", "max", "min", "mean")[: {16: 3, 18: 5}.get(draw.version)])


@builds("Scatter ScatterElements")
def _(draw: Draw) -> Case:
    (shape, axis), reduction = draw.filled_axis(), _scatter_reduction(draw)
    picked = [draw.integer(min(size, 1), size) for size in shape]
    picked[axis] = 3 if reduction else 1
    indices = draw.indices(shape[axis], picked)
    return case(draw.tensor(shape), indices, draw.tensor(picked), axis=axis, reduction=reduction)


@builds("ScatterND")
def _(draw: Draw) -> Case:
    indexed, rest, reduction = (
        np.array(draw.integers(draw.integer(1, 2), 1, 3)),
        draw.small_shape(most=2),
        _scatter_reduction(draw),
    )
    picked = [3] if reduction else draw.pick([], [1])
    indices = draw.rng.integers(-indexed, indexed, [*picked, len(indexed)])
    return case(draw.tensor([*indexed, *rest]), indices, draw.tensor(picked + rest), reduction=reduction)


@builds("TensorScatter")
def _(draw: Draw) -> Case:
    rest, mode = draw.small_shape(most=2), draw.pick("linear", "circular")
    starts = draw.pick(None, draw.rng.integers(0, 3 if mode == "linear" else 9, 2))
    return case(draw.tensor([2, 5, *rest]), draw.tensor([2, 3, *rest]), starts, axis=1, mode=mode)


@builds("Compress")
def _(draw: Draw) -> Case:
    shape = draw.shape(1)
    axis = draw.pick(None, draw.axis(len(shape)))
    length = draw.integer(0, math.prod(shape) if axis is None else shape[axis])
    return case(draw.tensor(shape), draw.rng.random(length) < 0.6, axis=axis)


@builds("OneHot")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    indices = draw.rng.integers(-5 * (draw.version >= 11), 5, shape).astype(draw.pick("int64", "int64", "float32"))
    return case(indices, np.array(3, indices.dtype), draw.tensor([2]), axis=draw.axis(len(shape) + 1))


@builds("DepthToSpace SpaceToDepth")
def _(draw: Draw) -> Case:
    size, (batch, channels, height, width) = draw.integer(1, 3), draw.shape(4, 4)
    deep = draw.schema.op_type == "DepthToSpace"
    shape = [batch, channels * size**2, height, width] if deep else [batch, channels, height * size, width * size]
    return case(
        draw.tensor(shape), blocksize=size, mode=draw.pick("DCR", "CRD") if "mode" in draw.schema.attributes else None
    )


@builds("ReverseSequence")
def _(draw: Draw) -> Case:
    shape, time = draw.shape(2), draw.integer(0, 1)
    lengths = draw.rng.integers(0, shape[time] + 1, shape[1 - time])
    return case(draw.tensor(shape), lengths, time_axis=time, batch_axis=1 - time)


@builds("Trilu")
def _(draw: Draw) -> Case:
    x = draw.tensor(draw.shape(2))
    return case(x, draw.pick(None, np.array(draw.integer(-5, 5))), upper=draw.flag("upper"))


@builds("EyeLike")
def _(draw: Draw) -> Case:
    return case(draw.tensor(draw.shape(2, 2)), k=draw.integer(-4, 4), dtype=draw.pick(None, onnx.TensorProto.INT32))


@builds("ConstantOfShape")
def _(draw: Draw) -> Case:
    return case(np.array(draw.shape(), np.int64), value=onnx.numpy_helper.from_array(draw.tensor([1])))


@builds("Range")
def _(draw: Draw) -> Case:
    return case(
        draw.coarse(()), draw.coarse(()), draw.coarse((), positive=True) * np.array(draw.pick(1, -1), draw.dtype)
    )
