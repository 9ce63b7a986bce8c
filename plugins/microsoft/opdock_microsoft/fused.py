"""Products and convolutions with their neighbours folded in."""

from collections.abc import Sequence

from opdock.plugin import Value
from opdock.toolkit import choose
from opdock_microsoft.body import Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.experimental import between_factors
from opdock_microsoft.type_groups import FLOATS, IEEE_FLOATS

_ACTIVATION_PARAMETERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "Gelu", "Identity"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "Celu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ScaledTanh", "ParametricSoftplus"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


@operator("FusedMatMul", "A: T, B: T", "Y: T", T=FLOATS, widen=True)
def fused_matmul(
    g: Body,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    product = g.MatMul(_transposed(g, a, transA, transBatchA), _transposed(g, b, transB, transBatchB))
    return product if alpha == 1 else g.Mul(product, alpha)


@operator("TransposeMatMul", "A: T, B: T", "Y: T", T=FLOATS, widen=True)
def transpose_matmul(g: Body, a: Value, b: Value, *, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Value:
    """FusedMatMul's first name."""
    return fused_matmul(g, a, b, alpha=alpha, transA=transA, transB=transB)


@operator("FusedGemm", "A: T, B: T, C?: T", "Y: T", T=(*IEEE_FLOATS, "int32", "int64", "uint32", "uint64"), widen=True)
def fused_gemm(
    g: Body,
    a: Value,
    b: Value,
    c: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str | None = None,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    y = g.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activate(g, y, activation, [given.get(name) for name in _parameter_names(activation)]) if activation else y


@operator("FusedConv", "X: T, W: T, B?: T, Z?: T", "Y: T", T=IEEE_FLOATS, widen=True)
def fused_conv(
    g: Body,
    x: Value,
    w: Value,
    bias: Value | None,
    residual: Value | None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    dilations: Sequence[int] | None = None,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    activation: str | None = None,
    activation_params: Sequence[float] | None = None,
) -> Value:
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = g.plus(g.Conv(x, w, bias, auto_pad=auto_pad or None, group=group, **window), residual)
    return _activate(g, y, activation, activation_params or ()) if activation else y


@operator("CDist", "A: T, B: T", "C: T", T=("float32", "float64"))
def pairwise_distances(g: Body, a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    finish = choose({"sqeuclidean": g.Identity, "euclidean": g.Sqrt}, metric, "metric")
    squares = g.Add(g.ReduceSumSquare(a, [1]), g.ReduceSumSquare(b, [1], keepdims=0))
    return finish(g.Relu(g.Gemm(a, b, squares, alpha=-2.0, transB=1)))  # rounding can leave a distance below 0


def _transposed(g: Body, x: Value, matrices: int, batch: int) -> Value:
    """With `batch`, the first axis is the matrices' rows. A vector is never transposed."""
    rank = x.rank
    if not (matrices or batch) or rank in (0, 1):
        return x
    if rank is None:
        equation = f"{'i...j' if batch else '...ij'}->...{'ji' if matrices else 'ij'}"
        return g.by_rank(x, "a factor", {1: lambda: x, 2: lambda: g.Einsum(x, equation=equation)})
    *leading, rows, columns = [*range(1, rank - 1), 0, rank - 1] if batch else range(rank)
    return g.Transpose(x, perm=[*leading, columns, rows] if matrices else [*leading, rows, columns])


def _parameter_names(activation: str) -> tuple[str, ...]:
    return choose(_ACTIVATION_PARAMETERS, activation, "activation")


def _activate(g: Body, x: Value, activation: str, parameters: Sequence[float | None]) -> Value:
    given = dict(zip(_parameter_names(activation), parameters))
    if activation == "Clip":
        return g.Clip(x, given.get("min"), given.get("max"))
    if activation in ("ScaledTanh", "ParametricSoftplus"):
        return between_factors(g, activation, x, given.get("alpha"), given.get("beta"))
    return g.several(activation, 1, x, **given)[0]
