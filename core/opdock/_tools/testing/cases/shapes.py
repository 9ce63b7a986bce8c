"""Cases of the operators that reshape, cut, join and pad."""

import numpy as np

from opdock._tools.testing.cases.draw import Attributes, Case, Draw, builds, case


@builds("Shape")
def _(draw: Draw) -> Case:
    bounds: Attributes = (
        {"start": draw.integer(-6, 6), "end": draw.pick(None, draw.integer(-6, 6))} if draw.version >= 15 else {}
    )
    return case(draw.tensor(draw.shape()), **bounds)


@builds("Reshape")
def _(draw: Draw) -> Case:
    shape, allowzero = draw.shape(), draw.flag("allowzero")
    target = [*(shape if 0 in shape and not allowzero else draw.rng.permutation(shape).tolist()), 1]
    position = draw.integer(0, len(target) - 1)
    if 0 not in shape:
        target[position] = (
            0 if target[position : position + 1] == shape[position : position + 1] and not allowzero else -1
        )
    inputs, attributes = draw.given(draw.tensor(shape), 5, shape=target)
    return case(*inputs, **attributes, allowzero=allowzero)


@builds("Flatten")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    return case(draw.tensor(shape), axis=draw.integer(-len(shape) * (draw.version >= 11), len(shape)))


@builds("Squeeze")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    axes = draw.axes(len(shape) + 1)[:1]
    shape.insert(axes[0] % (len(shape) + 1), 1)
    inputs, attributes = draw.given(draw.tensor(shape), 13, axes=draw.pick(None, axes))
    return case(*inputs, **attributes)


@builds("Unsqueeze")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    rank = len(shape) + 2
    axes = [axis - rank * draw.integer(0, draw.version >= 11) for axis in draw.rng.permutation(rank)[:2].tolist()]
    inputs, attributes = draw.given(draw.tensor(shape), 13, axes=axes)
    return case(*inputs, **attributes)


@builds("Transpose")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    return case(draw.tensor(shape), perm=draw.pick(None, draw.rng.permutation(len(shape)).tolist() or None))


@builds("Expand")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    return case(draw.tensor(draw.broadcastable(shape)), np.array(draw.pick(shape, draw.broadcastable(shape)), np.int64))


@builds("Tile")
def _(draw: Draw) -> Case:
    if draw.version < 6:
        shape = draw.shape(1)
        return case(draw.tensor(shape), np.array(2, draw.dtype), np.array(draw.axis(len(shape)), draw.dtype))
    shape = draw.shape()
    return case(draw.tensor(shape), draw.rng.integers(draw.form != "empty", 3 if draw.ragged else 4, len(shape)))


@builds("Concat")
def _(draw: Draw) -> Case:
    shape = draw.shape(1)
    axis, parts = draw.axis(len(shape)), []
    for _ in range(draw.integer(1, 3)):
        parts.append(draw.tensor(shape))
        shape[axis] = draw.integer(0, max(shape[axis], 3))
    return case(*parts, axis=axis)


@builds("Split")
def _(draw: Draw) -> Case:
    shape, count = draw.shape(1), draw.integer(1, 3)
    axis, sizes = draw.axis(len(shape)), draw.pick(None, draw.integers(count, 0, draw.size() + 2))
    uneven = draw.version >= 18 and sizes is None
    shape[axis] = sum(sizes) if sizes else count * 3 - uneven * draw.integer(0, count - 1)
    inputs, attributes = draw.given(draw.tensor(shape), 13, split=sizes)
    return case(*inputs, **attributes, outputs=count, axis=axis, num_outputs=count if uneven else None)


@builds("Slice")
def _(draw: Draw) -> Case:
    shape = draw.shape(1)
    x, axes = draw.tensor(shape), draw.axes(len(shape))
    reach = max(shape) + 1
    starts, ends = (
        [draw.pick(draw.integer(-reach, reach), draw.pick(-(2**31), 2**31 - 1)) for _ in axes] for _ in range(2)
    )
    if draw.version < 10:
        return case(x, starts=starts, ends=ends, axes=draw.pick(None, axes))
    starts, ends, axes, steps = draw.index_type([starts, ends, axes, [draw.pick(-3, -2, -1, 1, 1, 2, 3) for _ in axes]])
    return case(x, starts, ends, draw.pick(None, axes), draw.pick(None, steps))


@builds("Pad")
def _(draw: Draw) -> Case:
    mode = draw.pick("constant", "edge", "reflect", "wrap" if draw.version >= 19 else "constant")
    shape = draw.shape(int(draw.version < 11))
    axes = draw.pick(None, draw.axes(len(shape))) if draw.version >= 18 else None
    sizes = shape if axes is None else [shape[axis] for axis in axes]
    begins = [
        draw.integer(-(size > 2 and draw.version > 1), 3 if mode == "constant" else max(size - 1, 0)) for size in sizes
    ]
    pads = begins + [draw.integer(0, max(size - 2, 0)) for size in sizes]
    if draw.ragged:
        pads = draw.integers(2 * len(sizes), 0, 2)  # which may be wider than the axis
    if draw.version < 11:
        amounts: Attributes = {"pads" if draw.version > 1 else "paddings": pads}
        return case(draw.tensor(shape), mode=mode, value=1.5, **amounts)
    value = (
        draw.tensor(()) if draw.type_name == "string" or "e8m0" in draw.type_name else draw.pick(None, draw.tensor(()))
    )
    return case(
        draw.tensor(shape),
        np.array(pads, np.int64),
        value,
        *([] if axes is None else [draw.index_type(axes)]),
        mode=mode,
    )


@builds("CenterCropPad")
def _(draw: Draw) -> Case:
    shape = draw.shape(1)
    axes = draw.axes(len(shape))
    sizes = [draw.integer(0, shape[axis] if draw.type_name == "string" else 6) for axis in axes]
    return case(draw.tensor(shape), draw.index_type(sizes), axes=axes)
