"""Seeded random nodes at every version and type.

cpu-numpy is the sweep's own reference, so here it answers to onnxruntime, and to itself in other types and layouts.
"""

import contextlib
import os

import numpy as np
import pytest

import support
from opdock._ir.catalog import Catalog
from opdock._tools.testing.cases.draw import BUILDERS, Draw, data_types, operator
from opdock._tools.testing.models import drawn_model
from opdock.testing import sweep
from support.inferred import assert_inference_agrees
from support.peer_faults import peer_is_wrong, peer_knows

FORMS = ("small", "scalar", "empty")
PEER_TYPES = ("float32", "int64", "float16", "uint8", "float64", "int32", "int8", "bool", "string")
CASES = 10 * int(os.environ.get("OPDOCK_SWEEP_ROUNDS", "1"))  # for each version of each operator
TOLERANCES = {"float16": (4e-3, 2e-3), "bfloat16": (3e-2, 2e-2)}
LAYER_TOLERANCES = {"float16": (1e-2, 1e-2), "bfloat16": (3e-2, 3e-2)}
GENERAL_FAMILIES = ("elementwise", "indexing", "reductions", "shapes")

each_schema = pytest.mark.parametrize(
    "schema",
    [schema for schema in Catalog() if operator(schema) in BUILDERS],
    ids=lambda schema: f"{schema.op_type}-{schema.since_version}",
)


def awkward(array):
    """The same values, read-only and with strides that run backwards over gaps."""
    view = np.flip(np.stack([np.flip(array)] * 2, -1)[..., 0]) if array.ndim else array.copy()
    view.flags.writeable = False
    return view


def in_column_order(proto, feeds):
    return support.run(proto, {name: np.array(value, order="F") for name, value in feeds.items()})


TestMemoryOrder = sweep("cpu-numpy", run=in_column_order, forms=["ragged"], sample=500, at_least=400)


def is_layer(schema):
    return not BUILDERS[operator(schema)].build.__module__.endswith(GENERAL_FAMILIES)


def tolerance(schema, type_name):
    return (
        LAYER_TOLERANCES.get(type_name, (1e-4, 1e-5)) if is_layer(schema) else TOLERANCES.get(type_name, (1e-5, 1e-6))
    )


@each_schema
def test_agrees_with_onnxruntime_and_with_inference(schema):
    names = [name for name in PEER_TYPES if name in data_types(schema)]
    compared = 0
    for seed in range(CASES + 4 * is_layer(schema)):
        type_name = names[seed // 2 % len(names) if seed % 2 else 0]
        form = ("small" if seed < CASES else "empty") if is_layer(schema) else FORMS[seed % 5 % 3]
        draw = Draw(schema, type_name, form, seed)
        proto, feeds = drawn_model(draw, constant_share=seed % 3 == 0)
        got, want = support.run(proto, feeds), None
        assert_inference_agrees(proto, feeds, got)
        if not (is_layer(schema) and form == "empty") and not peer_is_wrong(draw, proto, got):  # it aborts on some
            with contextlib.suppress(Exception):  # it lacks many kernels and options
                want = support.run_peer(proto, feeds)
        if want is not None:
            support.assert_same(got, want, *tolerance(schema, type_name))
            compared += 1
    assert compared or not peer_knows(schema)


def stand_in(schema, type_name):
    """A common type that holds all values of another, and in which the operator means the same."""
    if is_layer(schema):
        choices = () if type_name == "string" else ("float32",)
    else:
        choices = ("int64", "uint64") if "int" in type_name else ("float32", "int32")
    return next((name for name in choices if name in data_types(schema)), type_name)


@each_schema
def test_every_type_gives_what_a_common_type_does(schema):
    for seed, type_name in enumerate(data_types(schema), schema.since_version):
        form = "small" if is_layer(schema) else FORMS[seed % 3]
        proto, feeds = drawn_model(Draw(schema, type_name, form, seed))
        got = support.run(proto, {name: awkward(value) for name, value in feeds.items()})
        if is_layer(schema):
            assert_inference_agrees(proto, feeds, got)
        want = support.run(*drawn_model(Draw(schema, type_name, form, seed, stored=stand_in(schema, type_name))))
        for one, other in zip(got, want, strict=True):
            assert_same_numbers(one, other, tolerance(schema, type_name))


def assert_same_numbers(got, want, limits):
    if got.dtype == object:
        got, want = (np.where(each == "", "0", each).astype(float) for each in (got, want.astype(object)))
    with np.errstate(all="ignore"):
        support.assert_same(got, want.astype(got.dtype), *limits)
