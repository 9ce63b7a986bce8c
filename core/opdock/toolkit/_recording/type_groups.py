"""Groups of type names, for declarations."""

AS_FLOAT32 = ("float32", "float16")
"""The types that are computed as float32: float16 is only a way to store values."""
FLOATS = (*AS_FLOAT32, "float64")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
NUMBERS = (*FLOATS, *INTEGERS)
ELEMENTS = (*NUMBERS, "bool")
