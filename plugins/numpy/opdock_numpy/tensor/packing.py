"""Small codes packed into words. Each group of codes is one number, and the numbers form a stream of bits."""

from typing import NamedTuple

import numpy as np

from opdock.plugin import Array, DType, dtype_from_onnx
from opdock.toolkit.recording import ceil_div
from opdock_numpy.arguments import scalar
from opdock_numpy.registry import kernel


class _Code(NamedTuple):
    radix: int
    group_size: int

    @classmethod
    def from_attributes(cls, bits: int | None, radix: int | None, group_size: int | None) -> "_Code":
        if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
            return cls(2**bits, 1)
        if (
            bits is None
            and radix
            and group_size
            and 2 <= radix <= 256
            and 0 < group_size < 63
            and radix**group_size < 2**63
        ):
            return cls(radix, group_size)
        raise ValueError("give either bits from 1 to 8, or a radix from 2 to 256 and a group_size that fit in an int64")

    @property
    def width(self) -> int:
        """The bits that one group takes."""
        return (self.radix**self.group_size - 1).bit_length()

    @property
    def place_values(self) -> Array:
        """In the smallest type that holds a group and the radix."""
        dtype = np.min_scalar_type(max(self.radix**self.group_size - 1, self.radix))
        return np.array([self.radix**place for place in range(self.group_size)], dtype)


@kernel("Pack")
def pack(
    x: Array,
    *,
    axis: int,
    output_type: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Array:
    code, word = _Code.from_attributes(bits, radix, group_size), dtype_from_onnx(output_type)
    if int(x.max(initial=0)) >= code.radix:
        raise ValueError(f"the codes must be less than {code.radix}")
    numbers = _grouped(np.moveaxis(x, axis, -1), code.group_size) @ code.place_values
    stream = _merged(_to_bits(numbers, code.width))
    return np.moveaxis(_from_bits(_grouped(stream, 8 * word.itemsize), word), -1, axis)


@kernel("Unpack")
def unpack(
    x: Array,
    count: Array,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Array:
    code, length = _Code.from_attributes(bits, radix, group_size), int(scalar(count, "count"))
    words, word_bits = np.moveaxis(x, axis, -1), 8 * x.itemsize
    used_bits = ceil_div(length, code.group_size) * code.width
    if length < 0 or words.shape[-1] != ceil_div(used_bits, word_bits):
        raise ValueError(f"{words.shape[-1]} words are not the packed form of {length} codes")
    stream = _merged(_to_bits(words, word_bits))[..., :used_bits]
    numbers = _from_bits(_grouped(stream, code.width), code.place_values.dtype)
    digits = numbers[..., None] // code.place_values % code.radix
    return np.moveaxis(_merged(digits.astype(np.uint8))[..., :length], -1, axis)


def _grouped(x: Array, size: int) -> Array:
    """The last axis as rows of `size`, the last of them filled up with zeros."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % size)])
    return padded.reshape(*x.shape[:-1], padded.shape[-1] // size, size)


def _merged(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _to_bits(numbers: Array, width: int) -> Array:
    """Each number's lowest bits on a new last axis."""
    octets = np.ascontiguousarray(numbers[..., None], numbers.dtype.newbyteorder("<")).view(np.uint8)
    return np.unpackbits(octets, -1, width, "little")


def _from_bits(bits: Array, dtype: DType) -> Array:
    octets = _grouped(np.packbits(bits, -1, "little"), dtype.itemsize)
    return np.ascontiguousarray(octets).view(dtype.newbyteorder("<"))[..., 0, 0]
