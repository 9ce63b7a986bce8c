"""From a loaded model to something that runs."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from opdock._contract.kernel_provider import KernelProvider
from opdock._contract.provider import Provider
from opdock._infer.inference import Inference
from opdock._ir.catalog import Catalog
from opdock._ir.graph import Graph, Node
from opdock._plan.account import Account
from opdock._plan.plan import Plan, Providers
from opdock._plan.scheduler import Scheduler
from opdock._simplify.context import Context, Level
from opdock._simplify.pipeline import simplify
from opdock.errors import OpdockError

log = logging.getLogger("opdock")


def prepare_graph(
    graph: Graph,
    opsets: Mapping[str, int],
    catalog: Catalog,
    host: KernelProvider,
    level: Level,
    providers: Sequence[Provider] = (),
) -> Context:
    """Infer and simplify a graph in place, starting from its declared inputs."""
    context = Context(catalog, opsets, Inference(catalog), partial(_evaluate, host), level, providers)
    context.nodes_loaded = sum(1 for _ in graph.walk())
    for value, declared in zip(graph.inputs, graph.declared_inputs):
        context.inference.assume(value, declared)
    simplify(graph, context)
    return context


def make_plan(
    graph: Graph, output_names: Sequence[str], context: Context, providers: Providers, is_saved: bool = False
) -> Plan:
    """Compile a prepared graph. This uses the graph up: its constants are gone afterwards."""
    account = Account(context.nodes_loaded, +context.removed, graph.inputs, graph.outputs)
    scheduler = Scheduler(providers, context, account, is_saved)
    program = scheduler.compile(graph)
    scheduler.release_constants()
    log.info("Simplifying removed: %s", _tally(account.removed, "{} nodes by {}"))
    log.info("Nodes: %s", _tally(Counter(row.provider for row in scheduler.placements), "{} on {}"))
    log.info("Weights: %s", _tally(account.weight_bytes, "{:,} bytes on {}"))
    input_names = [value.name for value in graph.inputs]
    host_only = scheduler.roaming_home is not None
    return Plan(program, input_names, output_names, scheduler.placements, host_only, account)


def _evaluate(host: KernelProvider, node: Node, inputs: Sequence[Any]) -> Sequence[Any] | None:
    try:
        return host.bind(node)(inputs)
    except OpdockError:
        return None  # the run reports it, if it ever reaches this node


def _tally(counts: Counter[str], form: str) -> str:
    return ", ".join(form.format(count, name) for name, count in counts.most_common()) or "none"
