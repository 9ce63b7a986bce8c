"""Building and running a WebNN graph in one call, and watching what the provider builds."""

import numpy as np

import opdock
from opdock_webnn import MLGraphBuilder, create_context


def dispatched(builder, context, outputs, feeds):
    graph = builder.build(outputs)
    sources = {
        name: context.create_tensor(feeds[name].dtype, feeds[name].shape, writable=True) for name in graph.inputs
    }
    targets = {name: context.create_tensor(y.data_type, y.shape, readable=True) for name, y in outputs.items()}
    for name, tensor in sources.items():
        context.write_tensor(tensor, feeds[name])
    context.dispatch(graph, sources, targets)
    return {name: context.read_tensor(tensor) for name, tensor in targets.items()}


def compute(make, *arrays, providers=("cpu-numpy",)):
    """The result, or the results, of `make(builder, *operands)` on the arrays."""
    context = create_context(providers)
    builder, feeds = MLGraphBuilder(context), {str(index): np.asarray(each) for index, each in enumerate(arrays)}
    made = make(builder, *(builder.input(name, each.dtype, each.shape) for name, each in feeds.items()))
    outputs = {str(index): each for index, each in enumerate(made if isinstance(made, list) else [made])}
    results = list(dispatched(builder, context, outputs, feeds).values())
    return results if isinstance(made, list) else results[0]


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def on_webnn(proto, feeds, **options):
    """All outputs from the provider, with no fallback."""
    providers = [("webnn", {"providers": "cpu-numpy", **options})]
    return opdock.InferenceSession(proto, providers=providers, fallback=False).run(None, feeds)


def webnn_calls(monkeypatch, owner, method):
    """A list that gains the positional arguments of each call of one of WebNN's methods."""
    calls, original = [], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *given, **named: calls.append(given[1:]) or original(*given, **named))
    return calls
