"""Comparing providers with cpu-numpy."""

from collections.abc import Mapping
from dataclasses import dataclass

from opdock._load.source import ModelLike, Source
from opdock._session.providers import ProviderList
from opdock._session.request import Feeds
from opdock._tools.diagnostics.inputs import ModelInputs, Sizes
from opdock._tools.diagnostics.placements import nodes_by_provider
from opdock._tools.diagnostics.search import Departure, Search
from opdock._tools.diagnostics.static_shapes import has_fixed_shapes, planner_for
from opdock._tools.diagnostics.subject import (
    FORMAT_VERSION,
    Progress,
    begin,
    check_number,
    chosen_providers,
    describe_feeds,
    naming_lack_of_memory,
    silent,
)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    format_version: int = FORMAT_VERSION
    providers: tuple[str, ...]
    inputs: Mapping[str, str]
    nodes_by_provider: Mapping[str, int]
    """Without shape arithmetic."""
    values_compared: int
    unchecked: tuple[str, ...]
    """The nodes that are random or that cpu-numpy cannot run. Both sides go on from the provider's results."""
    output_errors: Mapping[str, float]
    first_departure: Departure | None
    """The first result that is outside the tolerance, for any cause."""
    first_wrong: Departure | None
    """The first for which rounding is not the cause."""
    fixed_shapes: bool = False


@naming_lack_of_memory()
def compare(
    model: ModelLike,
    feeds: Feeds | None = None,
    providers: ProviderList | None = None,
    *,
    sizes: Sizes | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Find where results depart from cpu-numpy's. The default tolerance follows the type: 1e-4 for float32."""
    if tolerance is not None:
        check_number("tolerance", tolerance, 1)
    begin(progress)
    source, opened = Source(model), chosen_providers(providers)
    inputs = ModelInputs.of(source.outline())
    feeds = inputs.for_tool(feeds, sizes, seed)
    planner = planner_for(source, opened, inputs.shapes(feeds, None) if sizes else {})
    progress("Running")
    search = Search(planner, feeds, tolerance, progress)
    return Comparison(
        providers=tuple(provider.name for provider in opened.in_order),
        inputs=describe_feeds(feeds),
        nodes_by_provider=nodes_by_provider(planner.main.placements),
        values_compared=len(search.errors),
        unchecked=tuple(node.name for node in search.unchecked),
        output_errors=search.output_errors,
        first_departure=search.first_departure,
        first_wrong=search.first_wrong,
        fixed_shapes=has_fixed_shapes(planner),
    )
