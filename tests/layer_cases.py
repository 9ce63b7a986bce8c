"""Random valid nodes of the neural-network and quantisation operators, for any version, type and kind of shape."""

import math

import numpy as np
import onnx

import support
from opdock._ir.catalog import Catalog
from operator_cases import Draw, case

_BUILDERS = {}


class LayerDraw(Draw):
    """With the form "empty", one of the sizes that are drawn by `count` is 0."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._zero_in = self.integer(1, 2) if self.form == "empty" else 0

    def count(self, most=3):
        self._zero_in -= 1
        return 0 if self._zero_in == 0 else self.integer(1, most)

    def sizes(self, rank, low, high):
        return self.rng.integers(low, high + 1, rank).tolist()

    def option(self, name, *choices):
        """One of the choices, or None at a version that lacks the attribute."""
        return self.pick(*choices) if name in self.schema.attributes else None

    def maybe(self, value):
        return self.pick(None, value)

    def uniform(self, shape, low, high):
        """Multiples of 1/16, which are exact in every floating-point type."""
        return (self.rng.integers(16 * low, 16 * high + 1, shape) / 16).astype(self.dtype)

    def quantized(self, shape, name=None):
        name = name or self.type_name
        if name not in ("int8", "uint8"):
            return self.tensor(shape)
        return self.rng.integers(np.iinfo(name).min, np.iinfo(name).max + 1, shape).astype(name)

    def scale(self, shape=(), low=0.01):
        return self.rng.uniform(low, 2 * low, shape).astype(np.float32)

    def window(self, rank):
        """A kernel, and attributes whose pads are smaller than it."""
        kernel = self.sizes(rank, 1, 3)
        auto_pad = self.option("auto_pad", None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
        return kernel, {
            "auto_pad": auto_pad,
            "strides": self.maybe(self.sizes(rank, 1, 3)),
            "dilations": None if auto_pad else self.option("dilations", None, self.sizes(rank, 1, 2)),
            "pads": None if auto_pad else self.maybe([self.integer(0, taps - 1) for taps in kernel * 2]),
        }

    def model(self, constant=False):
        inputs, attributes, outputs = _BUILDERS[self.schema.op_type](self)
        if "consumed_inputs" in self.schema.attributes:
            attributes["consumed_inputs"] = [0]
        positions = range(1, len(inputs)) if constant else ()
        return support.node_model(
            self.schema.op_type, inputs, outputs=outputs, opset=self.version, constant=positions, **attributes
        )


def schemas():
    return [schema for schema in Catalog() if not schema.domain and schema.op_type in _BUILDERS]


def builds(op_types):
    def register(builder):
        _BUILDERS.update(dict.fromkeys(op_types.split(), builder))
        return builder

    return register


def _convolution(draw, rank=None):
    """The shapes of the input and the weights, and the attributes."""
    rank = rank or draw.integer(1, 3)
    (kernel, attributes), group = draw.window(rank), draw.pick(1, 1, 2, 3)
    batch, outputs, inputs = draw.count(2), draw.count(), draw.integer(1, 3)
    return (
        [batch, inputs * group, *draw.sizes(rank, 5, 8)],
        [outputs * group, inputs, *kernel],
        attributes | {"group": group},
    )


@builds("Conv")
def _(draw):
    x, w, attributes = _convolution(draw)
    return case(draw.tensor(x), draw.tensor(w), draw.maybe(draw.tensor(w[:1])), **attributes)


@builds("ConvTranspose")
def _(draw):
    x, w, attributes = _convolution(draw)
    outputs, strides = w[0], attributes["strides"] or [1] * len(w[2:])
    w[:2] = x[1], outputs // attributes["group"]
    if draw.integer(0, 3) == 0 and not attributes["auto_pad"]:
        sizes = [
            (size - 1) * stride + taps - draw.integer(0, taps - 1) for size, stride, taps in zip(x[2:], strides, w[2:])
        ]
        attributes |= {"pads": None, "output_shape": sizes}
    elif not attributes["auto_pad"]:
        attributes["output_padding"] = [draw.integer(0, stride - 1) for stride in strides]
    return case(draw.tensor(x), draw.tensor(w), draw.maybe(draw.tensor([outputs])), kernel_shape=w[2:], **attributes)


def _window_counts(size, kernel, attributes):
    rank = len(size)
    pads, strides = attributes["pads"] or [0] * 2 * rank, attributes["strides"] or [1] * rank
    spans = (np.array(kernel) - 1) * (attributes["dilations"] or 1) + 1
    return ((np.array(size) + pads[:rank] + pads[rank:] - spans) // strides + 1).tolist()


@builds("DeformConv")
def _(draw):
    x, w, attributes = _convolution(draw, draw.pick(1, 2, 2, 2, 3))
    groups, output = draw.pick(1, x[1]), _window_counts(x[2:], w[2:], attributes)
    taps = groups * math.prod(w[2:])
    offset, mask = draw.uniform([x[0], taps * len(output), *output], -2, 2), draw.tensor([x[0], taps, *output])
    bias = draw.maybe(draw.tensor(w[:1]))
    return case(draw.tensor(x), draw.tensor(w), offset, bias, draw.maybe(mask), offset_group=groups, **attributes)


@builds("Col2Im")
def _(draw):
    size = draw.sizes(draw.integer(2, 3), 5, 7)
    kernel, attributes = draw.window(len(size))
    shape = [draw.count(), draw.count() * math.prod(kernel), math.prod(_window_counts(size, kernel, attributes))]
    return case(draw.tensor(shape), np.array(size), np.array(kernel), **attributes)


@builds("CausalConvWithState")
def _(draw):
    batch, length, channels, taps = draw.count(), draw.count(6), draw.integer(1, 9), draw.integer(1, 4)
    dilation = draw.option("dilation", 1, 2)
    past = draw.maybe(draw.tensor([batch, channels, (taps - 1) * (dilation or 1)]))
    inputs = (
        draw.tensor([batch, channels, length]),
        draw.tensor([channels, 1, taps]),
        draw.maybe(draw.tensor([channels])),
    )
    return case(*inputs, past, outputs=2, dilation=dilation, activation=draw.pick(None, "silu"))


def _image(draw, rank=None, low=1, high=5):
    return [draw.count(), draw.count(), *draw.sizes(rank or draw.integer(1, 3), low, high)]


@builds("AveragePool LpPool MaxPool")
def _(draw):
    shape = _image(draw, low=5, high=8)
    kernel, attributes = draw.window(len(shape) - 2)
    ceil_mode = None if attributes["auto_pad"] else draw.flag("ceil_mode")
    return case(
        draw.tensor(shape),
        outputs=draw.integer(1, len(draw.schema.outputs)),
        **attributes,
        kernel_shape=kernel,
        ceil_mode=ceil_mode,
        count_include_pad=draw.flag("count_include_pad"),
        storage_order=draw.flag("storage_order"),
        p=_order(draw),
    )


def _order(draw):
    return draw.option("p", *map(float if draw.version == 1 else int, (1, 2, 3)))


@builds("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def _(draw):
    return case(draw.tensor(_image(draw)), p=_order(draw))


@builds("MaxUnpool")
def _(draw):
    shape = _image(draw)
    full, twos = [*shape[:2], *(2 * size for size in shape[2:])], [2] * len(shape[2:])
    indices = draw.rng.permutation(math.prod(full))[: math.prod(shape)].reshape(shape)
    wanted = draw.pick([], [np.array([*full[:-1], full[-1] + 1])])
    return case(draw.tensor(shape), indices, *wanted, kernel_shape=twos, strides=twos)


def _factors(draw):
    depth, rows, columns, batch = draw.count(5), draw.count(), draw.count(), draw.sizes(draw.integer(0, 2), 1, 3)
    a = draw.pick([depth], *[[*draw.broadcastable(batch), rows, depth]] * 3)
    return a, draw.pick([depth], *[[*draw.broadcastable(batch), depth, columns]] * 3)


@builds("MatMul")
def _(draw):
    return case(*map(draw.tensor, _factors(draw)))


@builds("Gemm")
def _(draw):
    depth, rows, columns, trans_a, trans_b = draw.count(), draw.count(), draw.count(), *draw.sizes(2, 0, 1)
    a, b = draw.tensor([rows, depth][:: 1 - 2 * trans_a]), draw.tensor([depth, columns][:: 1 - 2 * trans_b])
    c = draw.tensor(draw.broadcastable([rows, columns]))
    alpha, beta = (draw.pick(None, 2.0, 0.0 if "int" in draw.type_name else -0.5) for _ in range(2))
    c = draw.maybe(c) if draw.version >= 11 else c
    return case(a, b, c, transA=trans_a, transB=trans_b, alpha=alpha, beta=beta, broadcast=draw.option("broadcast", 1))


@builds("GroupedMatMul")
def _(draw):
    rows, picks, depth, columns, transposed = *(draw.count() for _ in range(4)), draw.flag("transB")
    weights = draw.tensor([3, *[depth, columns][:: 1 - 2 * transposed]])
    groups, bias = draw.indices(3, [rows, picks], negative_since=math.inf), draw.maybe(draw.tensor([3, columns]))
    return case(draw.tensor([rows, depth]), weights, groups, bias, transB=transposed)


@builds("Einsum")
def _(draw):
    equation = draw.pick(
        *(
            "ij,jk->ik",
            "bij, bjk -> bki",
            "ii->i",
            "ii",
            "ij->",
            "jI",
            "i,j",
            "i,i",
            "...ij,...jk",
            "...i->...",
            "ij,jk,kb",
        )
    )
    sizes = {letter: draw.count() for letter in "ijkbI."}
    terms = equation.replace(" ", "").replace("...", "..").split("->")[0].split(",")
    return case(*(draw.tensor([sizes[letter] for letter in term]) for term in terms), equation=equation)


@builds("Det")
def _(draw):
    batch, size = draw.pick([], [draw.count()]), draw.count()
    return case(draw.tensor([*batch, size, size]))


@builds("BatchNormalization")
def _(draw):
    shape = _image(draw)[: draw.pick(2, 5, 5)]
    spatial, training = draw.option("spatial", 1, 0) if draw.version == 7 else None, draw.flag("training_mode")
    parameters = [draw.tensor(shape[1:] if spatial == 0 else shape[1:2], positive=index == 3) for index in range(4)]
    return case(
        draw.tensor(shape),
        *parameters,
        outputs=3 if training else 1,
        epsilon=draw.maybe(0.25),
        spatial=spatial,
        training_mode=training,
        is_test=draw.option("is_test", 1),
    )


@builds("GroupNormalization InstanceNormalization")
def _(draw):
    shape, groups = _image(draw, low=2), draw.option("num_groups", 1, 2, 3)
    shape[1] *= groups or 1
    parameters = [groups] if groups and draw.version < 21 else shape[1:2]
    return case(*map(draw.tensor, (shape, parameters, parameters)), epsilon=draw.maybe(0.25), num_groups=groups)


@builds("LayerNormalization RMSNormalization")
def _(draw):
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    parameters = [draw.tensor(draw.pick(shape[axis:], draw.broadcastable(shape))) for _ in draw.schema.inputs[1:]]
    return case(draw.tensor(shape), *parameters, outputs=len(draw.schema.outputs), axis=axis, epsilon=draw.maybe(0.25))


@builds("LpNormalization")
def _(draw):
    shape = draw.shape(1)
    return case(draw.tensor(shape), axis=draw.axis(len(shape), 1), p=draw.integer(1, 2))


@builds("MeanVarianceNormalization")
def _(draw):
    return case(draw.tensor(_image(draw, 2, 3)), axes=draw.pick(None, [2, 3], [1, 2, 3]))


@builds("LRN")
def _(draw):
    shape = [draw.count(), draw.count(7), 2, 3]
    return case(draw.tensor(shape), size=draw.integer(1, 5), alpha=0.5, beta=draw.maybe(0.5), bias=draw.maybe(2.0))


def _blends(draw):
    """Whether to interpolate. Blended integers are rounded, which onnxruntime does not do."""
    return "float" in draw.type_name or "complex" in draw.type_name


@builds("Resize Upsample")
def _(draw):
    x, growing = draw.tensor(_image(draw, 2, 2, 7)), draw.schema.op_type == "Upsample"
    choices = (1.0, 1.5, 2.0, 3.0, 2.25) if growing else (0.5, 0.625, 0.75, 1.0, 1.5, 2.0, 2.25)
    scales = np.array([1, 1, draw.pick(*choices), draw.pick(*choices)], np.float32)
    mode = draw.pick(*("nearest", "linear", "cubic")[: 2 + (draw.version >= 11) if _blends(draw) else 1])
    if draw.version < 7:
        return case(x, height_scale=float(scales[2]), width_scale=float(scales[3]), mode=mode.replace("lin", "bilin"))
    if draw.version < 11:
        return case(x, scales, mode=mode) if draw.version >= 9 else case(x, scales=scales.tolist(), mode=mode)
    transformation = draw.pick(
        *("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        "tf_crop_and_resize" if _blends(draw) and 1 not in scales[2:] else "half_pixel",
        {11: "tf_half_pixel_for_nn", 19: "half_pixel_symmetric"}.get(draw.version, "half_pixel"),
    )
    axes, nothing = draw.option("axes", None, [3, 2], [-2, -1]), np.zeros(0, np.float32)
    chosen, by_sizes = axes or slice(None), draw.integer(0, 1) and x.size
    roi = np.array([[0, 0, 0.125, -0.25], [1, 1, 0.8125, 1.0625]], np.float32)[:, chosen].ravel()
    sizes = (x.shape * scales).astype(np.int64)[chosen]
    return case(
        x,
        roi if transformation == "tf_crop_and_resize" else nothing,
        *([nothing if draw.version < 13 else None, sizes] if by_sizes else [scales[chosen]]),
        mode=mode,
        axes=axes,
        coordinate_transformation_mode=transformation,
        nearest_mode=draw.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        antialias=None if mode == "nearest" else draw.flag("antialias"),
        exclude_outside=draw.flag("exclude_outside") if mode == "cubic" else None,
        cubic_coeff_a=draw.maybe(-0.5),
        extrapolation_value=7.0,
        keep_aspect_ratio_policy=draw.pick("stretch", "not_larger", "not_smaller") if axes and by_sizes else None,
    )


@builds("GridSample")
def _(draw):
    shape, old = _image(draw, 2 if draw.version < 20 else draw.pick(1, 2, 2, 3)), draw.version < 20
    rank = len(shape) - 2
    mode = draw.pick("nearest", "bi" * old + "linear", "bi" * old + "cubic") if _blends(draw) else "nearest"
    grid = draw.rng.uniform(-2.5, 2.5, [shape[0], *draw.sizes(rank, 1, 4), rank]).astype(np.float32)
    padding = draw.pick("zeros", "border", "reflection")
    return case(draw.tensor(shape), grid, mode=mode, padding_mode=padding, align_corners=draw.flag("align_corners"))


@builds("AffineGrid")
def _(draw):
    size = _image(draw, draw.integer(2, 3))
    theta = draw.tensor([size[0], len(size) - 2, len(size) - 1])
    return case(theta, np.array(size), align_corners=draw.flag("align_corners"))


@builds("MaxRoiPool RoiAlign")
def _(draw):
    count, x = draw.count(5), draw.tensor([2, draw.count(), 7, 9])
    corners = np.sort(draw.rng.integers(-8, 48, [count, 2, 2]) / 4, 1).reshape(count, 4).astype(draw.dtype)
    images, bins, scale = draw.rng.integers(0, 2, count), draw.sizes(2, 1, 4), draw.maybe(0.5)
    if draw.schema.op_type == "MaxRoiPool":
        return case(x, np.hstack([images[:, None].astype(draw.dtype), corners]), pooled_shape=bins, spatial_scale=scale)
    return case(
        x,
        corners,
        images,
        output_height=bins[0],
        output_width=bins[1],
        spatial_scale=scale,
        mode=draw.pick("avg", "max"),
        sampling_ratio=draw.integer(0, 2),
        coordinate_transformation_mode=draw.option("coordinate_transformation_mode", "half_pixel", "output_half_pixel"),
    )


@builds("NonMaxSuppression")
def _(draw):
    count, batch = draw.count(40), draw.count()
    boxes, scores = (draw.rng.random(shape, np.float32) for shape in ([batch, count, 4], [batch, 2, count]))
    limits = np.array([draw.pick(0, 3, 99, 99)]), draw.maybe(np.float32([0.3])), draw.maybe(np.float32([0.4]))
    return case(boxes, scores, *limits, center_point_box=draw.flag("center_point_box"))


@builds("GRU LSTM RNN")
def _(draw):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[draw.schema.op_type]
    batch, steps, features, size = draw.count(), draw.count(4), draw.integer(1, 3), draw.integer(1, 4)
    direction, layout = draw.pick("forward", "reverse", "bidirectional"), draw.option("layout", 0, 0, 0, 1)
    sides, states = 1 + (direction == "bidirectional"), len(draw.schema.outputs) - 1
    order = -1 if layout else 1
    names = [
        draw.pick("Tanh", "Sigmoid", "Softsign", "HardSigmoid", "ScaledTanh", "Relu") for _ in range(functions * sides)
    ]
    scaled = sum(name in ("HardSigmoid", "ScaledTanh") for name in names)
    activations = {
        "activations": names,
        "activation_alpha": [0.25] * scaled or None,
        "activation_beta": [0.5] * scaled or None,
    }
    return case(
        draw.tensor([*[steps, batch][::order], features]),
        *(draw.uniform([sides, gates * size, depth], -1, 1) for depth in (features, size)),
        draw.maybe(draw.tensor([sides, 2 * gates * size])),
        draw.maybe(draw.rng.integers(0, steps + 1, batch).astype(np.int32)),
        *(draw.maybe(draw.tensor([*[sides, batch][::order], size])) for _ in range(states)),
        *([draw.maybe(draw.tensor([sides, 3 * size]))] if gates == 4 else []),
        outputs=1 + states,
        hidden_size=size,
        direction=direction,
        layout=layout,
        clip=draw.pick(None, None, 0.75),
        linear_before_reset=draw.flag("linear_before_reset"),
        input_forget=draw.flag("input_forget"),
        output_sequence=draw.option("output_sequence", 1),
        **draw.pick({}, activations),
    )


@builds("Attention")
def _(draw):
    batch, queries, keys, shared = draw.count(), draw.count(4), draw.integer(1, 5), draw.integer(1, 2)
    heads, packed, past = shared * draw.integer(1, 2), draw.integer(0, 1), draw.pick(0, 0, 3)
    shapes = [heads, queries, 4], [shared, keys, 4], [shared, keys, 3]
    inputs = [
        draw.tensor([batch, length, n * size] if packed else [batch, n, length, size]) for n, length, size in shapes
    ]
    mask = draw.tensor([*draw.broadcastable([batch, heads]), queries, past + keys])
    inputs += [
        draw.pick(None, mask, mask > -1),
        *(draw.tensor([batch, shared, past, size]) if past else None for size in (4, 3)),
    ]
    if draw.version >= 24 and not past:
        inputs.append(draw.maybe(draw.rng.integers(1, keys + 1, batch)))
    return case(
        *inputs,
        outputs=draw.integer(3, 4) if past else 1,
        q_num_heads=heads if packed else None,
        kv_num_heads=shared if packed else None,
        is_causal=draw.flag("is_causal"),
        scale=draw.maybe(0.25),
        softcap=draw.maybe(2.0),
        qk_matmul_output_mode=draw.pick(0, 1, 3),
        left_window_size=draw.option("left_window_size", -1, 0, 2),
    )


@builds("LinearAttention")
def _(draw):
    front, shared, rule = (
        [draw.count(), draw.count(5)],
        draw.integer(1, 2),
        draw.pick("linear", "gated", "delta", "gated_delta"),
    )
    value_heads = draw.option("v_num_heads", 0, 2 * shared)
    heads, query_heads = value_heads or shared, shared if value_heads else shared * draw.integer(1, 2)
    return case(
        *(draw.uniform([*front, width], -1, 1) for width in (query_heads * 2, shared * 2, heads * 3)),
        draw.maybe(draw.tensor([front[0], heads, 2, 3])),
        draw.uniform([*front, heads * draw.integer(1, 2)], -1, 0) if "gated" in rule else None,
        draw.uniform([*front, draw.pick(1, heads)], 0, 1) if "delta" in rule else None,
        outputs=len(draw.schema.outputs),
        q_num_heads=query_heads,
        kv_num_heads=shared,
        v_num_heads=value_heads,
        update_rule=rule,
        scale=draw.maybe(0.25),
    )


@builds("RotaryEmbedding")
def _(draw):
    batch, length, heads, width = draw.count(), draw.count(), draw.integer(1, 3), draw.pick(0, 2, 4)
    packed, positions = draw.integer(0, 1), draw.maybe(draw.rng.integers(0, 5, [batch, length]))
    cache = [*([batch, length] if positions is None else [5]), (width or 6) // 2]
    return case(
        *map(draw.tensor, ([batch, length, heads * 6] if packed else [batch, heads, length, 6], cache, cache)),
        positions,
        num_heads=heads if packed else None,
        rotary_embedding_dim=width,
        interleaved=draw.flag("interleaved"),
    )


@builds("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _(draw):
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


def _granularity(draw, shape):
    """The shape of a scale, and the attributes that go with it."""
    if len(shape) < 2 or draw.version < 13 or draw.integer(0, 2) == 0:
        return [], {}
    axis, block = draw.axis(len(shape)), draw.option("block_size", None, 2, 3)
    if block is None:
        return [shape[axis]], {"axis": axis}
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // block)
    return blocked, {"axis": axis, "block_size": block}


@builds("QuantizeLinear")
def _(draw):
    shape = draw.shape()
    parameters, attributes = _granularity(draw, shape)
    target = draw.pick(*sorted(draw.schema.allowed(draw.schema.output_parameters[0].constraint)))
    zero_point = (draw.rng.integers(0, 2, parameters) * ("int" in target)).astype(np.float32).astype(target)
    scale = (2.0 ** draw.rng.integers(0 if "int" in draw.type_name else -7, 2, parameters)).astype(np.float32)
    scale = scale if draw.version < 19 else scale.astype(draw.dtype)
    return case(draw.tensor(shape), scale, draw.pick(None, zero_point, zero_point), **attributes)


@builds("DequantizeLinear")
def _(draw):
    shape = draw.shape()
    parameters, attributes = _granularity(draw, shape)
    zero_point = draw.quantized(parameters) if "int" in draw.type_name and draw.type_name != "int32" else None
    kind = draw.option("output_dtype", None, onnx.TensorProto.FLOAT)
    return case(draw.quantized(shape), draw.scale(parameters), draw.maybe(zero_point), output_dtype=kind, **attributes)


@builds("DynamicQuantizeLinear")
def _(draw):
    return case(np.asarray(draw.rng.normal(draw.pick(-9, 0, 9), 1, draw.shape()), np.float32), outputs=3)


@builds("MatMulInteger QLinearMatMul")
def _(draw):
    (a, b), other = _factors(draw), draw.pick(draw.type_name, "int8")
    columns = draw.pick([], b[1:] if len(b) == 2 else [])
    a, b, a_zero, b_zero = (
        draw.quantized(a),
        draw.quantized(b, other),
        draw.quantized([]),
        draw.quantized(columns, other),
    )
    if draw.schema.op_type == "MatMulInteger":
        return case(a, b, draw.maybe(a_zero), draw.maybe(b_zero))
    return case(a, draw.scale(), a_zero, b, draw.scale(columns), b_zero, draw.scale(low=0.03), draw.quantized([]))


@builds("ConvInteger QLinearConv")
def _(draw):
    (x, w, attributes), other = _convolution(draw), draw.pick(draw.type_name, "int8")
    channels, bias = draw.pick([], w[:1]), draw.maybe(draw.rng.integers(-9999, 9999, w[:1], np.int32))
    x, w, x_zero, w_zero = draw.quantized(x), draw.quantized(w, other), draw.quantized([]), draw.quantized([], other)
    if draw.schema.op_type == "ConvInteger":
        return case(x, w, draw.maybe(x_zero), draw.maybe(w_zero), **attributes)
    output = draw.scale(low=0.1), draw.quantized([])
    return case(x, draw.scale(), x_zero, w, draw.scale(channels), w_zero, *output, bias, **attributes)
