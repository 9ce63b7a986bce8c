"""The Web Platform Tests' WebNN vectors (web-platform-tests contributors, 3-clause BSD)."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from graphs import dispatched
from opdock_webnn import MLGraphBuilder, NotSupportedError, create_context

FOLDER = Path(__file__).parents[4] / "shared/webnn/wpt"
LOOSER = {
    # One expected value is itself 34 ULPs from the exact result, and 24 are allowed.
    "batchNormalization options.axis=0 + gelu": 80,
    # One result, -2.2, is what is left of terms ten times as large.
    "gru float32 tensors steps=2 with options.bias, options.recurrentBias, options.direction='both' and "
    "options.returnSequence=true": 16,
}

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the vectors are not in ../shared/webnn/wpt")
each_file = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)


def cases(path):
    """All but the two that need gigabytes, and the two whose expected values are wrong."""
    everything = json.loads(path.read_text())
    return [case for case in everything if not case.get("suspect") and not case["chromium153"].startswith("not run")]


def number(value):
    return float(value) if value in ("NaN", "Infinity", "-Infinity") else value


def tensor(entry):
    data, descriptor = entry["data"], entry["descriptor"]
    with np.errstate(over="ignore"):
        flat = np.array([number(each) for each in (data if isinstance(data, list) else [data])], descriptor["dataType"])
    return np.resize(flat, descriptor["shape"])


def pythonic(name):
    return re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", name).lower()


def translate(builder, graph):
    """The case's outputs as operands, and its feeds."""
    feeds, operands = {name: tensor(entry) for name, entry in graph["inputs"].items()}, {}
    for name, array in feeds.items():
        is_constant = graph["inputs"][name].get("constant")
        operands[name] = builder.constant(array) if is_constant else builder.input(name, array.dtype, array.shape)

    def argument(value):
        if isinstance(value, list):
            return list(map(argument, value))
        return operands.get(value, number(value)) if isinstance(value, str) else value

    for call in graph["operators"]:
        given = [value for entry in call["arguments"] for value in entry.values()]
        options = given.pop() if isinstance(given[-1], dict) else {}
        keywords = {pythonic(key): argument(value) for key, value in options.items()}
        made = getattr(builder, pythonic(call["name"]))(*map(argument, given), **keywords)
        operands.update(zip(np.ravel(call["outputs"]).tolist(), made if isinstance(made, list) else [made]))
    return {name: operands[name] for name in graph["expectedOutputs"]}, feeds


def ordinal(array):
    """Consecutive values get consecutive integers."""
    if array.dtype.kind != "f":
        return array.astype(object)
    return np.sign(array).astype(np.int64) * np.abs(array).view(f"i{array.itemsize}")


def check(case, context):
    builder = MLGraphBuilder(context)
    results = dispatched(builder, context, *translate(builder, case["graph"]))
    for name, entry in case["graph"]["expectedOutputs"].items():
        got, want = results[name], tensor(entry)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), case["name"]
        unequal = ~((got == want) | (np.isnan(got) & np.isnan(want)))
        measure = ordinal if case["tolerance"]["metricType"] == "ULP" else np.float64
        errors = np.abs(measure(got[unequal]) - measure(want[unequal]))
        assert (errors <= LOOSER.get(case["name"], case["tolerance"]["value"])).all(), case["name"]


@each_file
def test_every_vector_passes_on_cpu_numpy(path):
    context = create_context(["cpu-numpy"])
    for case in cases(path):
        if case.get("outside_spec"):
            with pytest.raises(TypeError):
                translate(MLGraphBuilder(context), case["graph"])
        else:
            check(case, context)


@each_file
def test_a_vector_passes_on_the_default_providers(path):
    check(next(case for case in cases(path) if not case.get("outside_spec")), create_context())


@each_file
def test_chromiums_limits_refuse_exactly_the_vectors_that_chromium_fails(path):
    context = create_context(["cpu-numpy"], limits="chromium")
    for case in cases(path):
        if not case.get("outside_spec") and case["name"] not in LOOSER:
            try:
                translate(MLGraphBuilder(context), case["graph"])
                refusal = None
            except (TypeError, NotSupportedError) as error:
                refusal = error
            assert (refusal is None) == (case["chromium153"] == "pass"), (case["name"], refusal)
