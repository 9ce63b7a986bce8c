"""MurmurHash3's 32-bit form, with which scikit-learn's converter hashes features."""

import numpy as np

from opdock.plugin import Array, Node, TensorType, Value, dtype_to_onnx
from opdock_microsoft.body import INT32, Body
from opdock_microsoft.declaration import operator

_UINT32, _UINT64 = (dtype_to_onnx(np.dtype(name)) for name in ("uint32", "uint64"))


def _infer(node: Node) -> list[TensorType]:
    return [TensorType(np.dtype(np.uint32 if node.attributes["positive"] == 1 else np.int32), node.operands[0].shape)]


@operator(
    "MurmurHash3",
    "X: T1",
    "Y: T2",
    T1=("float32", "float64", "int32", "int64", "string", "uint32", "uint64"),
    T2=("int32", "uint32"),
    opset=26,
    infer=_infer,
)
def murmur_hash(g: Body, x: Value, *, positive: int = 1, seed: int = 0) -> Value | None:
    """Hashes each number's bytes. No standard operator gives those of a string, which need a kernel."""
    if x.dtype is None or x.dtype.hasobject:
        return None

    def word(number: int) -> Array:
        return np.array(number & 0xFFFFFFFF, np.uint32)

    def rotated(value: Value, bits: int) -> Value:
        return g.BitwiseOr(g.Mul(value, word(1 << bits)), g.Div(value, word(1 << 32 - bits)))

    def folded(value: Value, bits: int) -> Value:
        return g.BitwiseXor(value, g.Div(value, word(1 << bits)))

    length = x.dtype.itemsize
    unsigned = (g.BitCast if x.dtype.kind == "f" else g.Cast)(x, to=_UINT32 if length == 4 else _UINT64)
    state = g.Identity(word(seed))
    for part in [unsigned] if length == 4 else [unsigned, g.Div(unsigned, np.array(1 << 32, np.uint64))]:
        scrambled = g.Mul(rotated(g.Mul(g.Cast(part, to=_UINT32), word(0xCC9E2D51)), 15), word(0x1B873593))
        state = g.Add(g.Mul(rotated(g.BitwiseXor(state, scrambled), 13), word(5)), word(0xE6546B64))
    state = g.Mul(folded(g.BitwiseXor(state, word(length)), 16), word(0x85EBCA6B))
    state = folded(g.Mul(folded(state, 13), word(0xC2B2AE35)), 16)
    return state if positive == 1 else g.Cast(state, to=INT32)
