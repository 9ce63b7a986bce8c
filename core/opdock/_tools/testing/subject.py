"""The provider under test."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

import opdock
from opdock import _plugins, errors
from opdock._tools.testing.comparing import assert_same
from opdock._tools.testing.models import Feeds

Runner = Callable[[onnx.ModelProto, Feeds], Sequence[Any]]


class Declined(Exception):
    """The provider does not take a case. The message says why."""


def open_alone(
    model: onnx.ModelProto, provider: str, options: Mapping[str, Any], simplify: bool
) -> opdock.InferenceSession:
    """Without `simplify` even a node that does nothing reaches its kernel."""
    settings = opdock.SessionOptions()
    if not simplify:
        settings.graph_optimization_level = opdock.GraphOptimizationLevel.ORT_DISABLE_ALL
    return opdock.InferenceSession(model, settings, [(provider, options)], fallback=False)


@dataclass(frozen=True)
class Subject:
    name: str
    options: Mapping[str, Any]
    runner: Runner | None = None

    def __post_init__(self) -> None:
        plugins = _plugins.installed()
        if self.name not in plugins.providers:
            raise errors.InvalidArgument(
                f"There is no provider {self.name!r} to test, only {', '.join(plugins.providers)}. "
                "Install its package, and see whether `opdock providers` reports it as broken."
            )

    def open(self, model: onnx.ModelProto, simplify: bool, op_type: str | None = None) -> opdock.InferenceSession:
        """A session in which the provider runs some node, of `op_type` if that is given. Or it raises `Declined`."""
        try:
            session = open_alone(model, self.name, self.options, simplify)
        except errors.NotImplemented as error:
            raise Declined(str(error).splitlines()[-1].strip()) from error
        if not any(row.provider == self.name and op_type in (None, row.op_type) for row in session.placement()):
            raise Declined(f"{self.name} gets no {op_type or 'node'}: the core runs, removes or expands it")
        return session

    def results(
        self, session: opdock.InferenceSession, model: onnx.ModelProto, feeds: Feeds
    ) -> Sequence[Sequence[Any]]:
        """The outputs of each run. There are two, since the second may replay what the first recorded."""
        given = copy.deepcopy(feeds)
        results = [self.runner(model, given)] if self.runner else [session.run(None, given) for _ in range(2)]
        try:
            assert_same(list(given.values()), list(feeds.values()), 0, 0)
        except AssertionError as error:
            raise AssertionError(f"{self.name} wrote to an input.") from error
        return results
