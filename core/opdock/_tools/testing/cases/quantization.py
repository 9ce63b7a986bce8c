"""Cases of quantising, and of the products of quantised tensors."""

from collections.abc import Sequence

import numpy as np
import onnx

from opdock._ir.types import Array, DType
from opdock._tools.testing.cases.draw import Attributes, Case, Draw, builds, case
from opdock._tools.testing.cases.products import factors
from opdock._tools.testing.cases.windows import convolution


def _integers(draw: Draw, shape: list[int], dtype: DType | None = None) -> Array:
    """Bytes take their whole range."""
    name = dtype.name if dtype else draw.type_name
    if name not in ("int8", "uint8"):
        return draw.tensor(shape)
    return draw.rng.integers(np.iinfo(name).min, np.iinfo(name).max + 1, shape).astype(name)


def _scale(draw: Draw, shape: Sequence[int] = (), low: float = 0.01) -> Array:
    return draw.rng.uniform(low, 2 * low, shape).astype(np.float32)


def _weight_type(draw: Draw) -> DType:
    return draw.type_of(draw.schema.input_parameters[1 if draw.schema.op_type.endswith("Integer") else 3])


def _granularity(draw: Draw, shape: list[int]) -> tuple[list[int], Attributes]:
    """The shape of a scale, and the attributes that go with it."""
    if len(shape) < 2 or draw.version < 13 or draw.integer(0, 2) == 0:
        return [], {}
    axis, block = draw.axis(len(shape)), draw.rare(None, 2, 3) if draw.version >= 21 else None
    if block is None:
        return [shape[axis]], {"axis": axis}
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // block)
    return blocked, {"axis": axis, "block_size": block}


@builds("QuantizeLinear")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    parameters, attributes = _granularity(draw, shape)
    target = draw.type_of(draw.schema.output_parameters[0]).name
    zero_point = (draw.rng.integers(0, 2, parameters) * ("int" in target)).astype(np.float32).astype(target)
    scale = (2.0 ** draw.rng.integers(0 if "int" in draw.type_name else -7, 2, parameters)).astype(np.float32)
    if draw.ragged and target in ("int8", "uint8"):
        scale, zero_point = (
            _scale(draw, parameters, 0.01 if draw.floating else 1),
            _integers(draw, parameters, np.dtype(target)),
        )
    scale = scale if draw.version < 19 else scale.astype(draw.dtype)
    return case(draw.tensor(shape), scale, draw.pick(None, zero_point, zero_point), **attributes)


@builds("DequantizeLinear")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    parameters, attributes = _granularity(draw, shape)
    zero_point = _integers(draw, parameters) if "int" in draw.type_name and draw.type_name != "int32" else None
    kind = draw.option("output_dtype", None, onnx.TensorProto.FLOAT)
    return case(
        _integers(draw, shape), _scale(draw, parameters), draw.maybe(zero_point), output_dtype=kind, **attributes
    )


@builds("DynamicQuantizeLinear")
def _(draw: Draw) -> Case:
    return case(np.asarray(draw.rng.normal(draw.pick(-9, 0, 9), 1, draw.shape()), np.float32), outputs=3)


@builds("MatMulInteger QLinearMatMul")
def _(draw: Draw) -> Case:
    (a_shape, b_shape), other = factors(draw), _weight_type(draw)
    columns = draw.pick([], b_shape[1:] if len(b_shape) == 2 else [])
    a, a_zero = _integers(draw, a_shape), _integers(draw, [])
    b, b_zero = _integers(draw, b_shape, other), _integers(draw, columns, other)
    if draw.schema.op_type == "MatMulInteger":
        return case(a, b, draw.maybe(a_zero), draw.maybe(b_zero))
    output = _scale(draw, low=0.2 if draw.ragged else 0.03), _integers(draw, [])
    return case(a, _scale(draw), a_zero, b, _scale(draw, columns), b_zero, *output)


@builds("ConvInteger QLinearConv")
def _(draw: Draw) -> Case:
    (x_shape, w_shape, attributes), other = convolution(draw), _weight_type(draw)
    channels, bias = draw.pick([], w_shape[:1]), draw.maybe(draw.rng.integers(-9999, 9999, w_shape[:1], np.int32))
    x, x_zero = _integers(draw, x_shape), _integers(draw, [])
    w, w_zero = _integers(draw, w_shape, other), _integers(draw, channels if draw.ragged else [], other)
    if draw.schema.op_type == "ConvInteger":
        return case(x, w, draw.maybe(x_zero), draw.maybe(w_zero), **attributes)
    output = _scale(draw, low=0.5 if draw.ragged else 0.1), _integers(draw, [])
    return case(x, _scale(draw), x_zero, w, _scale(draw, channels), w_zero, *output, bias, **attributes)


@builds("com.microsoft.MatMulNBits", sums=True)
def _(draw: Draw) -> Case:
    bits, block, blocks, columns = draw.pick(2, 4, 4, 8), draw.pick(16, 32, 128), draw.integer(1, 3), draw.width()
    byte, depth = np.dtype(np.uint8), blocks * block - draw.pick(0, 0, draw.integer(1, block - 1))
    packed_zeros = _integers(draw, [columns, -(-blocks * bits // 8)], byte)
    return case(
        draw.tensor([*draw.pick([1], [draw.count()], [2, 7]), depth]),
        _integers(draw, [columns, blocks, block * bits // 8], byte),
        draw.tensor([columns, blocks], spread=2.0**-bits),
        draw.pick(None, packed_zeros, draw.tensor([columns, blocks])),
        None,
        draw.maybe(draw.tensor([columns])),
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
    )


@builds("com.microsoft.GatherBlockQuantized", fed=1)
def _(draw: Draw) -> Case:
    dtype, block, rows = draw.type_of(draw.schema.input_parameters[0]), draw.pick(16, 32, 128), draw.width()
    bits, depth = draw.pick(2, 4, 8) if dtype == np.uint8 else 4, 4 * draw.integer(1, 40)
    blocks = -(-depth // block)

    def fields(count: int) -> Array:
        shape = rows, -(-count * bits // 8) if dtype == np.uint8 else count
        return draw.rng.integers(0, 256, shape, np.uint8).astype(dtype)

    indices = draw.rng.integers(-rows, rows, draw.pick([], [draw.count()], [2, 3]))
    return case(
        fields(depth),
        indices.astype(draw.type_of(draw.schema.input_parameters[1])),
        draw.rng.uniform(-1, 1, (rows, blocks)).astype(draw.type_of(draw.schema.input_parameters[2])),
        draw.maybe(fields(blocks)) if "int" in dtype.name else None,
        bits=bits,
        block_size=block,
    )
