"""Comparing a simplified model with the same one as it was written."""

import numpy as np
import pytest

import opdock
from opdock import _plugins
from opdock._load.model import load_model
from opdock._load.source import Source
from opdock._plan.planning import prepare_graph
from opdock._session.providers import create_provider
from opdock._simplify.context import Level
from support import assert_same, model

PROVIDERS = [name for name in ("cpu-numpy", "cpu-jit") if name in opdock.get_available_providers()]
NAN, INF, LOWEST = np.float32([np.nan, np.inf, np.finfo(np.float32).min])

on_each_provider = pytest.mark.parametrize("provider", PROVIDERS)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def graph(text, opset=17, **constants):
    arrays = {name: np.float32(value) if isinstance(value, float) else value for name, value in constants.items()}
    return model(text, opset, arrays)


class Rewritten:
    """A model with all rewrites, beside the same with none."""

    def __init__(self, proto, provider="cpu-numpy"):
        options = opdock.SessionOptions()
        options.graph_optimization_level = opdock.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.plain = opdock.InferenceSession(proto, options, ["cpu-numpy"])
        self.session = opdock.InferenceSession(proto, providers=[provider], fallback=False)
        self.operators = [row.op_type for row in self.session.placement()]

    def check(self, **feeds):
        results = self.session.run(None, feeds)
        assert_same(results, self.plain.run(None, feeds))
        return results[0]


def simplified_graph(proto):
    catalog = _plugins.installed().catalog
    loaded = load_model(Source(proto), catalog)
    prepare_graph(loaded.graph, loaded.opsets, catalog, create_provider("cpu-numpy"), Level.ALL)
    return loaded.graph
