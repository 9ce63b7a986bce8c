"""Cases of the operators that combine or order along an axis."""

import numpy as np

from operator_cases.draw import builds, case


@builds("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
@builds("ReduceSumSquare")
def _(draw):
    op_type, shape = draw.schema.op_type, draw.shape(most=3)
    axes = draw.pick(None, draw.axes(len(shape)), draw.axes(len(shape)))
    undefined = op_type == "ReduceMean" or ("float" not in draw.type_name and op_type[6:9] in ("Log", "Max", "Min"))
    if 0 in shape and undefined:
        shape, axes = [*shape, 2], [len(shape)]
    inputs, attributes = draw.given(
        draw.tensor(shape, "Log" in op_type), 13 if op_type == "ReduceSum" else 18, axes=axes
    )
    return case(
        *inputs, **attributes, keepdims=draw.flag("keepdims"), noop_with_empty_axes=draw.flag("noop_with_empty_axes")
    )


@builds("ArgMax ArgMin")
def _(draw):
    shape, axis = draw.filled_axis()
    return case(
        draw.tensor(shape), axis=axis, keepdims=draw.flag("keepdims"), select_last_index=draw.flag("select_last_index")
    )


@builds("TopK")
def _(draw):
    shape, axis = draw.filled_axis()
    x, k = draw.tensor(shape), draw.integer(1, shape[axis])
    if draw.version < 10:
        return case(x, outputs=2, k=k, axis=axis)
    return case(x, np.array([k]), outputs=2, axis=axis, largest=draw.flag("largest"))


@builds("Hardmax LogCumSumExp LogSoftmax Softmax")
def _(draw):
    shape = draw.shape(1)
    return case(draw.tensor(shape), axis=draw.axis(len(shape)))


@builds("CumProd CumSum")
def _(draw):
    shape = draw.shape(1)
    axis = np.array(draw.axis(len(shape)), draw.pick("int32", "int64"))
    return case(draw.tensor(shape), axis, exclusive=draw.flag("exclusive"), reverse=draw.flag("reverse"))


@builds("Unique")
def _(draw):
    shape = draw.shape(most=2)
    axis = draw.pick(None, draw.axis(len(shape))) if shape else None
    return case(draw.tensor(shape, positive=True), outputs=4, axis=axis, sorted=draw.flag("sorted"))
