"""Runs cpu-jit with guard zones around every buffer, so that a stray write or read fails the test."""

import ctypes
import mmap
import os
import types

import numpy as np

import opdock
from opdock_jit import executable
from opdock_jit.runtime import playback
from opdock_jit.runtime.arena import SLACK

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


def run_guarded(monkeypatch, model, feeds, *, threads=2, **options):
    """The outputs from cpu-jit alone, after checking that it wrote nowhere but in its buffers."""
    guards, planned = [], {}

    def plan_apart(buffers, start):
        spans, offset = [(0, start - SLACK)], start  # the last thread's scratch memory ends in slack
        offsets = {}
        for buffer in buffers:
            offsets[buffer] = offset = -(-offset // 64) * 64 + GUARD
            spans.append((offset, offset + buffer.size))
            offset += buffer.size
        size = offset + GUARD + len(planned)  # a size of its own identifies the layout
        while size in planned:
            size += 1
        planned[size] = spans
        return offsets, size

    def new_arena(_, size):
        arena = executable.Arena(size)
        arena.memory[:] = PATTERN
        ends = [*planned[size], (size, size)]
        guards.extend(arena.memory[end:begin] for (_, end), (begin, _) in zip(ends, ends[1:]))  # noqa: RUF007
        return arena

    def new_output(shape, dtype):
        memory = np.full(np.empty(shape, dtype).nbytes + 2 * GUARD, PATTERN, np.uint8)
        guards.extend([memory[:GUARD], memory[-GUARD:]])
        return memory[GUARD:-GUARD].view(dtype).reshape(shape)

    with monkeypatch.context() as patch:
        patch.setattr(playback, "plan_buffers", plan_apart)
        patch.setattr(executable.JitExecutable, "_take_arena", new_arena)
        patch.setattr(executable, "np", types.SimpleNamespace(**{**vars(np), "empty": new_output}))
        for threshold in ("_CYCLES_PER_CLAIM", "_CYCLES_WORTH_SHARING", "_CYCLES_WORTH_WAKING"):
            patch.setattr(playback, threshold, 0)  # share even the smallest launch among the threads
        settings = opdock.SessionOptions()
        settings.intra_op_num_threads = threads
        session = opdock.InferenceSession(model, settings, [("cpu-jit", options)], fallback=False)
        outputs = session.run(None, {name: before_forbidden_page(value) for name, value in feeds.items()})
    assert guards, "nothing ran on cpu-jit"
    assert all((guard == PATTERN).all() for guard in guards), "a kernel wrote outside its buffer"
    return outputs
