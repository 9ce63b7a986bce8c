"""Cases of the elementwise operators."""

import numpy as np
import onnx

from opdock._ir.types import dtype_to_onnx
from opdock._tools.testing.cases.draw import Attributes, Case, Draw, builds, case


@builds("Abs Asinh Atan BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Identity IsNaN Mish Neg NonZero Not")
@builds("Relu Round Sigmoid Sign Sin Sinh Size Softplus Softsign Tan Tanh")
@builds("Acos Acosh Asin Atanh Log Log1p Reciprocal Sqrt")
def _(draw: Draw) -> Case:
    return case(draw.tensor(draw.shape(), positive=draw.type_name == "string", spread=3))  # "0" is not a zero


@builds("Celu Elu HardSigmoid LeakyRelu Selu Shrink Swish ThresholdedRelu")
def _(draw: Draw) -> Case:
    names = sorted({"alpha", "beta", "gamma", "bias", "lambd"}.intersection(draw.schema.attributes))
    return case(draw.tensor(draw.shape(), spread=3), **{name: draw.pick(None, 0.25, 1.0, 1.5) for name in names})


@builds("IsInf")
def _(draw: Draw) -> Case:
    x = draw.tensor(draw.shape())
    if draw.type_name in ("float16", "bfloat16", "float32", "float64", "float8_e5m2"):
        x = np.asarray(x.astype(np.float64) + draw.rng.choice([0, np.inf, -np.inf], x.shape)).astype(x.dtype)
    return case(x, detect_negative=draw.flag("detect_negative"), detect_positive=draw.flag("detect_positive"))


@builds("Gelu GeGLU SwiGLU")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    options: Attributes = (
        {"alpha": 1.5} if draw.schema.op_type == "SwiGLU" else {"approximate": draw.pick("none", "tanh")}
    )
    return case(*(draw.tensor(shape, spread=3) for _ in draw.schema.inputs), **options)


def _operand_shapes(draw: Draw) -> tuple[list[int], list[int], Attributes]:
    """Two shapes that broadcast. Before version 7, the second is a run of the first's axes."""
    shape = draw.shape()
    if draw.version < 7:
        start = draw.integer(0, len(shape))
        part = shape[start : draw.integer(start, len(shape))]
        return shape, part, {"broadcast": 1, "axis": start if part else None}
    left, right = [draw.pick(shape, draw.broadcastable(shape)), draw.broadcastable(shape)][:: draw.pick(1, -1)]
    return left, right, {}


@builds("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Sub Xor")
def _(draw: Draw) -> Case:
    left, right, attributes = _operand_shapes(draw)
    return case(draw.tensor(left), draw.tensor(right), **attributes)


@builds("Div")
def _(draw: Draw) -> Case:
    left, right, attributes = _operand_shapes(draw)
    return case(draw.tensor(left), draw.tensor(right, positive=not (draw.ragged and draw.floating)), **attributes)


@builds("Mod")
def _(draw: Draw) -> Case:
    left, right, _ = _operand_shapes(draw)
    fmod = draw.flag("fmod") or int(draw.floating and draw.version < 28)
    return case(draw.tensor(left), draw.coarse(right, positive=True), fmod=fmod)


@builds("BitShift")
def _(draw: Draw) -> Case:
    left, right, _ = _operand_shapes(draw)
    return case(draw.tensor(left), draw.coarse(right, positive=True), direction=draw.pick("LEFT", "RIGHT"))


@builds("Pow")
def _(draw: Draw) -> Case:
    left, right, attributes = _operand_shapes(draw)
    if (draw.version, draw.type_name) == (13, "bfloat16"):  # which the exponent cannot be
        return case(draw.tensor(left), np.array(2))
    if not (draw.ragged and draw.floating):
        return case(draw.coarse(left), draw.coarse(right, positive=True), **attributes)
    whole = np.array(
        draw.integer(2, 3), draw.type_of(draw.schema.input_parameters[1]) if draw.version >= 12 else draw.dtype
    )
    return case(draw.tensor(left), draw.pick(draw.tensor(right), whole), **attributes)


@builds("Max Mean Min Sum")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    return case(
        *(draw.tensor(draw.broadcastable(shape) if draw.version >= 8 else shape) for _ in range(draw.integer(0, 2))),
        draw.tensor(shape),
    )


@builds("PRelu")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    return case(draw.tensor(shape), draw.tensor(draw.broadcastable(shape) if draw.version >= 7 else shape[1:2]))


@builds("Where")
def _(draw: Draw) -> Case:
    shape = draw.shape()
    condition = draw.rng.random(draw.broadcastable(shape)) < 0.5
    return case(condition, *(draw.tensor(draw.broadcastable(shape)) for _ in range(2)))


@builds("Clip")
def _(draw: Draw) -> Case:
    x = draw.tensor(draw.shape())
    if draw.version < 11:
        return case(x, min=draw.pick(None, -0.5, 1.0), max=draw.pick(None, 0.5))
    return case(x, draw.pick(None, draw.tensor(())), draw.pick(None, draw.tensor(())))


@builds("Cast CastLike")
def _(draw: Draw) -> Case:
    target = draw.type_of(draw.schema.output_parameters[0], excluding="string")
    # The standard does not say what becomes of a float that an integer type cannot hold.
    positive = target.name.startswith("u") or "e8m0" in target.name
    x = draw.tensor(draw.shape(), positive, spread=20) if target.kind in "biuf" else draw.coarse(draw.shape(), positive)
    if draw.schema.op_type == "CastLike":
        return case(x, np.ones(1, target))
    code = dtype_to_onnx(target)
    return case(x, to=code if draw.version >= 6 else onnx.TensorProto.DataType.Name(code))


@builds("Dropout")
def _(draw: Draw) -> Case:
    return case(draw.tensor(draw.shape()), outputs=1 + (draw.version >= 12), is_test=1 if draw.version < 7 else None)
