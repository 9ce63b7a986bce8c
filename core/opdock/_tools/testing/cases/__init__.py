"""Seeded random valid nodes, for any version, element type and form of shape. A module holds one family."""

from opdock._tools.testing.cases import (  # noqa: F401 (they register their builders)
    attention,
    convolution,
    elementwise,
    features,
    images,
    indexing,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    shapes,
    trees,
)
