"""The toolkit's operators as opencl-gpu runs them, and the decorator that declares its own."""

from opdock.toolkit.recording import AS_FLOAT32, ELEMENTS, FLOATS, OperatorSet
from opdock_opencl.routines.window import SPATIAL_AXES

SELECTABLE = (
    *(*ELEMENTS, "bfloat16", "complex64", "int4", "uint4", "int2", "uint2", "float4_e2m1fn", "float8_e8m0fnu"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float6_e2m3fn", "float6_e3m2fn"),
)
"""The types that fit in a vector's lane."""
MOVABLE = (*SELECTABLE, "complex128")

OPERATORS = OperatorSet(
    {"": 29},
    primitives={
        "gather": MOVABLE,
        "formula": SELECTABLE,
        "function": FLOATS,
        "product": AS_FLOAT32,
        "window": AS_FLOAT32,
        "reduction": ELEMENTS,
        "index": MOVABLE,
        "scatter": ELEMENTS,
        "scan": ELEMENTS,
        "search": ELEMENTS,
        "attention": AS_FLOAT32,
        "decoding": AS_FLOAT32,
    },
    spatial_axes=SPATIAL_AXES,
)
pointwise = OPERATORS.pointwise
