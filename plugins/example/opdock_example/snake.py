"""A custom operator, com.example.Snake: `x + sin²(frequency * x) / frequency`."""

import numpy as np

from opdock.plugin import Array, KernelSet, Schema

DOMAIN = "com.example"

SCHEMA = Schema(
    "Snake",
    inputs=["X: T"],
    outputs=["Y: T"],
    domain=DOMAIN,
    types={"T": ["float16", "float32", "float64"]},
    attributes={"frequency": 1.0},
    infer=lambda node: [node.operands[0].type],
)

KERNELS = KernelSet({DOMAIN: 1})


@KERNELS.kernel("Snake", domain=DOMAIN, widen=True)  # float16 arrives as float32, and is rounded afterwards
def snake(x: Array, *, frequency: float) -> Array:
    if frequency == 0:
        raise ValueError("its frequency is 0")  # opdock adds the node's name and the shapes
    return x + np.sin(frequency * x) ** 2 / frequency
