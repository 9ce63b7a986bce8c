"""Compiling routines, each at most once."""

import contextlib
import gc
import logging
import threading
import time
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from opdock.errors import OpdockError
from opdock.plugin import compile_error
from opdock.toolkit import uninterrupted
from opdock_jit.codegen.backend import Backend
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.cache_key import key_of_routine, key_of_text
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.target import Target
from opdock_jit.runtime.linker import SYMBOL
from opdock_jit.runtime.services import DISK_CACHE

progress = logging.getLogger("opdock.progress")

_MOST_THREADS = 8
_SECONDS_PER_ROUND = 0.4
"""Between rounds, Ctrl-C and `terminate` get their turn."""


class _Job(NamedTuple):
    routine: Routine
    key: str
    text: str


class Compiler:
    """LLVM is called uninterrupted: Ctrl-C or a fork in the middle of a call would leave llvmlite's lock held."""

    def __init__(self, target: Target) -> None:
        self.target, self._backend = target, Backend(target)
        self.code: dict[Routine, bytes] = {}
        """The object file of each routine that has been compiled."""

    def compile(self, routines: Iterable[Routine], threads: int = 1, check: Callable[[], None] = lambda: None) -> None:
        """`check` may raise to stop it."""
        try:
            jobs = []
            for routine in dict.fromkeys(routines):
                if routine not in self.code:
                    check()
                    jobs += self._unless_cached(routine)
            jobs.sort(key=lambda job: len(job.text))  # the longest are taken first, so that threads finish together
            count = len(jobs)
            while jobs:
                check()
                progress.debug("Compiling routine %d of %d", count - len(jobs) + 1, count)
                with uninterrupted():
                    self._round(jobs, min(threads, len(jobs), _MOST_THREADS))
        except OpdockError:
            raise
        except Exception as error:
            raise compile_error("cpu-jit", error) from error

    def _unless_cached(self, routine: Routine) -> list[_Job]:
        text, key = "", key_of_routine(routine, self.target)
        if key is None:
            text = self._generate(routine)
            key = key_of_text(text, self.target)
        if (code := DISK_CACHE.load(key)) is None:
            return [_Job(routine, key, text or self._generate(routine))]
        self.code.setdefault(routine, code)
        return []

    def _generate(self, routine: Routine) -> str:
        progress.debug("Generating %s", type(routine).__name__)
        gc.collect(0)  # the last one's IR is full of cycles, and the collector is off while a run is recorded
        builder = Builder(SYMBOL, routine.parameter_count, self.target)
        routine.build(builder)
        builder.ir.ret(builder.integer(0).ir)
        return str(builder.module)

    def _round(self, jobs: list[_Job], threads: int) -> None:
        """Take jobs from the end of the list for a while."""
        deadline, done, errors = time.monotonic() + _SECONDS_PER_ROUND, list[tuple[_Job, bytes]](), list[Exception]()

        def work() -> None:
            while time.monotonic() < deadline and not errors:
                try:
                    job = jobs.pop()
                except IndexError:
                    return
                try:
                    code = self.code.get(job.routine) or self._backend.emit(job.text, job.routine.needs_few_passes)
                    done.append((job, code))
                except Exception as error:
                    errors.append(error)

        helpers = []
        with contextlib.suppress(RuntimeError):  # the system allows no more threads
            for _ in range(threads - 1):
                (helper := threading.Thread(target=work, name="opdock-llvm")).start()
                helpers.append(helper)
        work()
        for helper in helpers:
            helper.join()
        for job, code in done:
            self.code.setdefault(job.routine, code)
            DISK_CACHE.save(job.key, code)
        if errors:
            raise errors[0]


@cache
def compiler_for(target: Target) -> Compiler:
    return Compiler(target)
