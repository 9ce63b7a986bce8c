"""Running one node here and in onnxruntime."""

import copy

import numpy as np

import support
from opdock._tools.testing.models import hide_sizes
from support.inferred import assert_inference_agrees


class Values:
    """Seeded random tensors."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def floats(self, *shape, dtype=np.float32):
        return self.rng.standard_normal(shape).astype(dtype)

    def scales(self, *shape):
        return self.rng.uniform(0.01, 0.05, shape).astype(np.float32)

    def integers(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def strings(*values):
    return np.array(values, object)


def run_node(op_type, inputs, **options):
    return support.run(*support.node_model(op_type, inputs, **options))


def without_shapes(proto, keep_ranks):
    bare = copy.deepcopy(proto)
    hide_sizes(bare.graph.input)
    for declared in () if keep_ranks else bare.graph.input:
        declared.type.tensor_type.ClearField("shape")
    return bare


def assert_matches_peer(op_type, inputs, *, compare=support.assert_same, **options):
    """The results are onnxruntime's whether the model declares sizes, only ranks, or neither."""
    proto, feeds = support.node_model(op_type, inputs, **options)
    want = support.run_peer(proto, feeds)
    for variant in (proto, without_shapes(proto, keep_ranks=True), without_shapes(proto, keep_ranks=False)):
        got = support.run(variant, feeds)
        compare(got, want)
    assert_inference_agrees(proto, feeds, got)
