"""Checking static inference against real results. A wrong static size is folded into Shape, and so into outputs."""

import copy

import numpy as np

from opdock import _plugins
from opdock._ir.types import OptionalType, SequenceType
from opdock._load.model import load_model
from opdock._load.source import Source
from opdock._plan.planning import prepare_graph
from opdock._session.providers import create_provider
from opdock._simplify.context import Level
from opdock._tools.testing.models import hide_sizes


def assert_inference_agrees(proto, feeds, results):
    """With the declared sizes, and with none, what is inferred of the outputs holds for these results."""
    sizeless = copy.deepcopy(proto)
    hide_sizes(sizeless.graph.input)
    for variant in (proto, sizeless):
        assert_declared_inference_agrees(variant, feeds, results)


def assert_declared_inference_agrees(proto, feeds, results, level=Level.BASIC):
    """The outputs' types, sizes, equalities between sizes and followed elements all hold for these results."""
    catalog = _plugins.installed().catalog
    model = load_model(Source(proto), catalog, frozenset())
    elements = prepare_graph(model.graph, model.opsets, catalog, create_provider("cpu-numpy"), level).inference.elements
    symbols = {}
    contents = [*(feeds[value.name] for value in model.graph.inputs), *results]
    for value, content in zip([*model.graph.inputs, *model.graph.outputs], contents, strict=True):
        _assert_fits(value.name, value.type, content, symbols)
        if (known := elements.of(value)) is not None:
            claim = f"{value.name} is inferred to hold {known}, and holds {content}"
            _assert_equal(known, np.ravel(content).tolist(), symbols, claim)


def _assert_fits(name, kind, content, symbols):
    kind = kind.element if isinstance(kind, OptionalType) else kind
    if isinstance(content, list) and isinstance(kind, SequenceType):
        for item in content:
            _assert_fits(f"an item of {name}", kind.element, item, symbols)
    elif isinstance(content, np.ndarray):
        claim = f"{name} is inferred as {kind}, and is {content.dtype}{list(content.shape)}"
        assert kind is not None, claim
        assert kind.dtype == (object if content.dtype.kind == "U" else content.dtype), claim
        if kind.shape is not None:
            _assert_equal(kind.shape, content.shape, symbols, claim)


def _assert_equal(dims, sizes, symbols, claim):
    assert len(dims) == len(sizes), claim
    for dim, size in zip(dims, sizes):
        assert dim is None or (dim if isinstance(dim, int) else symbols.setdefault(dim, size)) == size, claim
