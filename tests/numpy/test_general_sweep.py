"""Seeded random nodes of the general operators, at every version and type, with rank 0 and empty shapes too."""

import os

import numpy as np
import pytest

import support
from inferred import assert_inference_agrees
from operator_cases import Draw, schemas, type_names

FORMS = ("full", "scalar", "empty")
PEER_TYPES = ("float32", "int64", "float16", "uint8", "float64", "int32", "bool", "string")
PEER_VERSIONS = range(7, 25)  # it has a kernel for each operator that dates from these
CASES = int(os.environ.get("OPDOCK_SWEEP_CASES", "10"))  # for each version of each operator

each_schema = pytest.mark.parametrize("schema", schemas(), ids=lambda s: f"{s.op_type}-{s.since_version}")


def awkward(array):
    """The same values, read-only and with strides that run backwards over gaps."""
    view = np.flip(np.stack([np.flip(array)] * 2, -1)[..., 0]) if array.ndim else array.copy()
    view.flags.writeable = False
    return view


def tolerance(type_name):
    return {"float16": (4e-3, 2e-3), "bfloat16": (3e-2, 2e-2)}.get(type_name, (1e-5, 1e-6))


def peer_is_wrong(op_type, type_name, form):
    """Where onnxruntime 1.32 departs from the standard's text."""
    return (
        (op_type == "Gather" and type_name == "string")  # it copies only the first string of each slice
        or (op_type == "NonZero" and form == "scalar")  # it gives a rank-0 tensor one coordinate
        or (op_type == "ReduceLogSumExp" and "int" in type_name)  # it truncates each term
        or (op_type == "Unique" and form == "empty")  # it aborts
    )


def peer_results(proto, feeds):
    """None where onnxruntime has no kernel, or refuses the case."""
    try:
        return support.run_peer(proto, feeds)
    except Exception:
        return None


@each_schema
def test_agrees_with_onnxruntime_and_with_inference(schema):
    names = [name for name in PEER_TYPES if name in type_names(schema)]
    compared = 0
    for seed in range(CASES):
        type_name, form = names[seed // 2 % len(names) if seed % 2 else 0], FORMS[seed % 5 % 3]
        proto, feeds = Draw(schema, type_name, form, seed).model(constant=seed % 3 == 0)
        got = support.run(proto, feeds)
        assert_inference_agrees(proto, feeds, got)
        want = None if peer_is_wrong(schema.op_type, type_name, form) else peer_results(proto, feeds)
        if want is not None:
            support.assert_same(got, want, *tolerance(type_name))
            compared += 1
    assert compared or schema.since_version not in PEER_VERSIONS or schema.source.deprecated


def stand_in(schema, type_name):
    """A common type that holds all values of another, and in which the operator means the same."""
    if "int" in type_name:
        return next((name for name in ("int64", "uint64") if name in type_names(schema)), type_name)
    return next((name for name in ("float32", "int32") if name in type_names(schema)), type_name)


@each_schema
def test_every_type_gives_what_a_common_type_does(schema):
    for seed, type_name in enumerate(type_names(schema), schema.since_version):
        form = FORMS[seed % 3]
        proto, feeds = Draw(schema, type_name, form, seed).model()
        got = support.run(proto, {name: awkward(value) for name, value in feeds.items()})
        want = support.run(*Draw(schema, type_name, form, seed, stand_in(schema, type_name)).model())
        for one, other in zip(got, want, strict=True):
            assert_same_numbers(one, other, type_name)


def assert_same_numbers(got, want, type_name):
    if got.dtype == object:
        got = np.where(got == "", "0", got).astype(float)
        want = want.astype(float)
    with np.errstate(all="ignore"):
        support.assert_same(got, want.astype(got.dtype), *tolerance(type_name))
