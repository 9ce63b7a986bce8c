"""Running one node here and in onnxruntime."""

import numpy as np
import onnx

import support
from inferred import assert_inference_agrees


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
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    for declared in copy.graph.input:
        for dim in declared.type.tensor_type.shape.dim:
            dim.Clear()
        if not keep_ranks:
            declared.type.tensor_type.ClearField("shape")
    return copy


def assert_matches_peer(op_type, inputs, *, compare=support.assert_same, **options):
    """The results are onnxruntime's whether the model declares sizes, only ranks, or neither."""
    proto, feeds = support.node_model(op_type, inputs, **options)
    want = support.run_peer(proto, feeds)
    for variant in (proto, without_shapes(proto, keep_ranks=True), without_shapes(proto, keep_ranks=False)):
        got = support.run(variant, feeds)
        compare(got, want)
    assert_inference_agrees(proto, feeds, got)
