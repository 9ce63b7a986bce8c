"""Products of 8-bit matrices that end in floats."""

from opdock.plugin import Value
from opdock_microsoft.body import Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.type_groups import BYTES, FLOAT16_OR_32

_FLOAT = ("float32",)


@operator(
    "MatMulIntegerToFloat",
    "A: T1, B: T2, a_scale: T3, b_scale: T3, a_zero_point?: T1, b_zero_point?: T2, bias?: T3",
    "Y: T3",
    T1=BYTES,
    T2=BYTES,
    T3=FLOAT16_OR_32,
    widen=True,
)
def matmul_integer_to_float(
    g: Body,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None,
    b_zero: Value | None,
    bias: Value | None,
) -> Value:
    return g.plus(g.Mul(g.real(g.MatMulInteger(a, b, a_zero, b_zero)), g.Mul(a_scale, b_scale)), bias)


@operator(
    "DynamicQuantizeMatMul", "A: T1, B: T2, b_scale: T1, b_zero_point?: T2, bias?: T1", "Y: T1", T1=_FLOAT, T2=BYTES
)
def dynamic_quantize_matmul(
    g: Body, a: Value, b: Value, b_scale: Value, b_zero: Value | None, bias: Value | None
) -> Value:
    quantized, a_scale, a_zero = g.several("DynamicQuantizeLinear", 3, a)
    return matmul_integer_to_float(g, quantized, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator(
    "QGemm",
    "A: TA, a_scale: T, a_zero_point: TA, B: TB, b_scale: T, b_zero_point: TB, C?: TC, y_scale?: T, y_zero_point?: TYZ",
    "Y: TY",
    T=_FLOAT,
    TA=BYTES,
    TB=BYTES,
    TC=("int32",),
    TYZ=BYTES,
    TY=(*BYTES, "float32"),
)
def quantized_gemm(
    g: Body,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None,
    y_scale: Value | None,
    y_zero: Value | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if (y_scale is None) != (y_zero is None):
        raise ValueError("y_scale and y_zero_point must be given together")
    a, b = (g.Transpose(x, perm=[1, 0]) if transposed else x for x, transposed in ((a, transA), (b, transB)))
    sums = g.real(g.plus(g.MatMulInteger(a, b, a_zero, b_zero), c))
    scale = g.Mul(g.Mul(alpha, a_scale), b_scale)
    if y_scale is None:
        return g.Mul(sums, scale)
    return g.QuantizeLinear(g.Mul(sums, g.Div(scale, y_scale)), 1.0, y_zero)
