"""The provider under test."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx

import opdock
from opdock import _plugins, errors
from opdock._tools.testing.comparing import assert_same
from opdock._tools.testing.models import Feeds
from opdock._tools.testing.offering import Offering

Runner = Callable[[onnx.ModelProto, Feeds], Sequence[Any]]


class Declined(Exception):
    """The provider does not take a case. The message says why."""


def open_alone(
    model: onnx.ModelProto, provider: str, options: Mapping[str, Any], simplify: bool, fallback: bool = False
) -> opdock.InferenceSession:
    """Without `simplify` even a node that does nothing reaches its kernel."""
    settings = opdock.SessionOptions()
    if not simplify:
        settings.graph_optimization_level = opdock.GraphOptimizationLevel.ORT_DISABLE_ALL
    return opdock.InferenceSession(model, settings, [(provider, options)], fallback=fallback)


@contextlib.contextmanager
def _declining() -> Iterator[None]:
    try:
        yield
    except errors.NotImplemented as error:
        raise Declined(str(error).splitlines()[-1].strip()) from error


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

    def offer(self, model: onnx.ModelProto, simplify: bool, op_type: str | None = None, fallback: bool = False) -> None:
        """Raise `Declined` if `open` would. It is quicker, as nothing is compiled."""
        with _declining():
            rows = self._offering.placements(model, simplify, fallback)
        self._check_taken(((node.op_type, *rest) for node, *rest in rows), op_type)

    def open(
        self, model: onnx.ModelProto, simplify: bool, op_type: str | None = None, fallback: bool = False
    ) -> opdock.InferenceSession:
        """A session in which the provider runs some node, of `op_type` if that is given. Or it raises `Declined`."""
        with _declining():
            session = open_alone(model, self.name, self.options, simplify, fallback)
        self.check_compiled(session)
        self._check_taken(((row.op_type, row.provider, row.reason) for row in session.placement()), op_type)
        return session

    def check_compiled(self, session: opdock.InferenceSession) -> None:
        """Fallback must not hide a failure."""
        for row in session.placement():
            if f"{self.name}: failed to compile" in row.reason:
                raise AssertionError(row.reason)

    @cached_property
    def _offering(self) -> Offering:
        return Offering(self.name, self.options)

    def _check_taken(self, rows: Iterable[Sequence[str]], op_type: str | None) -> None:
        reasons = []
        for found, provider, reason in rows:
            if op_type in (None, found):
                if provider == self.name:
                    return
                reasons += [reason] * reason.startswith(f"{self.name}: ")
        raise Declined(
            *reasons[:1] or [f"{self.name} gets no {op_type or 'node'}: the core runs, removes or expands it"]
        )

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
