"""Cases of the operators that resample images and pick regions."""

import numpy as np

from opdock._tools.testing.cases.draw import Case, Draw, builds, case
from opdock._tools.testing.cases.windows import image


def _blends(draw: Draw) -> bool:
    """Whether to interpolate. Blended integers are rounded, which onnxruntime does not do."""
    return draw.floating or "complex" in draw.type_name


@builds("Resize Upsample")
def _(draw: Draw) -> Case:
    x, growing = draw.tensor([draw.count(), draw.size(), *draw.integers(2, 2, 7)]), draw.schema.op_type == "Upsample"
    choices = (1.0, 1.5, 2.0, 3.0, 2.25) if growing else (0.5, 0.625, 0.75, 1.0, 1.5, 2.0, 2.25)
    scales = np.array([1, 1, draw.pick(*choices), draw.pick(*choices)], np.float32)
    mode = draw.pick(*("nearest", "linear", "cubic")[: 2 + (draw.version >= 11) if _blends(draw) else 1])
    if draw.version < 7:
        return case(x, height_scale=float(scales[2]), width_scale=float(scales[3]), mode=mode.replace("lin", "bilin"))
    if draw.version < 11:
        return case(x, scales, mode=mode) if draw.version >= 9 else case(x, scales=scales.tolist(), mode=mode)
    transformation = draw.pick(
        *("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        draw.rare("half_pixel", "tf_crop_and_resize") if _blends(draw) and 1 not in scales[2:] else "half_pixel",
        {11: "tf_half_pixel_for_nn", 19: "half_pixel_symmetric"}.get(draw.version, "half_pixel"),
    )
    axes, nothing = draw.option("axes", None, [3, 2], [-2, -1]), np.zeros(0, np.float32)
    chosen, by_sizes = axes or slice(None), draw.integer(0, 1) and x.size
    roi = np.array([[0, 0, 0.125, -0.25], [1, 1, 0.8125, 1.0625]], np.float32)[:, chosen].ravel()
    resized = (*x.shape[:2], draw.size(), draw.size()) if draw.ragged else x.shape * scales
    sizes = np.array(resized, np.int64)[chosen]
    return case(
        x,
        roi if transformation == "tf_crop_and_resize" else nothing,
        *([nothing if draw.version < 13 else None, sizes] if by_sizes else [scales[chosen]]),
        mode=mode,
        axes=axes,
        coordinate_transformation_mode=transformation,
        nearest_mode=draw.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        antialias=None if mode == "nearest" or draw.ragged else draw.flag("antialias"),
        exclude_outside=draw.flag("exclude_outside") if mode == "cubic" else None,
        cubic_coeff_a=draw.maybe(-0.5),
        extrapolation_value=7.0,
        keep_aspect_ratio_policy=draw.rare("stretch", "not_larger", "not_smaller") if axes and by_sizes else None,
    )


@builds("GridSample")
def _(draw: Draw) -> Case:
    shape, old = image(draw, 2 if draw.version < 20 else draw.rare(2, 1, 2, 3)), draw.version < 20
    rank = len(shape) - 2
    mode = draw.pick("nearest", "bi" * old + "linear", "bi" * old + "cubic") if _blends(draw) else "nearest"
    grid = draw.rng.uniform(-2.5, 2.5, [shape[0], *draw.integers(rank, 1, 4), rank]).astype(np.float32)
    padding = draw.pick("zeros", "border", "reflection")
    return case(draw.tensor(shape), grid, mode=mode, padding_mode=padding, align_corners=draw.flag("align_corners"))


@builds("AffineGrid")
def _(draw: Draw) -> Case:
    size = image(draw, draw.rare(2, 3))
    theta = draw.tensor([size[0], len(size) - 2, len(size) - 1])
    return case(theta, np.array(size), align_corners=draw.flag("align_corners"))


@builds("MaxRoiPool RoiAlign")
def _(draw: Draw) -> Case:
    count, x = draw.count(5), draw.tensor([2, draw.count(), 7, 9])
    corners = np.sort(draw.rng.integers(-8, 48, [count, 2, 2]) / 4, 1).reshape(count, 4).astype(draw.dtype)
    images, bins, scale = draw.rng.integers(0, 2, count), draw.integers(2, 1, 4), draw.maybe(0.5)
    if draw.schema.op_type == "MaxRoiPool":
        return case(x, np.hstack([images[:, None].astype(draw.dtype), corners]), pooled_shape=bins, spatial_scale=scale)
    return case(
        x,
        corners,
        images,
        output_height=bins[0],
        output_width=bins[1],
        spatial_scale=scale,
        mode=draw.pick("avg", "max"),
        sampling_ratio=draw.integer(0, 2),
        coordinate_transformation_mode=draw.option("coordinate_transformation_mode", "half_pixel", "output_half_pixel"),
    )


@builds("NonMaxSuppression")
def _(draw: Draw) -> Case:
    count, batch = draw.count(40), draw.count()
    boxes, scores = (draw.rng.random(shape, np.float32) for shape in ([batch, count, 4], [batch, 2, count]))
    limits = np.array([draw.pick(0, 3, 99, 99)]), *(draw.maybe(np.array([bar], np.float32)) for bar in (0.3, 0.4))
    return case(boxes, scores, *limits, center_point_box=draw.flag("center_point_box"))
