"""Saving a session's plans, on a thread that no run waits for. Python does wait for it at exit."""

import contextlib
import logging
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opdock._cache.folder import size_limit
from opdock._cache.pruning import prune
from opdock._interrupts import uninterrupted
from opdock._load.private_copy import dropping_pages
from opdock._load.saved_sources import save_source
from opdock._plan.plan import Plan
from opdock._plan.plan_records import saved_executables
from opdock._session.logs import log
from opdock._session.process_state import per_process
from opdock._session.shelf import Shelf, plan_name

_FIRST_DELAY, _LONGEST_DELAY, _POLL = 0.25, 60, 0.05
"""Seconds. Each save of a session waits twice as long as the last, so that changing shapes cost little."""

_keepers: weakref.WeakSet["Keeper"] = weakref.WeakSet()


class _State:
    def __init__(self) -> None:
        self.starting, self.saving = threading.Lock(), threading.Lock()
        self.is_running = False


class Keeper:
    """It is made before the providers, which get its `signal`. It has no `key` if nothing can be saved."""

    def __init__(self, shelf: Shelf | None) -> None:
        self.shelf = shelf
        self.key: str | None = None
        self._kept: dict[str, tuple[Plan, dict[str, Any]]] = {}
        self._is_due, self._delay = False, 0.0
        self._owner: weakref.ref[Any] | None = None
        self._state = per_process(_State)

    @property
    def signal(self) -> Callable[[], None]:
        """`save_again`, in a form that makes no cycle of plans and their keeper."""
        keeper = weakref.ref(self)

        def save_again() -> None:
            if alive := keeper():
                alive.save_again()

        return save_again

    def serve(self, owner: Any) -> None:
        """Once the owner is gone, what is due is saved at once, so that its memory is freed."""
        self._owner = weakref.ref(owner)

    def find(self, request: Any) -> Any:
        """The record of the plan for a request, or None."""
        return self.shelf.read(plan_name(self.key, request)) if self.shelf and self.key else None

    def keep(self, request: Any, plan: Plan, record: dict[str, Any]) -> None:
        """The plan will be part of every later save."""
        self._kept = {**self._kept, plan_name(self.key or "", request): (plan, record)}
        with uninterrupted():
            _keepers.add(self)

    def retain(self, plans: list[Plan]) -> None:
        alive = set(map(id, plans))
        self._kept = {name: each for name, each in self._kept.items() if id(each[0]) in alive}

    def save_again(self) -> None:
        if not self._kept:
            return
        state = self._state()
        with uninterrupted(), state.starting:
            self._is_due = True
            if not state.is_running:
                with contextlib.suppress(RuntimeError):  # no more threads are allowed, or Python is exiting
                    threading.Thread(target=self._work, name="opdock-cache", daemon=False).start()
                    state.is_running = True

    def flush(self) -> None:
        with self._state().saving:
            if self._is_due and self.shelf:
                self._is_due, self._delay = False, min(2 * self._delay or _FIRST_DELAY, _LONGEST_DELAY)
                try:
                    self._save(self.shelf)
                except Exception as error:
                    for _, record in self._kept.values():
                        record.pop("partitions", None)  # they hold weights that nothing else needs
                    self._kept = {}
                    log.info("The plan cannot be saved: %s", error, exc_info=log.isEnabledFor(logging.DEBUG))

    def _work(self) -> None:
        state, main = self._state(), threading.main_thread()
        while True:
            deadline = time.monotonic() + self._delay
            while self._is_due and time.monotonic() < deadline and main.is_alive() and self._owner and self._owner():
                main.join(_POLL)
            self.flush()
            with state.starting:
                if not self._is_due:
                    state.is_running = False
                    return

    def _save(self, shelf: Shelf) -> None:
        limit = size_limit()
        for name, (plan, record) in self._kept.items():
            if max(shelf.source.size, sum(plan.account.weight_bytes.values())) > limit:
                raise OSError("it is larger than OPDOCK_CACHE_SIZE")
            is_new = "executables" not in record  # later saves read no weights
            with dropping_pages(shelf.source.external.mappings if is_new else ()):
                if shelf.entry is None:
                    shelf.entry = save_source(shelf.source, shelf.path)
                shelf.entry.write(name, {**record, "executables": saved_executables(plan)})
            record["executables"] = None
        prune(limit)


def flush_saves(path: Path | None = None) -> None:
    """Finish what is due for the sessions of this file, or for all. The next then shares their weights."""
    with uninterrupted():
        keepers = list(_keepers)
    for keeper in keepers:
        if keeper.shelf and path in (None, keeper.shelf.path):
            keeper.flush()
