"""Keeps BLAS within a session's thread count while that session multiplies matrices."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from opdock.plugin import Executable, KernelProvider, Launches, Partition, ProviderContext, RunContext

_PRODUCTS = ("Attention", "Conv", "Det", "Einsum", "GRU", "Gemm", "LSTM", "Linear", "MatMul", "RNN", "SVM")
"""Parts of the names of the operators that hand BLAS enough work for it to start threads."""


class NumpyProvider(KernelProvider):
    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self._threads = context.threads

    def compile(self, graph: Partition) -> Executable:
        executable = super().compile(graph)
        heavy = any(part in node.op_type for node in graph.nodes for part in _PRODUCTS)
        return _Limited(executable, self._threads) if heavy else executable


class _ThreadLimit:
    """BLAS has one count for the whole process. The lowest of the running sessions' holds, and it is never raised."""

    def __init__(self) -> None:
        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._lock = threading.Lock()
        self._limits: list[int] = []
        self._unlimited: list[int] = []

    def needed(self, threads: int) -> bool:
        return bool(self._limits) or any(library.num_threads > threads for library in self._libraries)

    @contextmanager
    def at_most(self, threads: int) -> Iterator[None]:
        with self._lock:
            if not self._limits:
                self._unlimited = [library.num_threads for library in self._libraries]
            self._limits.append(threads)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._limits.remove(threads)
                self._apply()

    def _apply(self) -> None:
        for library, unlimited in zip(self._libraries, self._unlimited):
            library.set_num_threads(min([unlimited, *self._limits]))


_thread_limit = cache(_ThreadLimit)  # finding the libraries takes milliseconds


class _Limited(Executable):
    def __init__(self, executable: Executable, threads: int) -> None:
        self._executable, self._threads, self._limit = executable, threads, _thread_limit()
        self.weight_bytes = executable.weight_bytes

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        if not self._limit.needed(self._threads):
            return self._executable.run(inputs, context)
        with self._limit.at_most(self._threads):
            return self._executable.run(inputs, context)

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        with self._limit.at_most(self._threads):
            return (yield from self._executable.launches(inputs, context))
