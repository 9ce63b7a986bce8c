"""Cases of ai.onnx.ml's linear models, and of its operators that prepare features."""

from typing import Any

import numpy as np
from onnx import numpy_helper

from opdock._ir.types import Array
from opdock._tools.testing.cases.draw import Attributes, Case, Draw, builds, case

POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
_LISTS = {"object": "strings", "int64": "int64s", "float32": "floats"}


def sixteenths(draw: Draw, count: int) -> list[float]:
    """Their sums are exact, so that a tie between classes is one on every provider."""
    return [number / 16 for number in draw.integers(count, -32, 32)]


def post_transform(draw: Draw, scores: int) -> str:
    """A softmax of one score would hide it."""
    return draw.pick(*POST_TRANSFORMS) if scores > 1 else draw.pick("NONE", "LOGISTIC")


def labels(draw: Draw, count: int, integers: str) -> Attributes:
    numbers = draw.pick(list(range(count)), (3 * draw.rng.permutation(count) - 4).tolist())
    return draw.rare({integers: numbers}, {"classlabels_strings": list(map(str, numbers))})


def _rows(draw: Draw) -> Array:
    return draw.tensor([draw.size(), draw.width()])


def _per_feature(draw: Draw, x: Array) -> int:
    return draw.pick(1, x.shape[-1])


@builds("ai.onnx.ml.ArrayFeatureExtractor")
def _(draw: Draw) -> Case:
    x = draw.tensor([*draw.shape(most=2), draw.width()])
    return case(x, draw.rng.integers(0, x.shape[-1], draw.width()))


@builds("ai.onnx.ml.Binarizer")
def _(draw: Draw) -> Case:
    return case(_rows(draw), threshold=draw.pick(None, 0.375, -1.0))


@builds("ai.onnx.ml.FeatureVectorizer")
def _(draw: Draw) -> Case:
    rows = draw.size()
    blocks = [draw.tensor([rows, draw.width()]) for _ in range(draw.integer(1, 3))]
    return case(*blocks, inputdimensions=[draw.pick(block.shape[1], draw.width()) for block in blocks])


@builds("ai.onnx.ml.Imputer")
def _(draw: Draw) -> Case:
    x = draw.coarse([draw.size(), draw.width()])
    values, replaced = draw.integers(_per_feature(draw, x), 6, 9), draw.pick(0.0, np.nan)
    if not draw.floating:
        replaced = 0.0
    if x.dtype.kind == "i":
        return case(x, imputed_value_int64s=values, replaced_value_int64=0)
    x[x == 0] = replaced
    return case(x, imputed_value_floats=list(map(float, values)), replaced_value_float=replaced)


@builds("ai.onnx.ml.Normalizer")
def _(draw: Draw) -> Case:
    return case(_rows(draw), norm=draw.pick("MAX", "L1", "L2"))


@builds("ai.onnx.ml.Scaler")
def _(draw: Draw) -> Case:
    count = _per_feature(draw, x := _rows(draw))
    return case(x, offset=sixteenths(draw, count), scale=sixteenths(draw, count))


@builds("ai.onnx.ml.OneHotEncoder")
def _(draw: Draw) -> Case:
    x, categories = (
        draw.coarse([draw.size(), draw.width()]),
        (draw.rng.permutation(9)[: draw.integer(1, 9)] - 3).tolist(),
    )
    zeros = draw.integer(0, 1)
    categories += [] if zeros else [each for each in range(-5, 6) if each not in categories]
    kinds = {"cats_strings": list(map(str, categories))} if x.dtype == object else {"cats_int64s": categories}
    return case(x, zeros=zeros, **kinds)


@builds("ai.onnx.ml.LabelEncoder")
def _(draw: Draw) -> Case:
    x, known = draw.coarse([draw.size(), draw.width()]), np.unique(draw.coarse([12]))
    if draw.version == 1:
        return case(x if x.dtype == object else x.astype(np.int64), classes_strings=["3", "0", "1"], default_string="9")
    values = np.arange(len(known)) * 3 - 7
    values = values.astype(draw.pick("int64", "float32", *["int32", "float64"] * (draw.version >= 4)))
    default: Attributes = {f"default_{values.dtype}".replace("32", ""): values.dtype.type(99).item()}
    if values.dtype.name not in _LISTS:
        default = {"default_tensor": numpy_helper.from_array(np.array([99], values.dtype))}
    return case(x, **_typed("keys", known[::-1]), **_typed("values", values), **default)


def _typed(side: str, array: Array) -> dict[str, Any]:
    if array.dtype.name in _LISTS:
        return {f"{side}_{_LISTS[array.dtype.name]}": array.tolist()}
    return {f"{side}_tensor": numpy_helper.from_array(array)}


def _linear(draw: Draw, x: Array, scores: int) -> Attributes:
    terms = {"coefficients": sixteenths(draw, scores * x.shape[1]), "intercepts": sixteenths(draw, scores)}
    return {**terms, "post_transform": post_transform(draw, scores)}


@builds("ai.onnx.ml.LinearRegressor", sums=True)
def _(draw: Draw) -> Case:
    x, targets = _rows(draw), draw.width()
    return case(x, targets=targets, **_linear(draw, x, targets))


@builds("ai.onnx.ml.LinearClassifier", sums=True)
def _(draw: Draw) -> Case:
    x, scores = _rows(draw), draw.width()
    return case(x, outputs=2, **_linear(draw, x, scores), **labels(draw, max(scores, 2), "classlabels_ints"))
