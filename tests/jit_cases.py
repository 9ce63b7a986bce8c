"""Seeded cases of odd shapes for each of cpu-jit's kernels. A generator gives a one-node model and its feeds."""

import numpy as np
from onnx import numpy_helper

from support import node_model

GENERATORS = {}
NUMBERS = ("float32", "float64", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64")
ELEMENTS = (*NUMBERS, "bool", "float16")


def cases(*op_types):
    def register(function):
        GENERATORS.update(dict.fromkeys(op_types, function))
        return function

    return register


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def several(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def size(self):
        return self.one(1, 2, 3, 5, 7, 8, 13, 16, 17, 31, 33, 48, 65, 70)

    def shape(self, least_rank=0):
        shape = self.several(self.between(least_rank, 5), 1, 4)
        for _ in range(2 if shape else 0):
            shape[self.between(0, len(shape) - 1)] = self.size()
        if shape and self.between(0, 11) == 0:
            shape[self.between(0, len(shape) - 1)] = 0
        return shape

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        return [self.one(size, size, 1) for size in shape[self.one(0, self.between(0, len(shape))) :]]

    def array(self, shape, dtype="float32", scale=1.0):
        if "float" in dtype:
            return np.asarray(self.rng.standard_normal(shape) * scale, dtype)
        return np.asarray(
            self.rng.integers(0, 2, shape) if dtype == "bool" else self.rng.integers(-128, 128, shape)
        ).astype(dtype)

    def axis(self, shape):
        return self.between(-len(shape), len(shape) - 1)

    def window(self, rank, dilated=True):
        kernel, dilations = (
            self.several(rank, 1, self.one(3, 3, 5, 9)),
            self.several(rank, 1, self.one(1, 1, 2, 7) if dilated else 1),
        )
        attributes = {"strides": self.several(rank, 1, self.one(1, 2, 3)), "dilations": dilations}
        attributes["pads"] = [self.between(0, taps - 1) for taps in kernel * 2]
        size = [(taps - 1) * step + self.one(1, 2, 6, 11, 21, 210 // rank**3) for taps, step in zip(kernel, dilations)]
        return kernel, size, attributes


@cases(
    *[
        "Exp",
        "Expm1",
        "Erf",
        "Sin",
        "Cos",
        "Sigmoid",
        "Tanh",
        "Softplus",
        "Elu",
        "Selu",
        "HardSigmoid",
        "HardSwish",
        "Softsign",
        "LeakyRelu",
    ]
)
@cases(*["Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Log", "Log1p", "IsNaN"])
def unary_float(op_type, draw):
    return node_model(op_type, [draw.array(draw.shape(), scale=3)], opset=29)


@cases("Neg", "Abs", "Relu")
def unary_signed(op_type, draw):
    return node_model(op_type, [draw.array(draw.shape(), draw.one("float32", "float16", "float64", "int8", "int64"))])


@cases("Gelu")
def gelu(op_type, draw):
    return node_model(op_type, [draw.array(draw.shape(), scale=3)], approximate=draw.one("none", "tanh"))


@cases(
    *[
        "Add",
        "Sub",
        "Mul",
        "Less",
        "LessOrEqual",
        "Greater",
        "GreaterOrEqual",
        "Equal",
        "Max",
        "Min",
        "Div",
        "Sum",
        "PRelu",
        "And",
        "Or",
        "Xor",
        "Not",
        "Pow",
    ]
)
def broadcasting(op_type, draw):
    dtype = "bool" if op_type in ("And", "Or", "Xor", "Not") else draw.one(*NUMBERS)
    dtype = "float32" if op_type in ("Div", "Sum", "PRelu", "Pow") else dtype
    shape, count = draw.shape(), {"Not": 1, "Sum": 3, "Max": 3}.get(op_type, 2)
    inputs = [
        draw.array(shape if op_type == "PRelu" and not at else draw.narrower(shape), dtype) for at in range(count)
    ]
    if op_type == "Pow":
        inputs[1] = draw.one(inputs[1], np.float32(2), np.float32(3))
    return node_model(op_type, inputs)


@cases("Where")
def where(op_type, draw):
    shape, dtype = draw.shape(), draw.one(*ELEMENTS)
    return node_model(op_type, [draw.array(draw.narrower(shape), each) for each in ("bool", dtype, dtype)])


@cases("Clip")
def clip(op_type, draw):
    x = draw.array(draw.shape())
    if draw.one(0, 1):
        return node_model(op_type, [x], opset=9, min=-0.5)
    return node_model(op_type, [x, draw.one(None, np.float32(-0.5)), np.float32(0.7)])


@cases("Cast")
def cast(op_type, draw):
    to = numpy_helper.from_array(
        np.zeros((), draw.one("bool", "float16", "float32", "int8", "int32", "int64", "float64"))
    ).data_type
    return node_model(
        op_type, [draw.array(draw.shape(), draw.one("float32", "int8", "uint8", "int64", "bool"), 30)], to=to
    )


@cases(
    *[
        "Identity",
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Transpose",
        "Expand",
        "Slice",
        "Split",
        "Concat",
        "Gather",
        "Tile",
        "Pad",
    ]
)
def movement(op_type, draw):
    shape, dtype = draw.shape(1), draw.one(*ELEMENTS)
    x, axis, rank = draw.array(shape, dtype), draw.axis(shape), len(shape)
    size, cut = shape[axis], draw.between(0, shape[axis])
    mode = draw.one("constant", "edge", "reflect", "wrap") if x.size else "constant"
    others, attributes = {
        "Identity": ([], {}),
        "Reshape": ([shape[::-1]], {"allowzero": 1}),
        "Flatten": ([], {"axis": axis}),
        "Squeeze": ([], {}),
        "Unsqueeze": ([[axis]], {}),
        "Transpose": ([], {"perm": draw.rng.permutation(rank).tolist()}),
        "Expand": ([[2, *(3 if dim == 1 else 1 for dim in shape)]], {}),
        "Slice": ([[draw.between(-80, 80)], [draw.one(-99, 99, 3)], [axis], [draw.one(1, 2, -1, -3)]], {}),
        "Split": ([[cut, size - cut]], {"axis": axis, "outputs": 2}),
        "Concat": ([x.take(range(cut), axis), x], {"axis": axis}),
        "Gather": ([draw.rng.integers(-size, size or 1, draw.one((), (9,), (2, 3)) if size else 0)], {"axis": axis}),
        "Tile": ([draw.several(rank, 1, 2)], {}),
        "Pad": ([draw.several(2 * rank, 0, 2), draw.array((), dtype)], {"mode": mode}),
    }[op_type]
    return node_model(op_type, [x, *others], **attributes)


@cases("ConstantOfShape")
def constant_of_shape(op_type, draw):
    value = numpy_helper.from_array(draw.array([1], draw.one(*ELEMENTS)))
    return node_model(op_type, [np.array(draw.shape(2), np.int64)], value=value)


@cases("DepthToSpace")
def depth_to_space(op_type, draw):
    block = draw.between(1, 3)
    x = draw.array([draw.between(1, 3), draw.one(1, 3, 9) * block**2, draw.size(), draw.size()])
    return node_model(op_type, [x], blocksize=block, mode=draw.one("DCR", "CRD"))


@cases("Resize", "Upsample")
def resize(op_type, draw):
    x = draw.array([2, draw.size(), draw.between(2, 9), draw.between(2, 9)])
    if op_type == "Upsample":
        return node_model(op_type, [x, np.float32([1, 1, 2, 2.5])], opset=9, mode=draw.one("nearest", "linear"))
    sizes = np.array([*x.shape[:2], draw.size(), draw.size()])
    transformation, mode = draw.one("half_pixel", "align_corners", "asymmetric"), draw.one("nearest", "linear", "cubic")
    return node_model(op_type, [x, None, None, sizes], mode=mode, coordinate_transformation_mode=transformation)


@cases("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceSumSquare")
def reduction(op_type, draw):
    shape = draw.shape(1)
    axes = draw.rng.permutation(len(shape))[: draw.between(0, len(shape))]
    return node_model(op_type, [draw.array(shape), axes], keepdims=draw.one(0, 1))


@cases("GlobalAveragePool", "GlobalMaxPool")
def global_pool(op_type, draw):
    return node_model(op_type, [draw.array([2, *(draw.size() for _ in range(draw.between(2, 3)))])])


@cases("Softmax", "LogSoftmax")
def softmax(op_type, draw):
    shape = draw.shape(1)
    return node_model(op_type, [draw.array(shape, scale=4)], opset=draw.one(11, 13), axis=draw.axis(shape))


@cases("LayerNormalization", "RMSNormalization")
def layer_norm(op_type, draw):
    shape = draw.shape(1)
    axis = draw.axis(shape)
    parameters = [
        draw.array(draw.narrower(shape[axis:])) for _ in range(1 if op_type[0] == "R" else draw.between(1, 2))
    ]
    return node_model(op_type, [draw.array(shape), *parameters], opset=23, axis=axis, epsilon=0.01)


@cases("BatchNormalization", "InstanceNormalization")
def channel_norm(op_type, draw):
    x = draw.array([2, *(draw.size() for _ in range(draw.between(2, 3)))])
    parameters = [abs(draw.array(x.shape[1])) + 0.1 for _ in range(4 if op_type[0] == "B" else 2)]
    return node_model(op_type, [x, *parameters], epsilon=0.01)


@cases("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul(op_type, draw):
    rows, depth, columns = (draw.one(draw.size(), draw.size(), draw.size(), 0, 203) for _ in range(3))
    batch = draw.several(draw.between(0, 4), 1, 3)
    a_shape = draw.one([*draw.narrower(batch), rows, depth], [*batch, rows, depth], [depth])
    if op_type != "MatMul":
        return _quantized(op_type, draw, a_shape, [depth, columns], columns)
    b_shape, dtype = (
        draw.one([*draw.narrower(batch), depth, columns], [depth, columns], [depth]),
        draw.one("float32", "float32", "float16"),
    )
    return node_model(op_type, [draw.array(a_shape, dtype), draw.array(b_shape, dtype)], constant=draw.one((), (1,)))


def _quantized(op_type, draw, x_shape, w_shape, columns, **attributes):
    x_type, w_type, each = draw.one("uint8", "int8"), draw.one("uint8", "int8"), draw.one((), (columns,))
    x, w, x_zero, w_zero = (
        draw.array(x_shape, x_type),
        draw.array(w_shape, w_type),
        draw.array((), x_type),
        draw.array(each, w_type),
    )
    if op_type.endswith("Integer"):
        return node_model(op_type, [x, w, x_zero, w_zero], constant=(1, 3), **attributes)
    scale = np.float32(0.03)
    inputs = [x, scale, x_zero, w, abs(draw.array(each, scale=0.01)), w_zero, scale * 20, draw.array((), x_type)]
    bias = [draw.array([columns], "int32")] if "Conv" in op_type else []
    return node_model(op_type, [*inputs, *bias], constant=(3, 5), **attributes)


@cases("Gemm")
def gemm(op_type, draw):
    rows, depth, columns, flip_a, flip_b = draw.size(), draw.size(), draw.size(), draw.one(0, 1), draw.one(0, 1)
    a, b = draw.array([rows, depth][:: 1 - 2 * flip_a]), draw.array([depth, columns][:: 1 - 2 * flip_b])
    attributes = {"transA": flip_a, "transB": flip_b, "alpha": draw.one(1.0, 0.5), "beta": draw.one(1.0, -2.0)}
    return node_model(
        op_type, [a, b, draw.array(draw.narrower([rows, columns]))], constant=draw.one((), (1,)), **attributes
    )


@cases("MatMulNBits")
def matmul_n_bits(op_type, draw):
    bits, block, blocks, columns = draw.one(2, 4, 4, 8), draw.one(16, 32, 128), draw.between(1, 3), draw.size()
    zero_points = draw.one(None, draw.array([columns, -(-blocks * bits // 8)], "uint8"), draw.array([columns, blocks]))
    a, fields = (
        draw.array([*draw.one([1], [3], [2, 7]), blocks * block]),
        draw.array([columns, blocks, block * bits // 8], "uint8"),
    )
    inputs = [a, fields, draw.array([columns, blocks], scale=2.0**-bits), zero_points, None, draw.array([columns])]
    attributes = {"K": blocks * block, "N": columns, "bits": bits, "block_size": block}
    return node_model(op_type, inputs, domain="com.microsoft", opset=1, constant=(1, 2, 3), **attributes)


@cases("Conv", "ConvTranspose", "ConvInteger", "QLinearConv")
def convolution(op_type, draw):
    kernel, size, attributes = draw.window(draw.between(1, 2))
    groups, channels, columns = draw.one(
        *[(1, draw.size(), draw.size())] * 2, (draw.size(), 1, 1), (3, *draw.several(2, 1, 9))
    )
    if op_type == "Conv" and draw.between(0, 3) == 0:  # Winograd's kind
        kernel, size, attributes = [3, 3], draw.several(2, 13, 30), {"pads": draw.several(4, 0, 2)}
        groups, channels, columns = 1, draw.one(16, 19, 40), draw.size()
    x_shape = [draw.between(1, 2), groups * channels, *size]
    w_shape = (
        [groups * channels, columns, *kernel] if op_type == "ConvTranspose" else [groups * columns, channels, *kernel]
    )
    if op_type in ("ConvInteger", "QLinearConv"):
        return _quantized(op_type, draw, x_shape, w_shape, groups * columns, group=groups, **attributes)
    if op_type == "ConvTranspose":
        attributes["output_padding"] = [draw.between(0, stride - 1) for stride in attributes["strides"]]
    inputs = [draw.array(x_shape), draw.array(w_shape), draw.one(None, draw.array([groups * columns]))]
    return node_model(op_type, inputs, constant=(1,), group=groups, **attributes)


@cases("MaxPool", "AveragePool")
def pool(op_type, draw):
    kernel, size, attributes = draw.window(draw.between(1, 2))
    if op_type == "AveragePool":
        attributes["count_include_pad"] = draw.one(0, 1)
    return node_model(
        op_type, [draw.array([2, draw.size(), *size])], kernel_shape=kernel, ceil_mode=draw.one(0, 1), **attributes
    )


@cases("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
def quantization(op_type, draw):
    shape, dtype = draw.shape(1), draw.one("uint8", "int8", "int16")
    if op_type.startswith("Dynamic"):
        return node_model(op_type, [draw.array(shape)], outputs=3)
    axis = draw.axis(shape)
    each = draw.one((), (shape[axis],))
    x = draw.array(shape, "float32" if op_type == "QuantizeLinear" else dtype)
    return node_model(op_type, [x, abs(draw.array(each, scale=0.02)), draw.array(each, dtype)], axis=axis)


@cases("Attention")
def attention(op_type, draw):
    batch, heads, group, past = draw.between(1, 2), draw.between(1, 3), draw.between(1, 2), draw.one(0, draw.size())
    queries, keys, depth, value_depth = (draw.size() for _ in range(4))
    shapes = [[batch, heads * group, queries, depth], [batch, heads, keys, depth], [batch, heads, keys, value_depth]]
    q, k, v = map(draw.array, shapes)
    mask_shape = [
        *draw.narrower([batch, heads * group, queries]),
        draw.one(past + keys, past + keys, draw.between(1, past + keys)),
    ]
    mask = draw.one(None, draw.array(mask_shape), draw.array(mask_shape, "bool"))
    cache = [draw.array([batch, heads, past, size]) for size in (depth, value_depth)] if past else []
    attributes = {"is_causal": draw.one(0, 1), "outputs": 3 if past else 1}
    if draw.one(0, 1):
        q, k, v = (x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in (q, k, v))
        attributes.update(q_num_heads=heads * group, kv_num_heads=heads)
    return node_model(op_type, [q, k, v, mask, *cache], opset=24, **attributes)


@cases("LSTM", "GRU")
def recurrent(op_type, draw):
    steps, batch, features, units, layout = (
        draw.between(1, 5),
        draw.one(1, 3, 14),
        draw.size(),
        draw.size(),
        draw.one(0, 1),
    )
    direction, gates, states = (
        draw.one("forward", "reverse", "bidirectional"),
        *((4, 2) if op_type == "LSTM" else (3, 1)),
    )
    count = 2 if direction == "bidirectional" else 1
    weights = [draw.array([count, gates * units, size], scale=0.3) for size in (features, units)]
    lengths = draw.one(None, np.int32(draw.several(batch, 0, steps)))
    initial = [draw.one(None, draw.array([*[count, batch][:: 1 - 2 * layout], units])) for _ in range(states)]
    inputs = [
        draw.array([*[steps, batch][:: 1 - 2 * layout], features]),
        *weights,
        draw.array([count, 2 * gates * units]),
        lengths,
        *initial,
    ]
    attributes = {} if op_type == "LSTM" else {"linear_before_reset": draw.one(0, 1)}
    return node_model(
        op_type,
        inputs,
        outputs=1 + states,
        constant=(1, 2, 3),
        direction=direction,
        layout=layout,
        hidden_size=units,
        **attributes,
    )
