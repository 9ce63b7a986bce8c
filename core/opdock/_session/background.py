"""The threads that serve `run_async`."""

import _thread
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

from opdock._session.process_state import per_process
from opdock.errors import Fail

_pool = per_process(lambda: ThreadPoolExecutor(thread_name_prefix="opdock-run"))


def start(work: Callable[[], None]) -> None:
    """Ctrl-C inside the pool's own code can leave its locks held. So a thread that gets no signals hands work in."""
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
