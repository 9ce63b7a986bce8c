"""Keeps BLAS within a session's thread count while that session multiplies matrices."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from threadpoolctl import LibController, ThreadpoolController

from opdock.plugin import Executable, Launches, RunContext

_Counts = list[tuple[LibController, int]]


class Limited(Executable):
    def __init__(self, executable: Executable, threads: int) -> None:
        self._executable, self._threads, self._libraries = executable, threads, _libraries()
        self.weight_bytes = executable.weight_bytes

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        lowered = self._lower()
        try:
            return self._executable.run(inputs, context)
        finally:
            _restore(lowered)

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        lowered = self._lower()
        try:
            return (yield from self._executable.launches(inputs, context))
        finally:
            _restore(lowered)

    def _lower(self) -> _Counts:
        """The count is never raised: a lower one is the user's choice for the whole process."""
        lowered = [(library, count) for library in self._libraries if (count := library.num_threads) > self._threads]
        for library, _ in lowered:
            library.set_num_threads(self._threads)
        return lowered


def _restore(counts: _Counts) -> None:
    for library, count in counts:
        library.set_num_threads(max(count, library.num_threads))  # overlapping runs may end in any order


@cache  # finding the libraries takes milliseconds
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers
