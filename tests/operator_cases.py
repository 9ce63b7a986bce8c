"""Random valid nodes of the general ai.onnx operators, for any version, element type and kind of shape."""

import zlib
from typing import NamedTuple

import numpy as np
import onnx

import support
from opdock._ir.catalog import Catalog
from opdock._ir.types import dtype_from_name
from opdock.plugin import dtype_to_onnx

BUILDERS = {}


class Case(NamedTuple):
    inputs: list
    attributes: dict
    outputs: int = 1


def case(*inputs, outputs=1, **attributes):
    return Case(list(inputs), {name: value for name, value in attributes.items() if value is not None}, outputs)


class Draw:
    """The choices of one case. `form` is "full", "scalar" (the lowest rank allowed) or "empty".

    Equal seeds give equal choices and values for every `stored` type, so that types can be compared.
    """

    def __init__(self, schema, type_name, form, seed, stored=None):
        self.schema, self.version, self.form = schema, schema.since_version, form
        self.type_name, self.dtype = type_name, dtype_from_name(stored or type_name)
        self.rng = np.random.default_rng([zlib.crc32(f"{schema.op_type}{self.version}{type_name}".encode()), seed])

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def flag(self, name):
        """0 or 1 for an attribute, or None at a version that lacks it."""
        return self.integer(0, 1) if name in self.schema.attributes else None

    def shape(self, least=0, most=4):
        if self.form == "scalar":
            return self.rng.integers(1, 5, least).tolist()
        shape = self.rng.integers(1, 5, self.integer(max(least, 1), most)).tolist()
        if self.form == "empty":
            shape[self.integer(0, len(shape) - 1)] = 0
        return shape

    def broadcastable(self, shape):
        return [self.pick(size, size, 1) for size in shape[self.integer(0, len(shape)) :]]

    def axis(self, rank, negative_since=11):
        return self.integer(-rank if self.version >= negative_since else 0, rank - 1)

    def axes(self, rank, negative_since=11):
        axes = self.rng.permutation(rank)[: self.integer(min(rank, 1), rank)].tolist()
        return [axis - rank * self.integer(0, self.version >= negative_since) for axis in axes]

    def indices(self, size, shape, negative_since=11):
        low = -size if self.version >= negative_since else 0
        return self.index_type(self.rng.integers(low, max(size, 1), shape))

    def index_type(self, values):
        return np.asarray(values, self.pick("int32", "int64") if "Tind" in self.schema.types else "int64")

    def tensor(self, shape, positive=False):
        """Small values, with ties among them."""
        name, numbers = self.type_name, self.rng.integers(1 if positive else -5, 6, shape)
        if name == "string":
            numbers = np.abs(numbers)
            values = numbers.astype(str) if self.dtype.kind == "O" else numbers
        elif name == "bool":
            values = numbers > 0
        else:
            numbers = np.abs(numbers) if name.startswith("u") or "e8m0" in name else numbers
            values = np.asarray(numbers * 0.375 if "float" in name else numbers).astype(name)
            values = values if self.dtype.kind == "c" else values.real.astype(np.float64)
        return np.asarray(values).astype(self.dtype)

    def given(self, x, since, **arguments):
        """(inputs, attributes) with the lists as inputs from version `since` on, and as attributes before."""
        if self.version < since:
            return [x], {name: value or None for name, value in arguments.items()}
        return [x, *(None if value is None else np.array(value, np.int64) for value in arguments.values())], {}

    def model(self, constant=False):
        """The model and its feeds. With `constant`, all inputs but the first are initializers."""
        inputs, attributes, outputs = BUILDERS[self.schema.op_type](self)
        positions = range(1, len(inputs)) if constant else ()
        return support.node_model(
            self.schema.op_type, inputs, outputs=outputs, opset=self.version, constant=positions, **attributes
        )


def schemas():
    return [schema for schema in Catalog() if not schema.domain and schema.op_type in BUILDERS]


def type_names(schema):
    """The tensor types allowed for the operator's data."""
    position = {"Where": 1, "OneHot": 2}.get(schema.op_type, 0)
    parameter = (
        schema.output_parameters[0] if schema.op_type == "ConstantOfShape" else schema.input_parameters[position]
    )
    return sorted(name for name in schema.allowed(parameter.constraint) if "(" not in name)


def builds(op_types):
    def register(builder):
        BUILDERS.update(dict.fromkeys(op_types.split(), builder))
        return builder

    return register


@builds("Abs Asinh Atan BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Identity IsNaN Mish Neg NonZero Not")
@builds("Relu Round Sigmoid Sign Sin Sinh Size Softplus Softsign Tan Tanh")
@builds("Acos Acosh Asin Atanh Log Log1p Reciprocal Sqrt")
def _(draw):
    return case(draw.tensor(draw.shape(), positive=draw.type_name == "string"))  # "0" is not a zero


@builds("Celu Elu HardSigmoid LeakyRelu Selu Shrink Swish ThresholdedRelu")
def _(draw):
    names = sorted({"alpha", "beta", "gamma", "bias", "lambd"}.intersection(draw.schema.attributes))
    return case(draw.tensor(draw.shape()), **{name: draw.pick(None, 0.25, 1.0, 1.5) for name in names})


@builds("IsInf")
def _(draw):
    x = draw.tensor(draw.shape())
    if draw.type_name in ("float16", "bfloat16", "float32", "float64", "float8_e5m2"):
        x = np.asarray(x.astype(np.float64) + draw.rng.choice([0, np.inf, -np.inf], x.shape)).astype(x.dtype)
    return case(x, detect_negative=draw.flag("detect_negative"), detect_positive=draw.flag("detect_positive"))


@builds("Gelu GeGLU SwiGLU")
def _(draw):
    shape = draw.shape()
    options = {"alpha": 1.5} if draw.schema.op_type == "SwiGLU" else {"approximate": draw.pick("none", "tanh")}
    return case(*(draw.tensor(shape) for _ in draw.schema.inputs), **options)


@builds("Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual")
@builds("Mod Mul Or Pow Sub Xor")
def _(draw):
    op_type, shape = draw.schema.op_type, draw.shape()
    positive = op_type in ("BitShift", "Div", "Mod", "Pow")
    if draw.version < 7:
        start = draw.integer(0, len(shape))
        part = shape[start : draw.integer(start, len(shape))]
        return case(draw.tensor(shape), draw.tensor(part, positive), broadcast=1, axis=start if part else None)
    if op_type == "Pow" and (draw.version, draw.type_name) == (13, "bfloat16"):  # which the exponent cannot be
        return case(draw.tensor(shape), np.array(2))
    shapes = [shape, draw.broadcastable(shape)][:: draw.pick(1, -1)]
    return case(
        draw.tensor(shapes[0]),
        draw.tensor(shapes[1], positive),
        fmod=(draw.flag("fmod") or int("float" in draw.type_name and draw.version < 28)) if op_type == "Mod" else None,
        direction=draw.pick("LEFT", "RIGHT") if op_type == "BitShift" else None,
    )


@builds("Max Mean Min Sum")
def _(draw):
    shape = draw.shape()
    return case(
        *(draw.tensor(draw.broadcastable(shape) if draw.version >= 8 else shape) for _ in range(draw.integer(0, 2))),
        draw.tensor(shape),
    )


@builds("PRelu")
def _(draw):
    shape = draw.shape()
    return case(draw.tensor(shape), draw.tensor(draw.broadcastable(shape) if draw.version >= 7 else shape[1:2]))


@builds("Where")
def _(draw):
    shape = draw.shape()
    condition = draw.rng.random(draw.broadcastable(shape)) < 0.5
    return case(condition, draw.tensor(shape), draw.tensor(draw.broadcastable(shape)))


@builds("Clip")
def _(draw):
    x = draw.tensor(draw.shape())
    if draw.version < 11:
        return case(x, min=draw.pick(None, -0.5, 1.0), max=draw.pick(None, 0.5))
    return case(x, draw.pick(None, draw.tensor(())), draw.pick(None, draw.tensor(())))


@builds("Cast CastLike")
def _(draw):
    x, target = draw.tensor(draw.shape()), np.dtype(draw.pick("float32", "float16", "float64", "int8", "int64"))
    if draw.schema.op_type == "CastLike":
        return case(x, np.zeros(1, target))
    code = dtype_to_onnx(target)
    return case(x, to=code if draw.version >= 6 else onnx.TensorProto.DataType.Name(code))


@builds("Dropout")
def _(draw):
    return case(draw.tensor(draw.shape()), outputs=1 + (draw.version >= 12), is_test=1 if draw.version < 7 else None)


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


def _with_filled_axis(draw, negative_since=11):
    """A shape, and an axis of it that is not empty."""
    shape = draw.shape(most=3)
    axis = draw.axis(len(shape) + 1, negative_since)
    shape.insert(axis % (len(shape) + 1), draw.integer(1, 6))
    return shape, axis


@builds("ArgMax ArgMin")
def _(draw):
    shape, axis = _with_filled_axis(draw)
    return case(
        draw.tensor(shape), axis=axis, keepdims=draw.flag("keepdims"), select_last_index=draw.flag("select_last_index")
    )


@builds("TopK")
def _(draw):
    shape, axis = _with_filled_axis(draw)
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


@builds("Shape")
def _(draw):
    bounds = {"start": draw.integer(-6, 6), "end": draw.pick(None, draw.integer(-6, 6))} if draw.version >= 15 else {}
    return case(draw.tensor(draw.shape()), **bounds)


@builds("Reshape")
def _(draw):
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
def _(draw):
    shape = draw.shape()
    return case(draw.tensor(shape), axis=draw.integer(-len(shape) * (draw.version >= 11), len(shape)))


@builds("Squeeze")
def _(draw):
    shape = draw.shape()
    axes = draw.axes(len(shape) + 1)[:1]
    shape.insert(axes[0] % (len(shape) + 1), 1)
    inputs, attributes = draw.given(draw.tensor(shape), 13, axes=draw.pick(None, axes))
    return case(*inputs, **attributes)


@builds("Unsqueeze")
def _(draw):
    shape = draw.shape()
    rank = len(shape) + 2
    axes = [axis - rank * draw.integer(0, draw.version >= 11) for axis in draw.rng.permutation(rank)[:2].tolist()]
    inputs, attributes = draw.given(draw.tensor(shape), 13, axes=axes)
    return case(*inputs, **attributes)


@builds("Transpose")
def _(draw):
    shape = draw.shape()
    return case(draw.tensor(shape), perm=draw.pick(None, draw.rng.permutation(len(shape)).tolist() or None))


@builds("Expand")
def _(draw):
    shape = draw.shape()
    return case(draw.tensor(draw.broadcastable(shape)), np.array(draw.pick(shape, draw.broadcastable(shape)), np.int64))


@builds("Tile")
def _(draw):
    if draw.version < 6:
        shape = draw.shape(1)
        return case(draw.tensor(shape), np.array(2, draw.dtype), np.array(draw.axis(len(shape)), draw.dtype))
    shape = draw.shape()
    return case(draw.tensor(shape), draw.rng.integers(draw.form != "empty", 4, len(shape)))


@builds("Concat")
def _(draw):
    shape = draw.shape(1)
    axis, parts = draw.axis(len(shape)), []
    for _ in range(draw.integer(1, 3)):
        parts.append(draw.tensor(shape))
        shape[axis] = draw.integer(0, 3)
    return case(*parts, axis=axis)


@builds("Split")
def _(draw):
    shape, count = draw.shape(1), draw.integer(1, 3)
    axis, sizes = draw.axis(len(shape)), draw.pick(None, draw.rng.integers(0, 4, count).tolist())
    uneven = draw.version >= 18 and sizes is None
    shape[axis] = sum(sizes) if sizes else count * 3 - uneven * draw.integer(0, count - 1)
    inputs, attributes = draw.given(draw.tensor(shape), 13, split=sizes)
    return case(*inputs, **attributes, outputs=count, axis=axis, num_outputs=count if uneven else None)


@builds("Slice")
def _(draw):
    shape = draw.shape(1)
    x, axes = draw.tensor(shape), draw.axes(len(shape))
    starts, ends = ([draw.pick(draw.integer(-5, 5), draw.pick(-(2**31), 2**31 - 1)) for _ in axes] for _ in range(2))
    if draw.version < 10:
        return case(x, starts=starts, ends=ends, axes=draw.pick(None, axes))
    starts, ends, axes, steps = draw.index_type([starts, ends, axes, [draw.pick(-2, -1, 1, 1, 3) for _ in axes]])
    return case(x, starts, ends, draw.pick(None, axes), draw.pick(None, steps))


@builds("Pad")
def _(draw):
    mode = draw.pick("constant", "edge", "reflect", "wrap" if draw.version >= 19 else "constant")
    shape = draw.shape(int(draw.version < 11))
    axes = draw.pick(None, draw.axes(len(shape))) if draw.version >= 18 else None
    sizes = shape if axes is None else [shape[axis] for axis in axes]
    begins = [
        draw.integer(-(size > 2 and draw.version > 1), 3 if mode == "constant" else max(size - 1, 0)) for size in sizes
    ]
    pads = begins + [draw.integer(0, max(size - 2, 0)) for size in sizes]
    if draw.version < 11:
        return case(draw.tensor(shape), mode=mode, value=1.5, **{"pads" if draw.version > 1 else "paddings": pads})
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
def _(draw):
    shape = draw.shape(1)
    axes = draw.axes(len(shape))
    sizes = [draw.integer(0, shape[axis] if draw.type_name == "string" else 6) for axis in axes]
    return case(draw.tensor(shape), draw.index_type(sizes), axes=axes)


@builds("Gather")
def _(draw):
    shape, axis = _with_filled_axis(draw, 1)
    return case(draw.tensor(shape), draw.indices(shape[axis], draw.pick([], draw.shape(most=2))), axis=axis)


@builds("GatherElements")
def _(draw):
    shape, axis = _with_filled_axis(draw)
    picked = [draw.integer(min(size, 1), size) for size in shape]
    picked[axis] = draw.integer(1, 7)
    return case(draw.tensor(shape), draw.indices(shape[axis], picked), axis=axis)


@builds("GatherND")
def _(draw):
    batch = [2] * draw.integer(0, 2 * (draw.version >= 12))
    indexed, picked = draw.rng.integers(1, 4, draw.integer(1, 2)), draw.shape(most=2)
    indices = draw.index_type(draw.rng.integers(-indexed, indexed, [*batch, *picked, len(indexed)]))
    return case(draw.tensor([*batch, *indexed, *draw.pick([], [2])]), indices, batch_dims=len(batch) or None)


def _scatter_reduction(draw):
    if draw.version < 16 or not ("int" in draw.type_name or "float" in draw.type_name):
        return None
    return draw.pick(*(None, "add", "mul", "max", "min", "mean")[: {16: 3, 18: 5}.get(draw.version)])


@builds("Scatter ScatterElements")
def _(draw):
    (shape, axis), reduction = _with_filled_axis(draw), _scatter_reduction(draw)
    picked = [draw.integer(min(size, 1), size) for size in shape]
    picked[axis] = 3 if reduction else 1
    indices = draw.indices(shape[axis], picked)
    return case(draw.tensor(shape), indices, draw.tensor(picked), axis=axis, reduction=reduction)


@builds("ScatterND")
def _(draw):
    indexed, rest, reduction = draw.rng.integers(1, 4, draw.integer(1, 2)), draw.shape(most=2), _scatter_reduction(draw)
    picked = [3] if reduction else draw.pick([], [1])
    indices = draw.rng.integers(-indexed, indexed, [*picked, len(indexed)])
    return case(draw.tensor([*indexed, *rest]), indices, draw.tensor(picked + rest), reduction=reduction)


@builds("TensorScatter")
def _(draw):
    rest, mode = draw.shape(most=2), draw.pick("linear", "circular")
    starts = draw.pick(None, draw.rng.integers(0, 3 if mode == "linear" else 9, 2))
    return case(draw.tensor([2, 5, *rest]), draw.tensor([2, 3, *rest]), starts, axis=1, mode=mode)


@builds("Compress")
def _(draw):
    shape = draw.shape(1)
    axis = draw.pick(None, draw.axis(len(shape)))
    length = draw.integer(0, np.prod(shape) if axis is None else shape[axis])
    return case(draw.tensor(shape), draw.rng.random(length) < 0.6, axis=axis)


@builds("OneHot")
def _(draw):
    shape = draw.shape()
    indices = draw.rng.integers(-5 * (draw.version >= 11), 5, shape).astype(draw.pick("int64", "int64", "float32"))
    return case(indices, np.array(3, indices.dtype), draw.tensor([2]), axis=draw.axis(len(shape) + 1))


@builds("DepthToSpace SpaceToDepth")
def _(draw):
    size, (batch, channels, height, width) = draw.integer(1, 3), draw.shape(4)
    deep = draw.schema.op_type == "DepthToSpace"
    shape = [batch, channels * size**2, height, width] if deep else [batch, channels, height * size, width * size]
    return case(
        draw.tensor(shape), blocksize=size, mode=draw.pick("DCR", "CRD") if "mode" in draw.schema.attributes else None
    )


@builds("ReverseSequence")
def _(draw):
    shape, time = draw.shape(2), draw.integer(0, 1)
    lengths = draw.rng.integers(0, shape[time] + 1, shape[1 - time])
    return case(draw.tensor(shape), lengths, time_axis=time, batch_axis=1 - time)


@builds("Trilu")
def _(draw):
    x = draw.tensor(draw.shape(2))
    return case(x, draw.pick(None, np.array(draw.integer(-5, 5))), upper=draw.flag("upper"))


@builds("EyeLike")
def _(draw):
    return case(draw.tensor(draw.shape(2, 2)), k=draw.integer(-4, 4), dtype=draw.pick(None, onnx.TensorProto.INT32))


@builds("ConstantOfShape")
def _(draw):
    return case(np.array(draw.shape(), np.int64), value=onnx.numpy_helper.from_array(draw.tensor([1])))


@builds("Range")
def _(draw):
    return case(
        draw.tensor(()), draw.tensor(()), draw.tensor((), positive=True) * np.array(draw.pick(1, -1), draw.dtype)
    )
