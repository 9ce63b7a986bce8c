"""The formats that store one code for each element."""

import numpy as np

from opdock.plugin import Array
from opdock_numpy.quantization.gguf.fields import Format, half, planes, scaled, subscales

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_DOUBLED_E2M1 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])


def _five_bits(data: Array) -> Array:
    return planes(data[:, :4], 1) << 4 | planes(data[:, 4:], 4, 16)


def _q2_k(b: Array) -> Array:
    steps, floors = subscales(half(b, 80), b[:, :16] & 15), subscales(half(b, 82), b[:, :16] >> 4)
    return scaled(steps, planes(b[:, 16:80], 2, 32)) - floors[..., None]


def _q3_k(b: Array) -> Array:
    steps = subscales(half(b, 108), (planes(b[:, 104:108], 2, 4) << 4 | planes(b[:, 96:104], 4, 8)) - 32)
    return scaled(steps, (planes(b[:, :32], 1, 32) << 2 | planes(b[:, 32:96], 2, 32)) - 4)


def _with_floors(b: Array, codes: Array) -> Array:
    """Q4_K and Q5_K: eight steps and eight floors of 6 bits. The later four of each borrow the earlier's top bits."""
    steps, floors = (
        subscales(half(b, offset), np.hstack([early & 63, early >> 6 << 4 | late]))
        for offset, early, late in ((0, b[:, 4:8], b[:, 12:16] & 15), (2, b[:, 8:12], b[:, 12:16] >> 4))
    )
    return scaled(steps, codes) - floors[..., None]


def _q6_k(b: Array) -> Array:
    codes = planes(b[:, 128:192], 2, 32) << 4 | planes(b[:, :128], 4, 64)
    return scaled(subscales(half(b, 208), b[:, 192:208].view(np.int8)), codes - 32)


def _iq4_xs(b: Array) -> Array:
    steps = subscales(half(b, 0), (planes(b[:, 2:4], 2) << 4 | planes(b[:, 4:8], 4)) - 32)
    return scaled(steps, _NONLINEAR[planes(b[:, 8:], 4, 16)])


def _tq1_0(b: Array) -> Array:
    """Each byte is a fraction of 256, whose digits in base 3 are the codes."""
    powers = 3 ** np.arange(5, dtype=np.uint8)[:, None]
    runs = b[:, None, :32] * powers, b[:, None, 32:48] * powers, b[:, None, 48:52] * powers[:4]
    fractions = np.hstack([run.reshape(len(b), -1) for run in runs]).astype(np.int16)
    return scaled(half(b, 52), (fractions * 3 >> 8) - 1)


def _mxfp4(b: Array) -> Array:
    return scaled(np.ldexp(1.0, b[:, :1].astype(np.int32) - 128), _DOUBLED_E2M1[planes(b[:, 1:], 4, 16)])


def _nvfp4(b: Array) -> Array:
    exponent, mantissa = (b[:, :4] >> 3 & 15).astype(np.int32), b[:, :4] & 7
    steps = np.ldexp(mantissa + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 11) * (b[:, :4] != 127)
    return scaled(steps, _DOUBLED_E2M1[planes(b[:, 4:], 4, 8)])


FORMATS = {
    "q1_0": Format(128, 18, lambda b: scaled(half(b, 0), 2 * planes(b[:, 2:], 1) - 1)),
    "q2_0": Format(64, 18, lambda b: scaled(half(b, 0), planes(b[:, 2:], 2) - 1)),
    "q4_0": Format(32, 18, lambda b: scaled(half(b, 0), planes(b[:, 2:], 4, 16) - 8)),
    "q4_1": Format(32, 20, lambda b: scaled(half(b, 0), planes(b[:, 4:], 4, 16)) + half(b, 2)[..., None]),
    "q5_0": Format(32, 22, lambda b: scaled(half(b, 0), _five_bits(b[:, 2:]) - 16)),
    "q5_1": Format(32, 24, lambda b: scaled(half(b, 0), _five_bits(b[:, 4:])) + half(b, 2)[..., None]),
    "q8_0": Format(32, 34, lambda b: scaled(half(b, 0), b[:, 2:].view(np.int8))),
    "q8_1": Format(32, 36, lambda b: scaled(half(b, 0), b[:, 4:].view(np.int8))),
    "q2_k": Format(256, 84, _q2_k),
    "q3_k": Format(256, 110, _q3_k),
    "q4_k": Format(256, 144, lambda b: _with_floors(b, planes(b[:, 16:], 4, 32))),
    "q5_k": Format(256, 176, lambda b: _with_floors(b, planes(b[:, 16:48], 1, 32) << 4 | planes(b[:, 48:], 4, 32))),
    "q6_k": Format(256, 210, _q6_k),
    "q8_k": Format(256, 292, lambda b: scaled(b[:, :4].view("<f4"), b[:, 4:260].view(np.int8))),
    "iq4_nl": Format(32, 18, lambda b: scaled(half(b, 0), _NONLINEAR[planes(b[:, 2:], 4, 16)])),
    "iq4_xs": Format(256, 136, _iq4_xs),
    "tq1_0": Format(256, 54, _tq1_0),
    "tq2_0": Format(256, 66, lambda b: scaled(half(b, 64), planes(b[:, :64], 2, 32) - 1)),
    "mxfp4": Format(32, 17, _mxfp4),
    "nvfp4": Format(64, 36, _nvfp4),
}
