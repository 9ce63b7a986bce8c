"""A model that is ready to run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdock import _plugins
from opdock._contract.device import HOST, move
from opdock._contract.executable import RunContext
from opdock._load.model import load_model
from opdock._load.source import ModelLike, Source
from opdock._plan.plan import Plan, make_plan, prepare
from opdock._plan.scheduler import Placement
from opdock._session.options import SessionOptions
from opdock._session.providers import Options, ProviderList, open_providers
from opdock._simplify.context import Level


class InferenceSession:
    def __init__(
        self,
        model: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: ProviderList | None = None,
        provider_options: Sequence[Options] | None = None,
        *,
        fallback: bool = True,
    ) -> None:
        options = sess_options or SessionOptions()
        self._source = Source(model)
        self._providers = open_providers(providers, provider_options, options.intra_op_num_threads, fallback)
        self._plans: dict[tuple[tuple[str, ...] | None, frozenset[str]], Plan] = {}
        self._default = self._plan(None, frozenset())

    def run(self, output_names: Sequence[str] | None, feeds: Mapping[str, Any], run_options: Any = None) -> list[Any]:
        overridden = frozenset(feeds).difference(self._default.input_names)
        plan = self._plan(tuple(output_names) if output_names else None, overridden)
        results = plan.executable.run([feeds[name] for name in plan.input_names], RunContext())
        return [np.array(item) if isinstance(item, np.ndarray) else item for item in move(list(results), HOST)]

    def get_providers(self) -> list[str]:
        return [provider.name for provider in self._providers.listed]

    def placement(self) -> list[Placement]:
        return list(self._default.placements)

    def _plan(self, outputs: tuple[str, ...] | None, overridden: frozenset[str]) -> Plan:
        if (outputs, overridden) not in self._plans:
            catalog = _plugins.installed().catalog
            model = load_model(self._source, catalog, overridden)
            if outputs:
                model.graph.outputs = [model.values[name] for name in outputs]
            context = prepare(model, catalog, self._providers.host, Level.ALL)
            self._plans[outputs, overridden] = make_plan(model.graph, context, self._providers)
        return self._plans[outputs, overridden]
