"""The feeds of the workloads, run after run. `outputs = yield feeds` gives a stream the results, to carry state on.

Streams run in the processes that are measured, so this imports nothing that onnxruntime would not.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from opdock._tools.diagnostics.runner import FeedStream, repeated


def tensors(*shapes: tuple[int, ...]) -> FeedStream:
    """The input "x", in each of the shapes in turn."""
    rng = np.random.default_rng(0)
    for x in itertools.cycle(rng.standard_normal(shape, np.float32) for shape in shapes):
        yield {"x": x}


def sentences(*shapes: tuple[int, int]) -> FeedStream:
    rng = np.random.default_rng(0)
    for shape in itertools.cycle(rng.permutation(shapes)):
        ids = rng.integers(1000, 20000, shape)
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def phonemes() -> FeedStream:
    ids, without_noise = np.random.default_rng(0).integers(3, 60, (1, 60)), np.array([0, 1, 0], np.float32)
    return repeated({"input": ids, "input_lengths": np.array([60]), "scales": without_noise})


def tokens(width: int, cache_names: Sequence[str], key_heads: int, head: int) -> FeedStream:
    """One at a time, with a cache that comes from the run before. It grows from 16 to 116, and then starts again."""
    rng = np.random.default_rng(0)
    while True:
        caches = [rng.standard_normal((1, key_heads, 16, head), np.float32)] * len(cache_names)
        for past in range(16, 116):
            lengths = {"last": np.array([past], np.int32), "total": np.array(past + 1, np.int32)}
            x = rng.standard_normal((1, 1, width), np.float32)
            _, *caches = yield {"x": x, **lengths, **dict(zip(cache_names, caches))}
