"""Resolving each node down the priority list."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdock._contract.provider import Provider, refusal
from opdock._ir.catalog import Catalog
from opdock._ir.editing import identity
from opdock._ir.float16 import is_float16, with_rounded_constants
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.schema import typed_parameters
from opdock._ir.traits import CONTROL_FLOW, LOOPS
from opdock._ir.types import is_narrow_float
from opdock._place.bodies import bodies_of, captured, gives_one_shape, own_outputs
from opdock._place.grouping import group
from opdock._place.placed import Placed, PlacedBody
from opdock._place.shape_arithmetic import (
    argument_nodes,
    follows_from_shapes,
    late_values,
    needed_arithmetic,
    tensor_nodes,
)
from opdock.errors import NotImplemented

_MAX_EXPANSION_DEPTH = 16


@dataclass(eq=False)
class _Unplaced:
    node: Node
    refusals: Mapping[str, str]


_Outcome = list[Placed | _Unplaced]


class Placer:
    """`expand` gives new, inferred nodes that write a node's outputs, or None.

    `barred` names providers that take nothing, with the reason.
    """

    def __init__(
        self, host: Provider, catalog: Catalog, expand: Callable[[Node], list[Node] | None], barred: Mapping[str, str]
    ) -> None:
        self._host, self._catalog, self._expand, self._barred = host, catalog, expand, barred
        self._expansions: dict[Node, list[Node] | None] = {}
        self._derived: set[Value] = set()
        self._late: set[Value] = set()

    def place(self, nodes: Sequence[Node], outputs: Iterable[Value], providers: Sequence[Provider]) -> list[Placed]:
        return self._complete(self._place_all(nodes, outputs, providers, 0))

    def place_again(
        self, placed: Sequence[Placed], declined: Mapping[Placed, str], providers: Sequence[Provider]
    ) -> list[Placed]:
        """Each node that its provider has `declined` after all goes on down the list."""
        outcome: _Outcome = []
        for item in placed:
            if item.provider is None or item not in declined:
                outcome.append(item)
                continue
            later = providers[providers.index(item.provider) + 1 :]
            parts = [Placed(item.node, None)] if item.bodies else self._place(item.node, later, 0)
            outcome += _refused_before([*parts], {**item.refusals, item.provider.name: declined[item]})
        return self._complete(outcome)

    def _complete(self, outcome: _Outcome) -> list[Placed]:
        self._expansions.clear()
        unplaced = [item for item in outcome if isinstance(item, _Unplaced)]
        if unplaced:
            raise NotImplemented(*_explain(unplaced))
        return [item for item in outcome if isinstance(item, Placed)]

    def _place_all(
        self, nodes: Sequence[Node], outputs: Iterable[Value], providers: Sequence[Provider], depth: int
    ) -> _Outcome:
        arguments = argument_nodes(nodes, outputs, self._runs_on_host)
        launched, inlined = set[Node](), set[Node]()
        if providers and providers[0].launches_shape_tensors:
            falls_back = self._host in providers
            launched = tensor_nodes(nodes, self._derived, lambda node: falls_back or not refusal(providers[0], node))
        self._late = late_values(nodes, self._late)
        if providers and providers[0].inlines_shape_arithmetic:
            inlined = needed_arithmetic(nodes, self._is_guarded)
        outcome: _Outcome = []
        for node in nodes:
            if node.operator in CONTROL_FLOW and node.schema is not None:
                outcome.append(self._place_control_flow(node, providers))
            elif node not in launched and follows_from_shapes(node, self._derived) and self._runs_on_host(node):
                self._derived.update(node.results)
                outcome.append(Placed(node, self._host, is_shape_arithmetic=True, is_inlined=True))
            elif node in arguments or (node in inlined and self._runs_on_host(node)):
                outcome.append(Placed(node, self._host, is_shape_arithmetic=True, is_inlined=node in inlined))
            else:
                outcome += self._place(node, providers, depth)
        return outcome

    def _is_guarded(self, node: Node) -> bool:
        return node.operator == "If" and (node.inputs[0] not in self._late or not gives_one_shape(node))

    def _place_control_flow(self, node: Node, providers: Sequence[Provider]) -> Placed:
        """A provider gets it only if that takes no node of its bodies from another."""
        takers = [each for each in providers if each.takes_control_flow and each.name not in self._barred]
        if not takers or (node.operator != "If" and node.operator not in LOOPS):
            return Placed(node, None)
        graphs = bodies_of(node)
        outcomes = {
            name: self._within(node, body)._place_all(body.nodes, body.outputs, providers, 0)
            for name, body in graphs.items()
        }
        if not all(map(_all_placed, outcomes.values())):
            return Placed(node, None)  # placing the bodies again reports it
        members = {name: [item for item in each if isinstance(item, Placed)] for name, each in outcomes.items()}
        used = {item.provider for each in members.values() for item in each if not item.is_inlined} or {providers[0]}
        refusals = {}
        for provider in (each for each in takers if each in used):
            bodies = {name: self._completed(node, body, members[name], provider) for name, body in graphs.items()}
            reason = self._split(bodies.values(), provider) or refusal(provider, node)
            if reason is None:
                return Placed(node, provider, bodies=bodies, is_guarded=self._is_guarded(node))
            refusals[provider.name] = reason
        return Placed(node, None, refusals)

    def _within(self, node: Node, body: Graph) -> "Placer":
        """One that starts from what is known here. It is apart, as the body may yet be placed on its own."""
        placer, outer = Placer(self._host, self._catalog, self._expand, self._barred), dict(captured(node, body))
        placer._derived = {inner for inner, value in outer.items() if value in self._derived}
        late = self._late if node.operator == "If" else ()  # a loop starts a partition
        placer._late = {inner for inner in body.inputs if inner not in outer or outer[inner] in late}
        return placer

    def _completed(self, node: Node, body: Graph, members: Sequence[Placed], provider: Provider) -> PlacedBody:
        computed = {value for item in members if not item.is_inlined for value in item.node.results}
        outputs = own_outputs(node, body, computed)
        copies = [identity(old, new, node, self._catalog) for old, new in zip(body.outputs, outputs) if old is not new]
        for copy in copies:
            copy.name, copy.is_internal = node.name, True
        placed = [Placed(copy, None if refusal(provider, copy) else provider) for copy in copies]
        return PlacedBody(body.inputs, [*members, *placed], outputs)

    def _split(self, bodies: Iterable[PlacedBody], provider: Provider) -> str | None:
        for body in bodies:
            for item in body.members:
                if item.node.operator in LOOPS:
                    return f"its body holds another loop, {item.node.name!r}"
                if item.provider is not provider and not item.is_inlined:
                    return f"it does not take node {item.node.name!r} ({item.node.operator}) of its body"
            if len(group(body.members, self._host, ())) > 1:
                return "the host needs a value that its body computes"
        return None

    def _place(self, node: Node, providers: Sequence[Provider], depth: int) -> _Outcome:
        refusals: dict[str, str] = {}
        for provider in providers:
            offered = node if provider.widens_float16 else with_rounded_constants(node)
            reason = self._barred.get(provider.name) or refusal(provider, offered)
            if reason is None:
                return [Placed(offered, provider, refusals)]
            if node.expansion is not None:
                # These are the model's own nodes, so the provider gets whichever of them it can run.
                parts = self._place_expansion(node, providers, depth)
                if _all_placed(parts) and any(_computes_on(part, provider) for part in parts):
                    return parts
            elif _expands_exactly(node, provider.widens_float16):
                parts = self._place_expansion(node, [provider], depth)
                if _all_placed(parts):
                    return _refused_before(parts, refusals)
            refusals[provider.name] = reason
        # An inexact body is only for what no kernel could run, not even one that the caller ruled out.
        if node.expansion is not None or _expands_exactly(node, False) or not self._runs_on_host(node):
            parts = self._place_expansion(node, providers, depth)
            if _all_placed(parts) or node.expansion is not None:
                return parts
        return [_Unplaced(node, refusals)]

    def _place_expansion(self, node: Node, providers: Sequence[Provider], depth: int) -> _Outcome:
        if node not in self._expansions:
            self._expansions[node] = self._expand(node) if depth < _MAX_EXPANSION_DEPTH else None
        nodes = self._expansions[node]
        return [_Unplaced(node, {})] if nodes is None else self._place_all(nodes, node.results, providers, depth + 1)

    def _runs_on_host(self, node: Node) -> bool:
        return self._host.check(node) is None


def _expands_exactly(node: Node, widens_float16: bool) -> bool:
    # In a narrow type a body rounds after every step, where a kernel rounds once.
    rounded = [value for value in node.results if not (widens_float16 and is_float16(value))]
    narrow = any(value.dtype is not None and is_narrow_float(value.dtype) for value in rounded)
    return node.schema is not None and node.schema.exact_body and not narrow


def _all_placed(outcome: _Outcome) -> bool:
    return all(isinstance(item, Placed) for item in outcome)


def _computes_on(item: Placed | _Unplaced, provider: Provider) -> bool:
    return isinstance(item, Placed) and item.provider is provider and not item.is_shape_arithmetic


def _refused_before(outcome: _Outcome, refusals: Mapping[str, str]) -> _Outcome:
    for item in outcome:
        item.refusals = {**refusals, **item.refusals}
    return outcome


def _explain(unplaced: Sequence[_Unplaced]) -> Iterator[str]:
    """Every node, grouped by operator, types and reasons."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for item in unplaced:
        node = item.node
        types = {
            parameter.constraint: value.type.name
            for parameter, value in typed_parameters(node)
            if value.type is not None and node.schema is not None and parameter.constraint in node.schema.types
        }
        signature = ", ".join([node.operator, f"version {node.version}", *map("=".join, types.items())])
        reasons = tuple(f"  {provider}: {reason}" for provider, reason in item.refusals.items())
        groups.setdefault((signature, reasons), []).append(repr(node.name))
    for (signature, reasons), names in groups.items():
        yield f"No provider can run node{'s' * (len(names) > 1)} {', '.join(names)} ({signature})."
        yield from reasons
