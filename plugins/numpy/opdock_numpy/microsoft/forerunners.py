"""Operators that onnxruntime had before the standard did. Exporters wrote them into models of older opsets."""

from opdock_numpy.arguments import choose
from opdock_numpy.microsoft.body import INT64, Body
from opdock_numpy.microsoft.declaration import operator
from opdock_numpy.type_groups import FLOATS, IEEE_FLOATS, INTEGERS, ORIGINAL_TYPES


@operator("ExpandDims", "X: T, axis: int32", "Y: T", T=ORIGINAL_TYPES)
def expand_dims(g: Body, x: str, axis: str) -> str:
    return g.Unsqueeze(x, g.Reshape(g.Cast(axis, to=INT64), [1]))


@operator("GatherND", "data: T, indices: Tind", "output: T", T=ORIGINAL_TYPES, Tind=("int32", "int64"))
def gather_nd(g: Body, x: str, indices: str) -> str:
    return g.GatherND(x, g.Cast(indices, to=INT64))


@operator("GridSample", "X: T1, Grid: T1", "Y: T2", T1=ORIGINAL_TYPES, T2=IEEE_FLOATS)
def grid_sample(
    g: Body, x: str, grid: str, *, align_corners: int = 0, mode: str = "bilinear", padding_mode: str = "zeros"
) -> str:
    mode = choose({"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}, mode, "mode")
    return g.GridSample(x, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode)


@operator("Pad", "data: T, pads: int64, value?: T", "output: T", T=IEEE_FLOATS)
def pad(g: Body, x: str, pads: str, value: str | None, *, mode: str = "constant") -> str:
    return g.Pad(x, g.Reshape(pads, [-1]), value and g.Reshape(value, []), mode=mode)


@operator("Range", "start: T, limit: T, delta?: T", "Y: T", T=("float32", "float64", "int16", "int32", "int64"))
def number_range(g: Body, start: str, limit: str, delta: str | None) -> str:
    return g.Range(*(g.Reshape(bound, []) for bound in (start, limit, delta or g.CastLike(1, start))))


@operator("Trilu", "X: T, k?: int64", "Y: T", T=(*FLOATS, *INTEGERS, "bool"))
def trilu(g: Body, x: str, k: str | None, *, upper: int = 1) -> str:
    return g.Trilu(x, k, upper=upper)


@operator("Unique", "x: T", "y: T, idx: int64, counts: int64", T=ORIGINAL_TYPES)
def unique(g: Body, x: str) -> tuple[str, str, str]:
    values, _, positions, counts = g.several("Unique", 4, x, sorted=0)
    return values, positions, counts
