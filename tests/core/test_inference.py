"""What inference states, the run confirms. A wrong size is folded into Shape, and so into results."""

import contextlib
import os

import numpy as np
import onnx
import pytest

import opdock
from opdock._ir.catalog import Catalog
from opdock._tools.testing.cases.draw import BUILDERS, Draw, data_types, operator
from opdock._tools.testing.models import drawn_model
from opdock.errors import OpdockError
from support import assert_same, model, run
from support.inferred import assert_declared_inference_agrees
from support.random_shapes import computed, disturbed, partly_known, random_shape_model

ROUNDS = int(os.environ.get("OPDOCK_SWEEP_ROUNDS", "1"))


@pytest.mark.parametrize(
    "schema",
    [schema for schema in Catalog() if operator(schema) in BUILDERS],
    ids=lambda schema: f"{schema.op_type}-{schema.since_version}",
)
def test_odd_nodes_have_their_inferred_shapes(schema):
    type_name = next(name for name in ("float32", *data_types(schema)) if name in data_types(schema))
    for seed in range(4 * ROUNDS):
        random = np.random.default_rng(seed)
        proto, feeds = disturbed(*drawn_model(Draw(schema, type_name, "small", seed), constant_share=0), random)
        if (results := computed(proto, feeds)) is not None:
            with contextlib.suppress(OpdockError):  # a constant argument may be refused sooner than a fed one
                assert_declared_inference_agrees(partly_known(proto, feeds, random), feeds, results)


@pytest.mark.parametrize("seed", range(30 * ROUNDS))
def test_graphs_that_compute_with_their_shapes_have_the_inferred_ones(seed):
    whole, feeds, results = random_shape_model(seed)
    random = np.random.default_rng(seed)
    for proto in whole, *(partly_known(whole, feeds, random) for _ in range(3)):
        assert_declared_inference_agrees(proto, feeds, results)
        for got, want in zip(run(proto, {info.name: feeds[info.name] for info in proto.graph.input}), results):
            if getattr(want, "dtype", None) != np.int64 or want.size:  # no trips leave a stack's other sizes open
                assert_same(got, want, atol=1e-4)


@pytest.mark.parametrize("seed", range(20 * ROUNDS))
def test_tensors_that_are_read_only_for_their_shapes_keep_them(seed):
    whole, feeds, results = random_shape_model(seed)
    names = [info.name for info in whole.graph.output]
    shapes = {name: each.shape for name, each in zip(names, results) if getattr(each, "dtype", None) == np.float32}
    del whole.graph.output[:]
    for name in shapes:
        whole.graph.node.append(onnx.helper.make_node("Shape", [name], [f"{name}_shape"]))
        whole.graph.output.add(name=f"{name}_shape")
    proto = partly_known(whole, feeds, np.random.default_rng(seed))
    measured = run(proto, {info.name: feeds[info.name] for info in proto.graph.input})
    assert [tuple(each) for each in measured] == list(shapes.values())


def test_no_size_is_stated_that_an_override_can_change():
    text = "g (float[6] x, int64[2] target) => (y, shape) { y = Reshape(x, target)  shape = Shape(y) }"
    session = opdock.InferenceSession(model(text, constants={"target": np.int64([2, 3])}))
    feeds = {"x": np.zeros(6, np.float32)}
    assert not any(isinstance(size, int) for size in session.get_outputs()[0].shape)
    assert session.run(["shape"], feeds)[0].tolist() == [2, 3]
    assert session.run(["shape"], {**feeds, "target": np.int64([3, 2])})[0].tolist() == [3, 2]
