"""The process's worker threads. They spin in native code during a run, and sleep in Python between runs."""

import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable

import numpy as np

from opdock.toolkit import uninterrupted
from opdock_jit.runtime.board import BOARD_WORDS, YIELD
from opdock_jit.runtime.linker import keep_forever
from opdock_jit.runtime.services import Service, callable_service


class Workers:
    """One run at a time has them. Another that starts meanwhile keeps to its own thread."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._alarms: list[threading.Lock] = []
        """Releasing one wakes its thread. Unlike setting an Event, that is one step, which Ctrl-C cannot split."""
        words = keep_forever(np.zeros(BOARD_WORDS + 16, np.int64))
        board = words[-words.ctypes.data % 128 // 8 :]
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        board[YIELD] = ctypes.cast(give_way, ctypes.c_void_p).value
        self._board = board.ctypes.data

    def wake(self, threads: int) -> int:
        """Rouse the helpers of a run with this many threads, and give the address of their board."""
        while len(self._alarms) < threads - 1 and self._start(threads):
            pass
        for alarm in self._alarms[: threads - 1]:
            if alarm.locked():
                with contextlib.suppress(RuntimeError):  # another run was first
                    alarm.release()
        return self._board

    @uninterrupted()
    def _start(self, threads: int) -> bool:
        alarm, number = threading.Lock(), len(self._alarms) + 1
        if number >= threads:  # another run has started it meanwhile
            return False
        arguments = callable_service(Service.SERVE), self._board, number, alarm
        try:
            threading.Thread(target=_serve, args=arguments, name=f"opdock-jit-{number}", daemon=True).start()
        except RuntimeError:  # the system allows no more, and the others take over its share
            return False
        self._alarms.append(alarm)
        return True


def _serve(serve: Callable[..., int], board: int, number: int, alarm: threading.Lock) -> None:
    while True:
        _sleep(alarm)  # a run that starts from here on releases it again, so none is missed
        serve(board, number)


def _sleep(alarm: threading.Lock) -> None:
    alarm.acquire()


WORKERS = Workers()
