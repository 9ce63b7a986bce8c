"""Products of 8-bit matrices that end in floats."""

from opdock_numpy.microsoft.body import Body
from opdock_numpy.microsoft.declaration import operator
from opdock_numpy.type_groups import BYTES, SINGLE

_FLOAT = ("float32",)


@operator(
    "MatMulIntegerToFloat",
    "A: T1, B: T2, a_scale: T3, b_scale: T3, a_zero_point?: T1, b_zero_point?: T2, bias?: T3",
    "Y: T3",
    T1=BYTES,
    T2=BYTES,
    T3=SINGLE,
    widen=True,
)
def matmul_integer_to_float(
    g: Body, a: str, b: str, a_scale: str, b_scale: str, a_zero: str | None, b_zero: str | None, bias: str | None
) -> str:
    return g.plus(g.Mul(g.real(g.MatMulInteger(a, b, a_zero, b_zero)), g.Mul(a_scale, b_scale)), bias)


@operator(
    "DynamicQuantizeMatMul", "A: T1, B: T2, b_scale: T1, b_zero_point?: T2, bias?: T1", "Y: T1", T1=_FLOAT, T2=BYTES
)
def dynamic_quantize_matmul(g: Body, a: str, b: str, b_scale: str, b_zero: str | None, bias: str | None) -> str:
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
    a: str,
    a_scale: str,
    a_zero: str,
    b: str,
    b_scale: str,
    b_zero: str,
    c: str | None,
    y_scale: str | None,
    y_zero: str | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> str:
    if (y_scale is None) != (y_zero is None):
        raise ValueError("y_scale and y_zero_point must be given together")
    a, b = (g.Transpose(x, perm=[1, 0]) if transposed else x for x, transposed in ((a, transA), (b, transB)))
    sums = g.real(g.plus(g.MatMulInteger(a, b, a_zero, b_zero), c))
    scale = g.Mul(g.Mul(alpha, a_scale), b_scale)
    if y_scale is None:
        return g.Mul(sums, scale)
    return g.QuantizeLinear(g.Mul(sums, g.Div(scale, y_scale)), 1.0, y_zero)
