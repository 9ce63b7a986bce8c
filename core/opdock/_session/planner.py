"""A session's plans: one made at once for the model's own outputs, and others when a run needs them."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from opdock import _plugins
from opdock._contract.executable import CompileFailure
from opdock._interrupts import lazy_property
from opdock._plan.plan import Plan
from opdock._plan.plan_records import plan_record, restored_plan
from opdock._session.arguments import items
from opdock._session.description import ModelDescription, Types, restored_types, types_record
from opdock._session.keeper import Keeper
from opdock._session.loader import Loader
from opdock._session.logs import log
from opdock._session.options import GraphOptimizationLevel
from opdock._session.process_state import per_process
from opdock._session.request import Feeds, Request
from opdock._session.thrift import is_worth_saving
from opdock.errors import InvalidArgument, NotImplemented, StaleModel

if TYPE_CHECKING:
    from opdock._load.model import Model
    from opdock._simplify.context import Context

_MAX_EXTRA_PLANS = 4
_MAX_REQUESTS = 64

_Key = TypeVar("_Key")


class Planner:
    """`checkpoint` is called between the stages of the first load, and may raise to end it."""

    def __init__(
        self, loader: Loader, checkpoint: Callable[[], None] = lambda: None, keeper: Keeper | None = None
    ) -> None:
        self.loader, self.providers, self._keeper = loader, loader.providers, keeper or Keeper(None)
        self._keeper.serve(self)
        self._record: dict[str, Any] = {}
        """What is saved of the main plan."""
        self.description, self.main = loader.at_load_settings(lambda: self._first_plan(checkpoint))
        request = Request(self.main, self.description.feedable, self.description.output_names)
        self.recent: dict[tuple[str, ...], Request] = {(): request}
        """The requests that override no initializer, by the output names as they were given."""
        self._plans: dict[tuple[frozenset[str], frozenset[str]], Plan] = {}
        self._successors: dict[str, Planner] = {}
        self._lock = per_process(threading.RLock)

    @lazy_property
    def output_types(self) -> Types:
        """What holds in every run, whichever initializers it overrides."""
        if not self.description.overridable:
            return self.description.output_types
        if "output_types" not in self._record:
            model = self.loader.load(self.description.overridable)
            self.loader.simplify(model, GraphOptimizationLevel.ORT_ENABLE_BASIC)
            self._record["output_types"] = types_record(self.description.with_inferred(model.graph).output_types)
            self._keeper.save_again()
        return restored_types(self._record["output_types"])

    @property
    def plans(self) -> list[Plan]:
        return [self.main, *self._plans.values()]

    def request(self, output_names: Sequence[str] | None, feeds: Feeds) -> Request:
        names = () if output_names is None else items(output_names, "The output names")
        self.description.check_outputs(names)
        self.check_feeds(feeds)
        overridden = self.description.overridden(feeds)
        request = None if overridden else self.recent.get(names)
        if request is None:
            with self._lock():
                wanted = names or self.description.output_names
                request = Request(self._plan_for(wanted, overridden), self.description.feedable, wanted)
                if not overridden:
                    _store(self.recent, names, request, _MAX_REQUESTS)
        return request

    def check_feeds(self, feeds: Feeds) -> None:
        if not isinstance(feeds, Mapping):
            raise InvalidArgument(f"The feeds must be a dict from input names to values, not {type(feeds).__name__}.")
        self.description.check_inputs(feeds)

    def without(self, failure: CompileFailure) -> Planner:
        """The planner that gives no node to the provider that has failed. If there can be none, `failure` is raised."""
        with self._lock():
            if failure.provider not in self._successors:
                providers = replace(self.providers, failed={**self.providers.failed, failure.provider: failure.reason})
                try:
                    self._successors[failure.provider] = Planner(replace(self.loader, providers=providers))
                except (NotImplemented, StaleModel):
                    raise failure from failure.__cause__
                log.warning(
                    "%s failed to compile, so its nodes run on the next provider: %s", failure.provider, failure.reason
                )
            return self._successors[failure.provider]

    def _first_plan(self, checkpoint: Callable[[], None]) -> tuple[ModelDescription, Plan]:
        checkpoint()
        if plan := self._saved(None, self._record):
            return ModelDescription.restored(self._record["description"]), plan
        start, model = time.perf_counter(), self.loader.load()
        description = ModelDescription.of(model)
        checkpoint()
        context = self.loader.simplify(model)
        checkpoint()
        description = description.with_inferred(model.graph)
        self._record["description"] = description.record() if self._keeper.key else None
        return description, self._new(None, self._record, model, description.output_names, context, start)

    def _saved(self, request: Any, record: dict[str, Any]) -> Plan | None:
        """The plan from the cache. `record` is filled with what it came from."""
        try:
            if not (found := self._keeper.find(request)):
                return None
            plan = restored_plan(found, self.providers)
        except Exception as error:
            log.info("The saved plan cannot be used: %s", error, exc_info=log.isEnabledFor(logging.DEBUG))
            return None
        log.info("The plan is a saved one.")
        record.update(found, executables=None)
        self._keeper.keep(request, plan, record)
        return plan

    def _new(
        self, request: Any, record: dict[str, Any], model: Model, outputs: Sequence[str], context: Context, start: float
    ) -> Plan:
        """Make the plan, and start saving it. `record` is filled with what is saved."""
        is_saved = bool(self._keeper.key) and model.opsets.keys().isdisjoint(_plugins.installed().defined_domains)
        plan = self.loader.plan(model, outputs, context, is_saved)
        if is_saved and not plan.account.has_fallen_back and is_worth_saving(time.perf_counter() - start):
            record.update(plan_record(plan, self.providers))
            self._keeper.keep(request, plan, record)
            self._keeper.save_again()
        plan.account.snapshots.clear()
        return plan

    def _plan_for(self, names: Sequence[str], overridden: frozenset[str]) -> Plan:
        own, implied = self.description.output_names, 0
        for name in names:
            implied |= self.description.implied_outputs.get(name, 0)
        outputs = frozenset({*names, *(name for at, name in enumerate(own) if implied >> at & 1)})
        if not overridden and outputs == set(own):
            return self.main
        key = outputs, overridden
        try:
            plan = self._plans.get(key) or self.loader.at_load_settings(lambda: self._compile(*key))
        except StaleModel:
            if overridden or not outputs <= set(own):
                raise
            return self.main  # it computes more than is needed, but rightly
        _store(self._plans, key, plan, _MAX_EXTRA_PLANS)
        self._keeper.retain(self.plans)
        kept = {id(each) for each in self.plans}
        self.recent = {names: each for names, each in self.recent.items() if id(each.plan) in kept}
        return plan

    def _compile(self, outputs: frozenset[str], overridden: frozenset[str]) -> Plan:
        request = names, _ = sorted(outputs), sorted(overridden)
        if plan := self._saved(request, {}):
            return plan
        start, model = time.perf_counter(), self.loader.load(overridden)
        graph = model.graph
        graph.outputs, graph.declared_outputs = [model.values[name] for name in names], ()
        context = self.loader.simplify(model)
        needed = {*graph.outputs, *(value for node in graph.nodes for value in node.operands)}
        graph.inputs = [value for value in graph.inputs if value in needed or value.name in overridden]
        return self._new(request, {}, model, names, context, start)


def _store(cache: dict[_Key, Any], key: _Key, value: Any, limit: int) -> None:
    """Make this the newest entry of a bounded cache."""
    cache.pop(key, None)
    while len(cache) >= limit:
        del cache[next(iter(cache))]
    cache[key] = value
