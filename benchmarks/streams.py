"""The feeds of the workloads, run after run. `outputs = yield feeds` gives a stream the results, to carry state on.

Streams run in the processes that are measured, so this imports nothing that onnxruntime would not.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdock._tools.diagnostics.runner import FeedStream, repeated


def tensors(*shapes: tuple[int, ...]) -> FeedStream:
    """The input "x", in each of the shapes in turn."""
    rng = np.random.default_rng(0)
    for x in itertools.cycle(rng.standard_normal(shape, np.float32) for shape in shapes):
        yield {"x": x}


def images(*shapes: tuple[int, ...]) -> FeedStream:
    """The input "x" in many shapes, shuffled. None is kept, as they would count in the peak of memory."""
    rng = np.random.default_rng(0)
    for shape in itertools.cycle(rng.permutation(shapes)):
        yield {"x": rng.standard_normal(shape, np.float32)}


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


def _decoding(cache_names: Sequence[str], heads: int, other_feeds: Callable[[int, int], dict[str, Any]]) -> FeedStream:
    """A prompt of 4 tokens, and then one at a time up to 400. The outputs after the first are the new caches."""
    rng = np.random.default_rng(0)
    while True:
        caches = dict.fromkeys(cache_names, np.zeros((1, heads, 0, 64), np.float32))
        for start, stop in itertools.pairwise([0, *range(4, 401)]):
            ids = rng.integers(100, 20000, (1, stop - start))
            _, *presents = yield {"input_ids": ids, **caches, **other_feeds(start, stop)}
            # The keys and values of an encoder's states are made once, with the prompt.
            caches |= {name: x for name, x in zip(cache_names, presents) if not start or ".encoder." not in name}


def text(cache_names: Sequence[str], heads: int) -> FeedStream:
    def positions(start: int, stop: int) -> dict[str, Any]:
        return {"attention_mask": np.ones((1, stop), np.int64), "position_ids": np.arange(start, stop)[None]}

    return _decoding(cache_names, heads, positions)


def transcripts() -> FeedStream:
    """For whisper-tiny's merged decoder, from the encoder's states for 30 seconds of sound."""
    parts = itertools.product(range(4), ("decoder", "encoder"), ("key", "value"))
    names = [f"past_key_values.{layer}.{side}.{kind}" for layer, side, kind in parts]
    states = {"encoder_hidden_states": np.random.default_rng(0).standard_normal((1, 1500, 384), np.float32)}
    return _decoding(names, 6, lambda start, _: {**states, "use_cache_branch": np.array([start > 0])})


def sound() -> FeedStream:
    """32 ms at a time, with the 4 ms before them, and the state that the run before left."""
    rng, state = np.random.default_rng(0), np.zeros((2, 1, 128), np.float32)
    while True:
        chunk = 0.1 * rng.standard_normal((1, 576), np.float32)
        _, state = yield {"input": chunk, "state": state, "sr": np.array(16000)}


def detections(objects: int, classes: int, most: int, least: float) -> FeedStream:
    """8,000 boxes that lie around so many objects, with even chances of any score."""
    rng, count = np.random.default_rng(0), 8000
    settings = {"most": np.array([most]), "least": np.array([least], np.float32)}
    while True:
        found = np.arange(count) % objects
        centres, sides = rng.uniform(0, 1000, (objects, 2))[found], rng.uniform(10, 50, (objects, 2))[found]
        corners = np.hstack([centres - sides / 2, centres + sides / 2]) + rng.normal(0, 0.5, (count, 4))
        scores = rng.random((1, classes, count), np.float32)
        yield {"corners": corners[None].astype(np.float32), "scores": scores, **settings}
