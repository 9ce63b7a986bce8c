"""Whether a provider takes a model, found out without compiling anything."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import onnx

from opdock._ir.graph import Graph, Node
from opdock._load.source import Source
from opdock._place.bodies import bodies_of
from opdock._place.placed import with_bodies
from opdock._plan.account import Account
from opdock._plan.scheduler import Scheduler
from opdock._session.loader import Loader
from opdock._session.options import GraphOptimizationLevel
from opdock._session.providers import open_exactly


class Offering:
    def __init__(self, provider: str, options: Mapping[str, Any]) -> None:
        self._providers = open_exactly([(provider, options)], 0)

    def placements(self, model: onnx.ModelProto, simplify: bool, fallback: bool) -> list[tuple[Node, str, str]]:
        """Each node with its provider and the reasons of those before. It raises as a session would."""
        loader = Loader(Source(model), replace(self._providers, fallback=fallback))
        loaded = loader.load()
        context = loader.simplify(loaded, None if simplify else GraphOptimizationLevel.ORT_DISABLE_ALL)
        scheduler = Scheduler(loader.providers, context, Account())

        def rows(graph: Graph) -> Iterator[tuple[Node, str, str]]:
            for group in scheduler.groups(graph.nodes, graph.outputs, loader.providers.in_order):
                for member in with_bodies(group.members):
                    if member.provider:
                        yield member.node, member.provider.name, "; ".join(map(": ".join, member.refusals.items()))
                    else:
                        yield from (row for body in bodies_of(member.node).values() for row in rows(body))

        return list(rows(loaded.graph))
