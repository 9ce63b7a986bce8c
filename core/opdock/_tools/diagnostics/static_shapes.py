"""Fixing the shapes of a model's inputs for a provider that takes no others."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from opdock._load.source import Source
from opdock._plan.plan import Placement, Providers
from opdock._session.loader import Loader
from opdock._session.options import SessionOptions
from opdock._session.planner import Planner
from opdock._tools.diagnostics.placements import fallen_back
from opdock._tools.diagnostics.roles import Shapes
from opdock.errors import NotImplemented

_Loaded = TypeVar("_Loaded")


def fixed_if_needed(
    load: Callable[[SessionOptions], _Loaded], placements: Callable[[_Loaded], Iterable[Placement]], shapes: Shapes
) -> _Loaded:
    """Shapes stay free, as they do in an application, unless fewer nodes fall back once they are fixed."""
    try:
        free = load(SessionOptions())
    except NotImplemented:
        if not shapes:
            raise
        return load(fixing(shapes))
    if not shapes or not (count := len(fallen_back(placements(free)))):
        return free
    fixed = load(fixing(shapes))
    return fixed if len(fallen_back(placements(fixed))) < count else free


def fixing(shapes: Shapes) -> SessionOptions:
    options = SessionOptions()
    options._overrides.shapes_by_input.update(shapes)
    return options


def planner_for(source: Source, providers: Providers, shapes: Shapes) -> Planner:
    return fixed_if_needed(
        lambda options: Planner(Loader(source, providers, options)), lambda planner: planner.main.placements, shapes
    )


def has_fixed_shapes(planner: Planner) -> bool:
    return bool(planner.loader.options._overrides.shapes_by_input)
