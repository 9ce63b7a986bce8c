"""Cases of the pools."""

import math

import numpy as np

from opdock._tools.testing.cases.draw import Case, Draw, builds, case
from opdock._tools.testing.cases.windows import image, ragged_window, window


@builds("AveragePool LpPool MaxPool")
def _(draw: Draw) -> Case:
    size, kernel, attributes = (ragged_window if draw.ragged else window)(draw)
    shape = [draw.count(), draw.size(), *size]
    ceil_mode = None if attributes["auto_pad"] else draw.flag("ceil_mode")
    return case(
        draw.tensor(shape),
        outputs=draw.rare(1, len(draw.schema.outputs)),
        **attributes,
        kernel_shape=kernel,
        ceil_mode=ceil_mode,
        count_include_pad=draw.flag("count_include_pad"),
        storage_order=draw.flag("storage_order"),
        p=_order(draw),
    )


def _order(draw: Draw) -> float | None:
    return draw.option("p", *map(float if draw.version == 1 else int, (1, 2, 3)))


@builds("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def _(draw: Draw) -> Case:
    return case(draw.tensor(image(draw)), p=_order(draw))


@builds("MaxUnpool")
def _(draw: Draw) -> Case:
    shape = image(draw, draw.integer(1, 2 if draw.ragged else 3))
    full, twos = [*shape[:2], *(2 * size for size in shape[2:])], [2] * len(shape[2:])
    indices = draw.rng.permutation(math.prod(full))[: math.prod(shape)].reshape(shape)
    wanted = draw.pick([], [np.array([*full[:-1], full[-1] + 1])])
    return case(draw.tensor(shape), indices, *wanted, kernel_shape=twos, strides=twos)
