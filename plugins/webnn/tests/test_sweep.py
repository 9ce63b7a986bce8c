"""The provider against cpu-numpy, on seeded random nodes of every operator version that it has, and on graphs."""

import os

import pytest

import layer_cases
import opdock
import operator_cases
from opdock_webnn.provider.kernels import KERNELS
from random_graphs import random_model
from support import assert_same, run

CASES = int(os.environ.get("OPDOCK_SWEEP_CASES", "12"))
TYPES = ("float32", "int64", "float16", "uint8", "bool", "int32")
FORMS = ("full", "full", "scalar", "full", "empty")
PROVIDERS = [("webnn", {"providers": "cpu-numpy"})]


def covered():
    for draw, schemas in (
        (operator_cases.Draw, operator_cases.schemas()),
        (layer_cases.LayerDraw, layer_cases.schemas()),
    ):
        for schema in schemas:
            if any(kernel.op_type == schema.op_type and kernel.covers(schema.since_version) for kernel in KERNELS):
                yield pytest.param(draw, schema, id=f"{schema.op_type}-{schema.since_version}")


@pytest.mark.parametrize(("draw", "schema"), list(covered()))
def test_a_node_gives_what_cpu_numpy_gives(draw, schema):
    names, taken = [name for name in TYPES if name in operator_cases.type_names(schema)], 0
    for seed in range(20 * CASES):
        if taken and seed >= CASES:  # some operators have so many options that WebNN can express only a few draws
            break
        type_name, form = names[seed // 2 % len(names) if seed % 2 else 0], FORMS[seed % len(FORMS)]
        form = "full" if form == "scalar" and draw is layer_cases.LayerDraw else form
        proto, feeds = draw(schema, type_name, form, seed).model(constant=seed % 3 == 0)
        # Only the run shows the sizes. A sequence of no steps would then be an error, which test_provider shows.
        if seed % 4 == 3 and (form != "empty" or schema.op_type not in ("GRU", "LSTM")):
            for dim in proto.graph.input[0].type.tensor_type.shape.dim if proto.graph.input else ():
                dim.Clear()
        session = opdock.InferenceSession(proto, providers=PROVIDERS)
        taken += any(row.provider == "webnn" for row in session.placement())
        tolerance = (1e-2, 1e-2) if type_name == "float16" else (1e-4, 1e-5)
        assert_same(session.run(None, feeds), run(proto, feeds), *tolerance)
    assert taken


@pytest.mark.parametrize("seed", range(5 * CASES))
def test_a_graph_gives_what_cpu_numpy_gives(seed):
    proto, feeds = random_model(seed)
    assert_same(opdock.InferenceSession(proto, providers=PROVIDERS).run(None, feeds), run(proto, feeds), atol=1e-4)
