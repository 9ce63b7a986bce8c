"""A session's plans: one made at once for the model's own outputs, and others when a run needs them."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from opdock import _plugins
from opdock._contract.executable import CompileFailure
from opdock._interrupts import lazy_property
from opdock._ir.graph import Graph, Value
from opdock._ir.types import ValueType
from opdock._load.model import Model, load_model
from opdock._load.private_copy import dropping_pages
from opdock._load.source import Source
from opdock._plan.plan import Plan, make_plan, prepare
from opdock._plan.scheduler import Providers
from opdock._session.arguments import items
from opdock._session.logs import at_severity, log
from opdock._session.metadata import output_types
from opdock._session.options import GraphOptimizationLevel, SessionOptions
from opdock._session.process_state import without_collecting
from opdock._session.request import Feeds, Request, check_names
from opdock._simplify.context import Context, Level
from opdock.errors import Fail, InvalidArgument, InvalidGraph, NotImplemented, OpdockError, StaleModel

MAX_EXTRA_PLANS = 4
_MAX_REQUESTS = 64
_LEVELS = {GraphOptimizationLevel.ORT_DISABLE_ALL: Level.NONE, GraphOptimizationLevel.ORT_ENABLE_BASIC: Level.BASIC}

_Key = TypeVar("_Key")
_Result = TypeVar("_Result")


class Planner:
    """`checkpoint` is called between the stages of the first load, and may raise to end it."""

    def __init__(
        self, source: Source, options: SessionOptions, providers: Providers, checkpoint: Callable[[], None]
    ) -> None:
        self.source, self.options, self.providers = source, options, providers
        self.main = self._at_load_settings(lambda: self._first_plan(checkpoint))
        self.feedable = {**self.inputs, **self.overridable}
        self.recent: dict[tuple[str, ...], Request] = {(): Request(self.main, self.feedable, self.output_names)}
        """The requests that override no initializer, by the output names as they were given."""
        self._plans: dict[tuple[frozenset[str], frozenset[str]], Plan] = {}
        self._successors: dict[str, Planner] = {}
        self._locks: dict[int, threading.RLock] = {}

    @lazy_property
    def output_types(self) -> list[ValueType | None]:
        """What holds in every run. The main plan may know more, since it takes overridable weights for constants."""
        if not self.overridable or self.header.ir_version < 4:
            return self._main_types
        with self.loading():
            model = self.load(self.overridable)
            prepare(model, _plugins.installed().catalog, self.providers.host, Level.BASIC)
        return output_types(model.graph)

    def request(self, output_names: Sequence[str] | None, feeds: Feeds) -> Request:
        names = () if output_names is None else items(output_names, "The output names")
        check_names(names, self.value_names, "output", self.output_names)
        self.check_feeds(feeds)
        overridden = frozenset(feeds.keys() - self.inputs.keys())
        request = None if overridden else self.recent.get(names)
        if request is None:
            with self._lock():
                wanted = names or self.output_names
                request = Request(self._plan_for(wanted, overridden), self.feedable, wanted)
                if not overridden:
                    _store(self.recent, names, request, _MAX_REQUESTS)
        return request

    def check_feeds(self, feeds: Feeds) -> None:
        if not isinstance(feeds, Mapping):
            raise InvalidArgument(f"The feeds must be a dict from input names to values, not {type(feeds).__name__}.")
        check_names(feeds, self.feedable, "input", self.inputs)

    def without(self, failure: CompileFailure) -> Planner:
        """The planner that gives no node to the provider that has failed. If there can be none, `failure` is raised."""
        with self._lock():
            if failure.provider not in self._successors:
                failed = {**self.providers.failed, failure.provider: failure.reason}
                try:
                    successor = Planner(self.source, self.options, replace(self.providers, failed=failed), lambda: None)
                except (NotImplemented, StaleModel):
                    raise failure from failure.__cause__
                self._successors[failure.provider] = successor
                log.warning(
                    "%s failed to compile, so its nodes run on the next provider: %s", failure.provider, failure.reason
                )
            return self._successors[failure.provider]

    def load(self, overridden: Collection[str] = ()) -> Model:
        return load_model(self.source, _plugins.installed().catalog, overridden, self.options._overrides)

    def prepare(self, model: Model) -> Context:
        model.values.clear()  # or it would keep alive every weight that simplifying replaces
        level = _LEVELS.get(self.options.graph_optimization_level, Level.ALL)
        return prepare(model, _plugins.installed().catalog, self.providers.host, level)

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Keeps memory low while a plan is made, and gives any failure a class of ours."""
        try:
            with dropping_pages(self.source.external.mappings):
                yield
        except OpdockError:
            raise
        except MemoryError as error:
            raise Fail(f"There is not enough memory to load the model. {error}".strip()) from error
        except Exception as error:
            raise InvalidGraph(f"The model cannot be loaded: {type(error).__name__}: {error}") from error

    def _lock(self) -> threading.RLock:
        """One for each process, since a fork may copy one that is held."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _at_load_settings(self, work: Callable[[], _Result]) -> _Result:
        return at_severity(self.options.log_severity_level, lambda: without_collecting(work))

    def _first_plan(self, checkpoint: Callable[[], None]) -> Plan:
        checkpoint()
        with self.loading():  # on its own, since only after it are there pages of external data to drop
            model = self.load()
        graph = model.graph
        self.header = model.header
        self.inputs: dict[str, ValueType | None] = dict(
            zip((value.name for value in graph.inputs), graph.declared_inputs)
        )
        self.overridable: Mapping[str, ValueType | None] = model.overridable
        self.output_names: tuple[str, ...] = tuple(value.name for value in graph.outputs)
        self.value_names: frozenset[str] = frozenset(model.values)
        checkpoint()
        with self.loading():
            context = self.prepare(model)
            self._main_types = output_types(graph)
            self._implied = dict(zip(self.output_names, _implied_outputs(graph)))
            checkpoint()
            return make_plan(graph, self.output_names, context, self.providers)

    def _plan_for(self, names: Sequence[str], overridden: frozenset[str]) -> Plan:
        implied = 0
        for name in names:
            implied |= self._implied.get(name, 0)
        outputs = frozenset({*names, *(name for at, name in enumerate(self.output_names) if implied >> at & 1)})
        if not overridden and outputs == set(self.output_names):
            return self.main
        key = outputs, overridden
        try:
            plan = self._plans.get(key) or self._at_load_settings(lambda: self._compile(sorted(outputs), overridden))
        except StaleModel:
            if overridden or not outputs <= set(self.output_names):
                raise
            return self.main  # it computes more than is needed, but rightly
        _store(self._plans, key, plan, MAX_EXTRA_PLANS)
        kept = {id(each) for each in (self.main, *self._plans.values())}
        self.recent = {names: each for names, each in self.recent.items() if id(each.plan) in kept}
        return plan

    def _compile(self, names: Sequence[str], overridden: frozenset[str]) -> Plan:
        with self.loading():
            model = self.load(overridden)
            graph = model.graph
            graph.outputs, graph.declared_outputs = [model.values[name] for name in names], ()
            context = self.prepare(model)
            needed = {*graph.outputs, *(value for node in graph.nodes for value in node.operands)}
            graph.inputs = [value for value in graph.inputs if value in needed or value.name in overridden]
            return make_plan(graph, names, context, self.providers)


def _implied_outputs(graph: Graph) -> list[int]:
    """For each output, a mask of the outputs that computing it gives at no further cost."""
    own: dict[Value, int] = {}
    for position, value in enumerate(graph.outputs):
        own[value] = own.get(value, 0) | 1 << position
    masks: dict[Value, int] = {}
    for node in graph.nodes:
        mask = 0
        for value in node.operands:
            mask |= masks.get(value, 0)
        for value in node.results:
            mask |= own.get(value, 0)
        masks.update(dict.fromkeys(node.results, mask))
    constant = sum(mask for value, mask in own.items() if value.const is not None)
    return [masks.get(value, own[value]) | constant for value in graph.outputs]


def _store(cache: dict[_Key, Any], key: _Key, value: Any, limit: int) -> None:
    """Make this the newest entry of a bounded cache."""
    cache.pop(key, None)
    while len(cache) >= limit:
        del cache[next(iter(cache))]
    cache[key] = value
