"""The projections of a mixture's experts. Weights stay as they are stored, and are widened for one expert at a time."""

import math
from dataclasses import dataclass

import numpy as np

from opdock.plugin import Operand, Value
from opdock_microsoft.body import INT32, Body

_FLOAT4 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel().astype(np.float32)


@dataclass(frozen=True)
class Projection:
    """An expert's weights have a row for each output, whatever shape they state: older models state the transposed."""

    g: Body
    weights: Value
    bias: Value | None

    def __call__(self, x: Value, expert: Value) -> Value:
        g = self.g
        return g.plus(g.Transpose(self._product(x, expert)), self.bias and g.real(g.Gather(self.bias, expert)))

    def _product(self, x: Value, expert: Value) -> Value:
        """[outputs, tokens]. The weights come first, as providers rearrange the second factor unless it is constant."""
        g = self.g
        return g.Gemm(g.shaped(g.real(g.Gather(self.weights, expert)), [-1], g.size(x, 1)), x, transB=1)


@dataclass(frozen=True)
class QuantizedProjection(Projection):
    """There is a scale for each row, or for each block of a row."""

    bits: int
    scales: Value
    zero_points: Value | None
    float4_scale: Value | None
    """Given if the fields are floats of 4 bits. It has one more scale for each expert."""

    def _product(self, x: Value, expert: Value) -> Value:
        """A product for each position within a byte, since interleaving the weights would cost another pass."""
        g, rows = self.g, self.g.size(self.scales, 1)
        table = g.real(self.scales) if self.float4_scale else self.scales  # Gather takes no floats of 8 bits
        scales = g.shaped(g.real(g.Gather(table, expert)), rows, [-1, 1])
        blocks = g.size(scales, 1)
        packed = g.shaped(g.Gather(self.weights, expert), rows, blocks, [-1])
        if self.float4_scale:
            scales = g.Mul(scales, g.Gather(self.float4_scale, expert))
            planes = [g.Gather(table, g.Cast(packed, to=INT32)) for table in (np.tile(_FLOAT4, 16), _FLOAT4.repeat(16))]
        else:
            zero = self._zero_points(expert, rows, blocks)
            planes = [g.Sub(plane, zero) for plane in self._planes(packed)]
        columns = g.Reshape(x, [0, -1, len(planes)])
        first, *rest = (
            g.Gemm(g.Flatten(g.Mul(plane, scales)), g.Gather(columns, at, axis=2), transB=1)
            for at, plane in enumerate(planes)
        )
        return g.plus(first, *rest)

    def _zero_points(self, expert: Value, rows: Operand, blocks: Operand) -> Operand:
        """Those of whole rows are packed along the rows, and those of blocks along each row."""
        g = self.g
        if self.zero_points is None or self.bits == 3:  # the format fixes those of 3 bits
            return float(1 << self.bits - 1)
        packed = g.Gather(self.zero_points, expert)
        fields = g.Concat(*(g.Unsqueeze(plane, [-1]) for plane in self._planes(packed)), axis=-1)
        forms = {
            2: lambda: g.Slice(g.Reshape(fields, [-1, 1]), [0], rows),
            3: lambda: g.Slice(g.Flatten(fields), [0], blocks, [1]),
        }
        return g.shaped(g.by_rank(self.zero_points, "a zero point", forms), rows, blocks, [1])

    def _planes(self, packed: Value) -> list[Value]:
        """The first field of each word along the last axis, the second, and so on. The lowest bits come first."""
        g, word_bits, words = self.g, math.lcm(self.bits, 8), packed
        if word_bits > 8:
            places = 1 << np.arange(0, word_bits, 8, dtype=np.int32)
            words = g.Reshape(g.Cast(packed, to=INT32), [0, 0, -1, len(places)])
            words = g.ReduceSum(g.Mul(words, places), [3], keepdims=0)
        shifts, dtype = range(0, word_bits, self.bits), np.int32 if word_bits > 8 else np.uint8
        fields = (g.BitwiseAnd(words, np.array((1 << self.bits) - 1 << shift, dtype)) for shift in shifts)
        return [g.Mul(g.real(field), 0.5**shift) for field, shift in zip(fields, shifts)]
