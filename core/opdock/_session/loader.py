"""The stages from a session's source to a plan. Each is imported when it is needed, as a saved plan needs none."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from opdock import _plugins
from opdock._interrupts import uninterrupted
from opdock._load.private_copy import dropping_pages
from opdock._load.source import Source
from opdock._plan.plan import Plan, Providers
from opdock._session.logs import at_severity
from opdock._session.options import GraphOptimizationLevel, SessionOptions
from opdock._session.process_state import without_collecting
from opdock.errors import Fail, InvalidGraph, OpdockError

if TYPE_CHECKING:
    from opdock._load.model import Model
    from opdock._simplify.context import Context

progress = logging.getLogger("opdock.progress")

_LEVELS = {GraphOptimizationLevel.ORT_DISABLE_ALL: "NONE", GraphOptimizationLevel.ORT_ENABLE_BASIC: "BASIC"}

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Loader:
    """It keeps nothing, since planning uses a model up."""

    source: Source
    providers: Providers
    options: SessionOptions = field(default_factory=SessionOptions)

    def load(self, overridden: Collection[str] = ()) -> Model:
        progress.debug("Reading the model")
        with uninterrupted():
            from opdock._load.model import load_model

        with self.guarded():
            return load_model(self.source, _plugins.installed().catalog, overridden, self.options._overrides)

    def simplify(self, model: Model, level: GraphOptimizationLevel | None = None, is_portable: bool = False) -> Context:
        """In place, and by default at the level of the options. A portable graph is rewritten for no provider."""
        progress.debug("Simplifying the graph")
        with uninterrupted():
            from opdock._plan.planning import prepare_graph
            from opdock._simplify.context import Level

        model.values.clear()  # or it would keep alive every weight that simplifying replaces
        chosen = Level[_LEVELS.get(self.options.graph_optimization_level if level is None else level, "ALL")]
        catalog, providers = _plugins.installed().catalog, () if is_portable else self.providers.working
        with self.guarded():
            return prepare_graph(model.graph, model.opsets, catalog, self.providers.host, chosen, providers)

    def plan(self, model: Model, output_names: Sequence[str], context: Context, is_saved: bool = False) -> Plan:
        progress.debug("Preparing the weights")
        with uninterrupted():
            from opdock._plan.planning import make_plan

        with self.guarded():
            return make_plan(model.graph, output_names, context, self.providers, is_saved)

    def at_load_settings(self, work: Callable[[], _Result]) -> _Result:
        return at_severity(self.options.log_severity_level, lambda: without_collecting(work))

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Keeps memory low during a stage, and gives any failure a class of ours."""
        try:
            with dropping_pages(self.source.external.mappings):
                yield
        except OpdockError:
            raise
        except MemoryError as error:
            raise Fail(f"There is not enough memory to load the model. {error}".strip()) from error
        except Exception as error:
            raise InvalidGraph(f"The model cannot be loaded: {type(error).__name__}: {error}") from error
