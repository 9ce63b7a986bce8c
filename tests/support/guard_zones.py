"""Runs cpu-jit with guard zones around every buffer, so that a stray write or read fails the test."""

import ctypes
import mmap
import os
import types

import numpy as np

import opdock
from opdock.toolkit.recording import Recorder, round_up
from opdock_jit import executable
from opdock_jit.runtime import layout
from opdock_jit.runtime.arena import SLACK, Arena, Arenas
from opdock_jit.runtime.trace import Trace

GUARD = 512
PATTERN = 0xFF  # as a float it is NaN, so that reading what was never written spoils the result too


def before_forbidden_page(array):
    """A copy that ends where readable memory does."""
    if os.name != "posix":
        return array
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    )
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_guarded(monkeypatch, model, feeds, **options):
    """The outputs from cpu-jit alone, after checking that it wrote nowhere but in its buffers."""
    return run_each_guarded(monkeypatch, model, [feeds], **options)[0]


def run_each_guarded(monkeypatch, model, stream, *, threads=2, **options):
    """The same for several feeds in one session, so that later ones are fitted to earlier recordings."""
    guards, planned, fitted = [], {}, []
    launch, prepared = Trace.launch, Recorder.prepared

    def plan_apart(buffers, start):
        spans, offset, offsets = [(0, start - SLACK)], start, {}  # the last thread's scratch memory ends in slack
        for buffer in buffers:
            offsets[buffer] = offset = round_up(offset, 64) + GUARD
            spans.append((offset, offset + buffer.size))
            offset += buffer.size
        planned[None] = spans
        return offsets, offset + GUARD

    def remembering(recorder, *given):
        fitted.append(found := prepared(recorder, *given))
        planned.setdefault(found.playback, planned[None])
        return found

    def new_arena(_, size):
        arena = Arena(size)
        arena.memory[:] = PATTERN
        ends = [*fitted[-1].sizes(planned[fitted[-1].playback]), (size, size)]
        guards.extend(arena.memory[end:begin] for (_, end), (begin, _) in zip(ends, ends[1:]))  # noqa: RUF007
        return arena

    def costly(trace, kernel, arguments, items, cycles, *others, **named):
        """So that threads share even the smallest launch, an item at a time."""
        launch(trace, kernel, arguments, items, cycles + 100_000 + 6_000 * items, *others, **named)

    def new_output(shape, dtype):
        memory = np.full(np.empty(shape, dtype).nbytes + 2 * GUARD, PATTERN, np.uint8)
        guards.extend([memory[:GUARD], memory[-GUARD:]])
        return memory[GUARD:-GUARD].view(dtype).reshape(shape)

    with monkeypatch.context() as patch:
        patch.setattr(layout, "plan_buffers", plan_apart)
        patch.setattr(Recorder, "prepared", remembering)
        patch.setattr(Arenas, "take", new_arena)
        patch.setattr(Trace, "launch", costly)
        patch.setattr(executable, "np", types.SimpleNamespace(**{**vars(np), "empty": new_output}))
        settings = opdock.SessionOptions()
        settings.intra_op_num_threads = threads
        session = opdock.InferenceSession(model, settings, [("cpu-jit", options)], fallback=False)
        outputs = [session.run(None, {name: before_forbidden_page(x) for name, x in feeds.items()}) for feeds in stream]
    assert guards, "nothing ran on cpu-jit"
    assert all((guard == PATTERN).all() for guard in guards), "a kernel wrote outside its buffer"
    return outputs
