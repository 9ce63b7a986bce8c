"""Converting between element types, by the rules of Cast."""

import math

import numpy as np

from opdock.plugin import Array, DType, dtype_name
from opdock.toolkit import choose, is_narrow_float
from opdock_numpy.limits import type_range

_E8M0_BIAS, _E8M0_NAN = 127, 255
# frexp gives a fraction in [0.5, 1). The next power of two is taken when the fraction reaches this.
_ROUNDS_UP_FROM = {"up": math.nextafter(0.5, 1), "nearest": 0.75, "down": 1.0}


def convert(x: Array, dtype: DType, *, saturate: bool = True, round_mode: str = "up") -> Array:
    """`x` in another element type, which may be `x` itself. The options concern 8-bit floats only."""
    source, target = dtype_name(x.dtype), dtype_name(dtype)
    if source == target != "float8_e5m2":  # whose infinities saturate even so
        return x
    if source == "string":
        x = _parse(x, integers="int" in target)
    elif is_narrow_float(x.dtype):
        x = x.astype(np.float32)
    elif source == "bool":  # ml_dtypes would read its byte, which may be any
        x = x.astype(np.uint8)
    elif source in ("int2", "uint2", "int4", "uint4"):
        x = x.astype(np.int8)

    if target == "string":
        return _format(x)
    if target == "float8_e8m0fnu":
        return _biased_exponents(x, saturate, round_mode).view(dtype)
    if target.startswith("float8") and saturate:
        largest = np.float32(type_range(dtype)[1])
        x = np.asarray(x.clip(-largest, largest))
    return x.astype(dtype, copy=False)


def _biased_exponents(x: Array, saturate: bool, round_mode: str) -> Array:
    magnitude = np.abs(x.astype(np.float64))
    in_range = magnitude.clip(2.0**-_E8M0_BIAS, 2.0**_E8M0_BIAS)
    fraction, exponent = np.frexp(in_range)
    biased = exponent - 1 + (fraction >= choose(_ROUNDS_UP_FROM, round_mode, "round_mode")) + _E8M0_BIAS
    undefined = np.isnan(magnitude) if saturate else in_range != magnitude
    return np.where(undefined, _E8M0_NAN, biased).astype(np.uint8)


def _parse(texts: Array, integers: bool) -> Array:
    if not integers:
        return texts.astype(np.float64)
    return np.array([_parse_integer(text) % 2**64 for text in texts.flat], np.uint64).reshape(texts.shape)


def _parse_integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return int(float(text))


def _format(x: Array) -> Array:
    texts = [_format_float(value) if x.dtype.kind == "f" else str(int(value)) for value in x.flat]
    return np.array(texts, object).reshape(x.shape)


def _format_float(value: np.floating) -> str:
    """The shortest plain decimal that reads back as the same number."""
    return np.format_float_positional(value, trim="-").replace("nan", "NaN").replace("inf", "INF")
