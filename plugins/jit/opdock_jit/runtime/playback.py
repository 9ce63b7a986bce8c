"""A recording that is ready to be fitted to a run's shapes and replayed."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import Recording, Sizes
from opdock_jit.runtime.linker import link
from opdock_jit.runtime.schedule import Fitting, Schedule
from opdock_jit.runtime.services import Service, callable_service

Referent: TypeAlias = bytes | Array
"""A routine's object file, or a constant."""

_CYCLES_WORTH_WAKING = 100_000


class Playback:
    """A fitting, and a schedule whose sizes are blank. Neither ever changes.

    `words` are the two, one after the other. They hold no address: that of each of the `referents` is added at its
    position. `calls` gives each launch's `name`, `site` and `complaint`.
    """

    def __init__(
        self,
        recording: Recording,
        words: array[int],
        positions: Sequence[int],
        referents: Sequence[Referent],
        calls: Callable[[], Sequence[Any]],
    ) -> None:
        self.recording, self.words, self.calls = recording, words, calls
        self.positions, self.referents = positions, referents
        self.fitting = fitting = Fitting._make(words[: len(Fitting._fields)])
        distinct, placed = {id(each): each for each in referents}, words[:]
        addresses = {key: link(each) if isinstance(each, bytes) else each.ctypes.data for key, each in distinct.items()}
        np.frombuffer(placed, np.int64)[positions] += np.array([addresses[id(each)] for each in referents], np.int64)
        length = len(fitting) + 3 * (fitting.instructions + fitting.patches)
        self._fitting, self._blank = placed[:length], placed[length:]
        self._blank.frombytes(bytes(8 * (fitting.registers - fitting.arguments + fitting.instructions)))
        self.fitting_address, self._fit = self._fitting.buffer_info()[0], callable_service(Service.FIT)
        self.replay = callable_service(Service.REPLAY)

    def __call__(self, arguments: Sequence[int]) -> Fitted | None:
        words = self._blank[:]
        struct.pack_into(f"{len(arguments)}q", words, 8 * self.fitting.arguments, *arguments)
        return Fitted(self, words) if self._fit(self.fitting_address, words.buffer_info()[0]) else None


class Fitted:
    """A schedule for one set of shapes. Any number of runs can replay it at once."""

    __slots__ = ("address", "arena_bytes", "cycles", "is_shared", "playback", "replay", "sizes", "words")

    def __init__(self, playback: Playback, words: array[int]) -> None:
        self.playback, self.words, self.address = playback, words, words.buffer_info()[0]
        self.replay = playback.replay
        self.sizes = Sizes(playback.recording, memoryview(words)[playback.fitting.registers :])
        schedule = Schedule._make(words[: len(Schedule._fields)])
        self.arena_bytes, self.cycles = schedule.arena_bytes, schedule.cycles
        self.is_shared = schedule.threads > 1 and schedule.cycles > _CYCLES_WORTH_WAKING
