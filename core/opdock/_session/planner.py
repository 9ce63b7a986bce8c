"""A session's plans: one made at once for the model's own outputs, and others when a run needs them."""

import contextlib
import gc
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from opdock import _plugins
from opdock._ir.graph import Graph, Value
from opdock._load.model import Model, load_model
from opdock._load.source import Source
from opdock._plan.plan import Plan, make_plan, prepare
from opdock._plan.scheduler import Providers
from opdock._session.logs import session_severity
from opdock._session.metadata import output_types
from opdock._session.options import GraphOptimizationLevel, SessionOptions
from opdock._session.request import Feeds, Request, check_names
from opdock._simplify.context import Context, Level
from opdock.errors import Fail, InvalidArgument, InvalidGraph, OpdockError, StaleModel

MAX_EXTRA_PLANS = 4
_MAX_REQUESTS = 64
_LEVELS = {GraphOptimizationLevel.ORT_DISABLE_ALL: Level.NONE, GraphOptimizationLevel.ORT_ENABLE_BASIC: Level.BASIC}

_Key = TypeVar("_Key")


class Planner:
    """`checkpoint` is called between the stages of the first load, and may raise to end it."""

    def __init__(
        self, source: Source, options: SessionOptions, providers: Providers, checkpoint: Callable[[], None]
    ) -> None:
        self.source, self.options, self.providers = source, options, providers
        with self.loading():
            checkpoint()
            model = self.load()
            graph = model.graph
            self.header = model.header
            self.inputs = {value.name: kind for value, kind in zip(graph.inputs, graph.declared_inputs)}
            self.overridable = model.overridable
            self.output_names = tuple(value.name for value in graph.outputs)
            self.value_names = frozenset(model.values)
            checkpoint()
            context = self.prepare(model)
            self.output_types = output_types(graph)
            self._implied = dict(zip(self.output_names, _implied_outputs(graph)))
            checkpoint()
            self.main = make_plan(graph, self.output_names, context, providers)
        self.feedable = {**self.inputs, **self.overridable}
        self.recent: dict[tuple[str, ...], Request] = {(): Request(self.main, self.feedable, self.output_names)}
        """The requests that override no initializer, by the output names as they were given."""
        self._plans: dict[tuple[frozenset[str], frozenset[str]], Plan] = {}
        self._locks: dict[int, threading.Lock] = {}

    def request(self, output_names: Sequence[str] | None, feeds: Feeds) -> Request:
        if isinstance(output_names, str):
            raise InvalidArgument(f"The output names must be a list, such as [{output_names!r}].")
        if not isinstance(feeds, Mapping):
            raise InvalidArgument(f"The feeds must be a dict from input names to values, not {type(feeds).__name__}.")
        names = () if output_names is None else tuple(output_names)
        check_names(names, self.value_names, "output", self.output_names)
        check_names(feeds, self.feedable, "input", self.inputs)
        overridden = frozenset(feeds.keys() - self.inputs.keys())
        request = None if overridden else self.recent.get(names)
        if request is None:
            # A lock for each process, since a fork may copy one that is held.
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                wanted = names or self.output_names
                request = Request(self._plan_for(wanted, overridden), self.feedable, wanted)
                if not overridden:
                    _store(self.recent, names, request, _MAX_REQUESTS)
        return request

    def load(self, overridden: Collection[str] = ()) -> Model:
        return load_model(self.source, _plugins.installed().catalog, overridden, self.options._overrides)

    def prepare(self, model: Model) -> Context:
        model.values.clear()  # or it would keep alive every weight that simplifying replaces
        level = _LEVELS.get(self.options.graph_optimization_level, Level.ALL)
        return prepare(model, _plugins.installed().catalog, self.providers.host, level)

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Loading makes many objects and little garbage, so collecting would only slow it, and more than linearly."""
        collecting = gc.isenabled()
        try:
            gc.disable()
            with session_severity(self.options.log_severity_level), self.source.external.dropping_pages():
                yield
        except OpdockError:
            raise
        except MemoryError as error:
            raise Fail(f"There is not enough memory to load the model. {error}".strip()) from error
        except Exception as error:
            raise InvalidGraph(f"The model cannot be loaded: {type(error).__name__}: {error}") from error
        finally:
            if collecting:
                gc.enable()

    def _plan_for(self, names: Sequence[str], overridden: frozenset[str]) -> Plan:
        implied = 0
        for name in names:
            implied |= self._implied.get(name, 0)
        outputs = frozenset({*names, *(name for at, name in enumerate(self.output_names) if implied >> at & 1)})
        if not overridden and outputs == set(self.output_names):
            return self.main
        key = outputs, overridden
        try:
            plan = self._plans.pop(key, None) or self._compile(sorted(outputs), overridden)
        except StaleModel:
            if overridden or not outputs <= set(self.output_names):
                raise
            return self.main  # it computes more than is needed, but rightly
        if (dropped := _store(self._plans, key, plan, MAX_EXTRA_PLANS)) is not None:
            self.recent = {names: each for names, each in self.recent.items() if each.plan is not dropped}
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


def _store(cache: dict[_Key, Any], key: _Key, value: Any, limit: int) -> Any:
    """Add to a bounded cache, and return the oldest entry if that had to go."""
    cache[key] = value
    return cache.pop(next(iter(cache))) if len(cache) > limit else None
