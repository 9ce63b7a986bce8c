"""Cases of the operators that combine or order along an axis."""

import numpy as np

from opdock._tools.testing.cases.draw import Case, Draw, builds, case


@builds("ReduceMax ReduceMin ReduceProd")
@builds("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSum ReduceSumSquare", sums=True)
def _(draw: Draw) -> Case:
    op_type, shape = draw.schema.op_type, draw.shape(most=5 if draw.ragged else 3)
    axes = draw.pick(None, draw.axes(len(shape)), draw.axes(len(shape)))
    undefined = op_type == "ReduceMean" or (not draw.floating and op_type[6:9] in ("Log", "Max", "Min"))
    if 0 in shape and undefined:
        shape, axes = [*shape, 2], [len(shape)]
    x = (draw.tensor if draw.floating else draw.coarse)(shape, "Log" in op_type)
    inputs, attributes = draw.given(x, 13 if op_type == "ReduceSum" else 18, axes=axes)
    return case(
        *inputs, **attributes, keepdims=draw.flag("keepdims"), noop_with_empty_axes=draw.flag("noop_with_empty_axes")
    )


@builds("ArgMax ArgMin")
def _(draw: Draw) -> Case:
    shape, axis = draw.filled_axis()
    return case(
        draw.tensor(shape), axis=axis, keepdims=draw.flag("keepdims"), select_last_index=draw.flag("select_last_index")
    )


@builds("TopK")
def _(draw: Draw) -> Case:
    shape, axis = draw.filled_axis()
    x, k = draw.tensor(shape), draw.integer(1, shape[axis])
    if draw.version < 10:
        return case(x, outputs=2, k=k, axis=axis)
    return case(x, np.array([k]), outputs=2, axis=axis, largest=draw.flag("largest"))


@builds("Hardmax LogCumSumExp LogSoftmax Softmax")
def _(draw: Draw) -> Case:
    shape = draw.shape(1)
    return case(draw.tensor(shape, spread=4), axis=draw.axis(len(shape)))


@builds("CumProd CumSum", sums=True)
def _(draw: Draw) -> Case:
    shape = draw.shape(1)
    axis = np.array(draw.axis(len(shape)), draw.pick("int32", "int64"))
    return case(draw.tensor(shape), axis, exclusive=draw.flag("exclusive"), reverse=draw.flag("reverse"))


@builds("Unique")
def _(draw: Draw) -> Case:
    shape = draw.shape(most=2)
    axis = draw.pick(None, draw.axis(len(shape))) if shape else None
    return case(draw.coarse(shape, positive=True), outputs=4, axis=axis, sorted=draw.flag("sorted"))


@builds("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _(draw: Draw) -> Case:
    batch, rest, ignored = draw.count(6), [draw.count() for _ in range(draw.integer(0, 2))], draw.pick(None, 1, -100)
    labels = draw.index_type(draw.rng.choice([0, 1, 2, ignored or 0], [batch, *rest]))
    return case(
        draw.tensor([batch, 3, *rest]),
        labels,
        *draw.pick([], [draw.tensor([3], positive=True)]),
        outputs=len(draw.schema.outputs),
        ignore_index=ignored,
        reduction=draw.pick("none", "sum", "mean"),
    )
