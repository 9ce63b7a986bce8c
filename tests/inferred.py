"""Checking static inference against real results. A wrong static size is folded into Shape, and so into outputs."""

import copy

import numpy as np

from opdock import _plugins
from opdock._load.model import load_model
from opdock._load.source import Source
from opdock._plan.plan import prepare
from opdock._session.providers import create_provider
from opdock._simplify.context import Level
from opdock._testing.models import hide_sizes


def assert_inference_agrees(proto, feeds, results):
    """With the declared sizes, and with none, what is inferred of the outputs holds for these results."""
    catalog, host = _plugins.installed().catalog, create_provider("cpu-numpy")
    sizeless = copy.deepcopy(proto)
    hide_sizes(sizeless.graph.input)
    for variant in (proto, sizeless):
        model = load_model(Source(variant), catalog, frozenset())
        prepare(model, catalog, host, Level.BASIC)
        symbols = {}
        arrays = [*(feeds[value.name] for value in model.graph.inputs), *results]
        for value, array in zip([*model.graph.inputs, *model.graph.outputs], arrays, strict=True):
            if isinstance(array, np.ndarray):
                _assert_fits(value, array, symbols)


def _assert_fits(value, array, symbols):
    claim = f"{value.name} is inferred as {value.type}, and is {array.dtype}{list(array.shape)}"
    assert value.type is not None, claim
    assert value.dtype is None or value.dtype == (object if array.dtype.kind == "U" else array.dtype), claim
    if value.shape is not None:
        assert len(value.shape) == array.ndim, claim
        for dim, size in zip(value.shape, array.shape):
            assert (dim if isinstance(dim, int) else symbols.setdefault(dim, size)) == size, claim
