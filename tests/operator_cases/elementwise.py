"""Cases of the elementwise operators."""

import numpy as np
import onnx

from opdock.plugin import dtype_to_onnx
from operator_cases.draw import builds, case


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
