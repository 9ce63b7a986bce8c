"""Operators that onnxruntime had before the standard did. Exporters wrote them into models of older opsets."""

from opdock.plugin import Value
from opdock.toolkit import choose
from opdock_microsoft.body import INT64, Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.type_groups import FLOATS, IEEE_FLOATS, INTEGERS, ORIGINAL_TYPES


@operator("ExpandDims", "X: T, axis: int32", "Y: T", T=ORIGINAL_TYPES)
def expand_dims(g: Body, x: Value, axis: Value) -> Value:
    return g.Unsqueeze(x, g.Reshape(g.Cast(axis, to=INT64), [1]))


@operator("GatherND", "data: T, indices: Tind", "output: T", T=ORIGINAL_TYPES, Tind=("int32", "int64"))
def gather_nd(g: Body, x: Value, indices: Value) -> Value:
    return g.GatherND(x, g.Cast(indices, to=INT64))


@operator("GridSample", "X: T1, Grid: T1", "Y: T2", T1=ORIGINAL_TYPES, T2=IEEE_FLOATS)
def grid_sample(
    g: Body, x: Value, grid: Value, *, align_corners: int = 0, mode: str = "bilinear", padding_mode: str = "zeros"
) -> Value:
    mode = choose({"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}, mode, "mode")
    return g.GridSample(x, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode)


@operator("Pad", "data: T, pads: int64, value?: T", "output: T", T=IEEE_FLOATS)
def pad(g: Body, x: Value, pads: Value, value: Value | None, *, mode: str = "constant") -> Value:
    return g.Pad(x, g.Reshape(pads, [-1]), value and g.Reshape(value, []), mode=mode)


@operator("Range", "start: T, limit: T, delta?: T", "Y: T", T=("float32", "float64", "int16", "int32", "int64"))
def number_range(g: Body, start: Value, limit: Value, delta: Value | None) -> Value:
    return g.Range(*(g.Reshape(bound, []) for bound in (start, limit, delta or g.CastLike(1, start))))


@operator("Trilu", "X: T, k?: int64", "Y: T", T=(*FLOATS, *INTEGERS, "bool"))
def trilu(g: Body, x: Value, k: Value | None, *, upper: int = 1) -> Value:
    return g.Trilu(x, k, upper=upper)


@operator("Unique", "x: T", "y: T, idx: int64, counts: int64", T=ORIGINAL_TYPES)
def unique(g: Body, x: Value) -> tuple[Value, Value, Value]:
    values, _, positions, counts = g.several("Unique", 4, x, sorted=0)
    return values, positions, counts
