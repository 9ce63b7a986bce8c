"""The inverses of matrices, which the standard lacks and PyTorch's exporter therefore takes from onnxruntime."""

import numpy as np

from opdock.plugin import Value
from opdock_microsoft.body import Body
from opdock_microsoft.declaration import like_first_input, operator
from opdock_microsoft.type_groups import IEEE_FLOATS

_MOST_ROWS = 16
"""Each row is a pass over the whole matrix, so larger ones are left to a kernel."""


@operator("Inverse", "X: T", "Y: T", T=IEEE_FLOATS, widen=True, infer=like_first_input)
def inverse(g: Body, x: Value) -> Value | None:
    """Gauss-Jordan elimination with partial pivoting. A singular matrix gives NaN."""
    size = g.known_size(x, -1)
    if size is None or not 0 < size <= _MOST_ROWS or g.known_size(x, -2) != size:
        return None
    rows = np.arange(size)[:, None]
    start = g.Concat(x, g.Expand(g.real(np.eye(size, dtype=np.float32)), g.Shape(x)), axis=-1)

    def eliminate(trip: Value, going: Value, matrix: Value) -> list[Value]:
        matrix, at = g.Reshape(matrix, [-1, size, 2 * size]), g.Unsqueeze(trip, [0])
        best = g.ArgMax(g.Where(g.Less(rows, at), -1.0, g.Abs(g.Gather(matrix, at, axis=2))), axis=1)
        swapped = g.Where(g.Equal(rows, at), best, g.Where(g.Equal(rows, best), at, rows))
        matrix = g.GatherElements(matrix, g.Expand(swapped, [2 * size]), axis=1)
        column = g.Gather(matrix, at, axis=2)
        pivot = g.Gather(column, at, axis=1)
        row = g.Div(g.Gather(matrix, at, axis=1), g.Where(g.Equal(pivot, 0.0), float("nan"), pivot))
        return [going, g.Where(g.Equal(rows, at), row, g.Sub(matrix, g.Mul(column, row)))]

    reduced = g.Loop(size, None, start, body=g.subgraph(eliminate, 3))
    return g.shaped(g.Slice(reduced, [size], [2 * size], [-1]), g.Shape(x))
