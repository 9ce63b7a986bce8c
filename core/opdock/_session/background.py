"""The threads that serve `run_async`.

A `ThreadPoolExecutor` refuses work once the main script has returned, and a server's other threads go on after that.
"""

import _thread
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

from opdock._session.cores import usable_cores
from opdock._session.process_state import per_process
from opdock.errors import Fail

_Work = Callable[[], None]
_SPARE_THREADS = 4  # for callbacks that wait


class _Pool:
    """A thread ends when no work is left, so the process waits for its runs and for nothing else."""

    def __init__(self) -> None:
        self._lock, self._waiting = threading.Lock(), deque[_Work]()
        self._vacancies = usable_cores() + _SPARE_THREADS

    def submit(self, work: _Work) -> None:
        with self._lock:
            if self._vacancies:
                threading.Thread(target=self._serve, name="opdock-run", daemon=False).start()
                self._vacancies -= 1
            self._waiting.append(work)

    def _serve(self) -> None:
        while work := self._next():
            work()

    def _next(self) -> _Work | None:
        with self._lock:
            if self._waiting:
                return self._waiting.popleft()
            self._vacancies += 1
            return None


_pool = per_process(_Pool)


def start(work: _Work) -> None:
    """`work` must not raise. A thread that gets no signals hands it in, since Ctrl-C could leave a lock held."""
    pool, answer = _pool(), SimpleQueue[Exception | None]()

    def submit() -> None:
        try:
            pool.submit(work)
            answer.put(None)
        except Exception as error:
            answer.put(error)

    try:
        _thread.start_new_thread(submit, ())
        problem = answer.get()
    except RuntimeError as error:
        problem = error
    if problem is not None:
        raise Fail(f"The run cannot be started on another thread: {problem}") from problem
