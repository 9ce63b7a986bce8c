"""Resolving each node down the priority list."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from opdock._contract.provider import Provider
from opdock._ir.float16 import is_float16, with_rounded_constants
from opdock._ir.graph import Node, Value
from opdock._ir.schema import typed_parameters
from opdock._ir.traits import CONTROL_FLOW
from opdock._ir.types import is_narrow_float
from opdock._place.shape_arithmetic import argument_nodes, follows_from_shapes, tensor_nodes
from opdock.errors import NotImplemented, OpdockError

_MAX_EXPANSION_DEPTH = 16


@dataclass(eq=False)
class Placed:
    node: Node
    provider: Provider | None
    """None for control flow, which the core runs."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """Why each provider before this one declined."""
    is_shape_arithmetic: bool = False
    follows_from_shapes: bool = False


@dataclass(eq=False)
class _Unplaced:
    node: Node
    refusals: Mapping[str, str]


_Outcome = list[Placed | _Unplaced]


class Placer:
    """`expand` gives new, inferred nodes that write a node's outputs, or None.

    `barred` names providers that take nothing, with the reason.
    """

    def __init__(self, host: Provider, expand: Callable[[Node], list[Node] | None], barred: Mapping[str, str]) -> None:
        self._host, self._barred = host, barred
        self._expand = expand
        self._expansions: dict[Node, list[Node] | None] = {}
        self._derived: set[Value] = set()

    def place(self, nodes: Sequence[Node], outputs: Iterable[Value], providers: Sequence[Provider]) -> list[Placed]:
        outcome = self._place_all(nodes, outputs, providers, 0)
        self._expansions.clear()
        unplaced = [item for item in outcome if isinstance(item, _Unplaced)]
        if unplaced:
            raise NotImplemented(*_explain(unplaced))
        return [item for item in outcome if isinstance(item, Placed)]

    def _place_all(
        self, nodes: Sequence[Node], outputs: Iterable[Value], providers: Sequence[Provider], depth: int
    ) -> _Outcome:
        arguments = argument_nodes(nodes, outputs, self._runs_on_host)
        launched: set[Node] = set()
        if providers and providers[0].launches_shape_tensors:
            falls_back = self._host in providers
            launched = tensor_nodes(nodes, self._derived, lambda node: falls_back or not _refusal(providers[0], node))
        outcome: _Outcome = []
        for node in nodes:
            if node.operator in CONTROL_FLOW and node.schema is not None:
                outcome.append(Placed(node, None))
            elif node not in launched and follows_from_shapes(node, self._derived) and self._runs_on_host(node):
                self._derived.update(node.results)
                outcome.append(Placed(node, self._host, is_shape_arithmetic=True, follows_from_shapes=True))
            elif node in arguments:
                outcome.append(Placed(node, self._host, is_shape_arithmetic=True))
            else:
                outcome += self._place(node, providers, depth)
        return outcome

    def _place(self, node: Node, providers: Sequence[Provider], depth: int) -> _Outcome:
        refusals: dict[str, str] = {}
        for provider in providers:
            offered = node if provider.widens_float16 else with_rounded_constants(node)
            reason = self._barred.get(provider.name) or _refusal(provider, offered)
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


def _refusal(provider: Provider, node: Node) -> str | None:
    try:
        return provider.check(node)
    except OpdockError:
        raise
    except Exception as error:
        return f"its check failed: {type(error).__name__}: {error}"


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
