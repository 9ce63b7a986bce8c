"""The model as its file has it, run on cpu-numpy a node at a time, from any values."""

import contextlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from opdock._contract.device import HOST, move
from opdock._contract.executable import Executable
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.traits import is_deterministic
from opdock._plan.account import Account
from opdock._plan.plan import Providers
from opdock._plan.scheduler import Scheduler
from opdock._session.feeds import convert
from opdock._session.options import NEVER_CANCELLED, GraphOptimizationLevel
from opdock._session.planner import Planner
from opdock._session.request import Feeds
from opdock._tools.diagnostics.steps import operands_of
from opdock.errors import NotImplemented

Values = dict[Value, Any]


class Reference:
    """Nothing is simplified, so a rewrite that is wrong shows too."""

    def __init__(self, planner: Planner, feeds: Feeds) -> None:
        host = planner.providers.host
        model = planner.loader.load(planner.description.overridden(feeds))
        self.graph = graph = model.graph
        self.named = set(model.values.values())
        """The values that a run can be asked for."""
        context = planner.loader.simplify(model, GraphOptimizationLevel.ORT_DISABLE_ALL)
        self.given: Values = {value: value.const for value in graph.constants()}
        """The inputs and the constants. A constant is fed like any other value, so that it can be varied."""
        random = {node for node in graph.nodes if node.schema is not None and not is_deterministic(node)}
        for value in self.given:
            value.const = None
        for value in graph.inputs:
            kind = planner.description.feedable[value.name]
            self.given[value] = move(convert(feeds.get(value.name), kind, f"Input {value.name!r}"), HOST)
        scheduler = Scheduler(Providers([host], host), context, Account())
        self._compiled: dict[Node, Executable] = {}
        for node in graph.nodes:
            with contextlib.suppress(NotImplemented):
                self._compiled[node] = scheduler.compile(Graph(operands_of([node]), [node], node.results))
        self.unchecked = dict.fromkeys(node for node in graph.nodes if node in random or node not in self._compiled)
        """The nodes whose results must be taken on trust."""
        self.producers = graph.producers()
        self._positions = {node: position for position, node in enumerate(graph.nodes)}

    def run(self, node: Node, values: Mapping[Value, Any]) -> Values:
        inputs = [values[value] for value in operands_of([node])]
        return dict(zip(node.results, self._compiled[node].run(inputs, NEVER_CANCELLED)))

    def compute(
        self, target: Value, known: Mapping[Value, Any], vary: Callable[[Any], Any] = lambda value: value
    ) -> Any:
        """A value from the nearest of those `known` before it. `vary` is applied to all that a node reads."""
        nodes, values = self.leading_to([target], known), Values()
        last_reader = {value: node for node in nodes for value in node.operands}
        for node in nodes:
            values.update({value: vary(known[value]) for value in node.operands if value not in values})
            results = self.run(node, values)
            if target in results:
                break
            values.update({value: vary(result) for value, result in results.items()})
            values = {value: item for value, item in values.items() if last_reader.get(value, node) is not node}
        return results[target]

    def leading_to(self, targets: Iterable[Value], known: Container[Value]) -> Sequence[Node]:
        """In running order, the nodes between the known values and the targets."""
        pending = [self.producers[value] for value in targets]
        found = set(pending)
        while pending:
            for value in pending.pop().operands:
                if value not in known and (node := self.producers[value]) not in found:
                    found.add(node)
                    pending.append(node)
        return sorted(found, key=self._positions.__getitem__)
