"""Conversion between types."""

from opdock.plugin import dtype_from_onnx, dtype_name
from opdock.toolkit.recording import ELEMENTS
from opdock_opencl.codegen.terms import Snippet, Term
from opdock_opencl.operators.registry import pointwise

_IS_NOT_ZERO = Snippet("Cast", "x", "x != (T)0", test=True)
# Out of range the standard says nothing, but to a compiler it would be undefined behaviour.
_WITHIN = Snippet("Cast", "x low high", "x >= low && x < high ? x : low")


@pointwise("Cast", {"T1": ELEMENTS, "T2": ELEMENTS}, since=6)
def cast(x: Term, *, to: int) -> Term:
    dtype = dtype_name(dtype_from_onnx(to))
    if dtype == "float16":
        return _rounded_to_half(x if x.dtype == "float64" else x.converted("float32"))
    return _IS_NOT_ZERO(x) if dtype == "bool" else converted(x, dtype)


def converted(x: Term, dtype: str) -> Term:
    """A float goes to a narrow integer through a wider one, and so wraps as it does in NumPy."""
    if not x.dtype.startswith("float") or dtype.startswith("float"):
        return x.converted(dtype)
    through = dtype if dtype == "uint64" else "int64" if dtype in ("int64", "uint32") else "int32"
    low, high = {"uint64": (0, 2**64), "int64": (-(2**63), 2**63), "int32": (-(2**31), 2**31)}[through]
    return _WITHIN(x, low=low, high=high).converted(through).converted(dtype)


def _rounded_to_half(x: Term) -> Term:
    statements = f"ushort bits[LANES]; VECTOR(vstore_half)({x}, 0, (half *)bits);"
    return x.block.value("float32", "VECTOR(vload_half)(0, (const half *)bits)", statements)
