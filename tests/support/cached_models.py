"""A model for the tests of the cache. Its result is the value of its weights, and its digest is worth remembering."""

import numpy as np

from support import model

SIDE = 512
X = np.full((1, SIDE), 1 / SIDE, np.float32)


def network(value, side=SIDE):
    text = f"g (float[n,{side}] x) => (y) {{ product = MatMul(x, w)  y = Relu(product) }}"
    weights = np.full((side, side), value, np.float32)
    weights[:, -1] = 0.1  # no narrower type holds it
    return model(text, constants={"w": weights})


def files_of(cache, suffix=""):
    return sorted(cache.glob(f"models-1/*/*{suffix}"))
