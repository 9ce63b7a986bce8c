"""The formats whose codes choose runs of four or eight elements from a codebook."""

from functools import cache
from importlib import resources

import numpy as np

from opdock.plugin import Array
from opdock_numpy.quantization.gguf.fields import Format, bit_fields, half, planes, scaled, subscales, words


@cache
def _codebook(name: str) -> Array:
    with (resources.files(__package__) / "codebooks.npz").open("rb") as file, np.load(file) as books:
        return books[name]


def _signed(book: str, indices: Array, sign_bytes: Array) -> Array:
    return _codebook(book)[indices].reshape(len(indices), -1) * (1 - 2 * planes(sign_bytes, 1))


def _with_parity(signs: Array) -> Array:
    """Seven stored signs, and an eighth that makes the number of negatives even."""
    return signs.astype(np.uint8) | (np.bitwise_count(signs) & 1) << 7


def _iq2_xxs(b: Array) -> Array:
    groups = b[:, 2:].reshape(len(b), 8, 8)
    extras = words(groups[..., 4:], 4)[..., 0]
    values = _signed("iq2xxs", groups[..., :4], _with_parity(bit_fields(extras, 7, 4)))
    return scaled(subscales(half(b, 0), (extras >> 28) + 0.5) / 4, values)


def _iq2_xs(b: Array) -> Array:
    codes = words(b[:, 2:66], 2)
    values = _signed("iq2xs", codes & 511, _with_parity(codes >> 9))
    return scaled(subscales(half(b, 0), planes(b[:, 66:], 4) + 0.5) / 4, values)


def _iq2_s(b: Array) -> Array:
    values = _signed("iq2s", planes(b[:, 66:74], 2) << 8 | b[:, 2:34], b[:, 34:66])
    return scaled(subscales(half(b, 0), planes(b[:, 74:], 4) + 0.5) / 4, values)


def _iq3_xxs(b: Array) -> Array:
    extras = words(b[:, 66:], 4)
    values = _signed("iq3xxs", b[:, 2:66], _with_parity(bit_fields(extras, 7, 4)))
    return scaled(subscales(half(b, 0), (extras >> 28) + 0.5) / 2, values)


def _iq3_s(b: Array) -> Array:
    values = _signed("iq3s", planes(b[:, 66:74], 1) << 8 | b[:, 2:66], b[:, 74:106])
    return scaled(subscales(half(b, 0), 2 * planes(b[:, 106:], 4) + 1), values)


def _ternary(block_scale: Array, steps: Array, indices: Array, lowered: Array) -> Array:
    values = _codebook("iq1s")[indices].reshape(*lowered.shape, -1) + np.where(lowered, -0.125, 0.125)[..., None]
    return scaled(subscales(block_scale, 2 * steps + 1), values)


def _iq1_s(b: Array) -> Array:
    extras = words(b[:, 34:], 2)
    return _ternary(half(b, 0), extras >> 12 & 7, bit_fields(extras, 3, 4) << 8 | b[:, 2:34], extras >> 15)


def _iq1_m(b: Array) -> Array:
    """The block's scale is spread over the top four bits of four words."""
    extras, steps = planes(b[:, 32:48], 4), words(b[:, 48:], 2)
    block_scale = (steps >> 12 << 4 * np.arange(4)).sum(1, keepdims=True).astype(np.uint16).view(np.float16)
    return _ternary(block_scale, bit_fields(steps, 3, 4), (extras & 7) << 8 | b[:, :32], extras >> 3)


FORMATS = {
    "iq1_s": Format(256, 50, _iq1_s),
    "iq1_m": Format(256, 56, _iq1_m),
    "iq2_xxs": Format(256, 66, _iq2_xxs),
    "iq2_xs": Format(256, 74, _iq2_xs),
    "iq2_s": Format(256, 82, _iq2_s),
    "iq3_xxs": Format(256, 98, _iq3_xxs),
    "iq3_s": Format(256, 110, _iq3_s),
}
