"""Moving between [batch, length, heads * size] and [batch, heads, length, size]."""

from opdock.plugin import Operand, Value
from opdock_microsoft.body import Body


def check_heads(**counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise ValueError(f"{name} is {count}; expected at least 1")


def split_heads(g: Body, x: Value, heads: Operand, size: Operand) -> Value:
    """`heads` and `size` are vectors of one element. With -1 for either, an empty tensor would be ambiguous."""
    return g.Transpose(g.Reshape(x, g.Concat([0, 0], heads, size, axis=0)), perm=[0, 2, 1, 3])


def merge_heads(g: Body, x: Value, width: Operand = None) -> Value:
    width = width or g.Mul(g.size(x, 1), g.size(x, 3))
    return g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), g.Concat([0, 0], width, axis=0))
