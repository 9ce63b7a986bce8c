"""A plan's way through the cache, in a folder of its own, whatever the user's settings are."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from opdock._cache.entries import PLAN, Entry
from opdock._plan.plan import Plan
from opdock._plan.plan_records import plan_record, restored_plan, saved_executables
from opdock._session.logs import log
from opdock._session.options import NEVER_CANCELLED
from opdock._session.planner import Planner
from opdock._session.request import Feeds, Request
from opdock._session.results import owned


def results_after_reloading(saver: Planner, loader: Planner, feeds: Feeds) -> Sequence[Any]:
    """The providers of one planner compile, run and save the model. Those of the other load it, and run it."""

    def run(plan: Plan) -> Sequence[Any]:
        inputs = Request(plan, saver.description.feedable, plan.output_names).inputs(feeds)
        return owned(plan.executable.run(inputs, NEVER_CANCELLED), inputs)

    model = saver.loader.load()
    plan = saver.loader.plan(model, saver.description.output_names, saver.loader.simplify(model), is_saved=True)
    run(plan)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, _failing_on_warnings():
        place, name = Path(folder, "models", "model"), f"test{PLAN}"
        Entry(place).write(name, {**plan_record(plan, saver.providers), "executables": saved_executables(plan)})
        return run(restored_plan(Entry(place).read(name), loader.providers))


@contextlib.contextmanager
def _failing_on_warnings() -> Iterator[None]:
    """A session only warns of a failure to save or load, and compiles again."""
    heard = BufferingHandler(capacity=1 << 20)
    heard.setLevel(logging.WARNING)
    log.addHandler(heard)
    try:
        yield
    finally:
        log.removeHandler(heard)
    if heard.buffer:
        raise AssertionError(heard.buffer[0].getMessage())
