"""NonMaxSuppression selects what the plain loop does, whichever way it gets there."""

import tracemalloc

import numpy as np
import pytest

from opdock_numpy.nn import detection, suppression
from support import count_calls, node_model, run

ALL = 2**62


def selected(boxes, scores, limit, overlap, least=None, centred=0):
    numbers = [np.array([each], np.float32) for each in (overlap, least) if each is not None]
    inputs = [boxes.astype(np.float32), scores.astype(np.float32), np.array([limit]), *numbers]
    (y,) = run(*node_model("NonMaxSuppression", inputs, center_point_box=centred))
    assert y.dtype == np.int64 and y.shape[1:] == (3,)
    return y.tolist()


@np.errstate(all="ignore")
def plainly_selected(boxes, scores, limit, overlap, least=None, centred=0):
    one, other = np.split(boxes.astype(np.float32), 2, -1)
    if centred:
        one, other = one - other / 2, one + other / 2
    lows, highs, result = np.minimum(one, other), np.maximum(one, other), []
    for image, label in np.ndindex(scores.shape[:2]):
        low, high, row = lows[image], highs[image], scores[image, label].astype(np.float32)
        areas, left = (high - low).prod(1), np.argsort(-row, kind="stable")
        left = left if least is None else left[row[left] > least]
        for _ in range(limit):
            if not len(left):
                break
            best, left = left[0], left[1:]
            result.append([image, label, best])
            shared = np.maximum(np.minimum(high[left], high[best]) - np.maximum(low[left], low[best]), 0).prod(1)
            left = left[~(shared / (areas[best] + areas[left] - shared) > overlap)]
    return result


def corners(centres, sides):
    return np.concatenate([centres - sides / 2, centres + sides / 2], -1)


def scattered(rng, count):
    return corners(rng.uniform(-200, 200, (count, 2)), rng.uniform(5, 60, (count, 2)))


def clustered(rng, count):
    return scattered(rng, 12)[np.sort(rng.integers(0, 12, count))] + rng.normal(0, 1.5, (count, 4))


def on_a_grid(rng, count):
    """Many are equal, flipped or empty, and many overlap by exactly the threshold."""
    return rng.integers(0, 7, (count, 4)).astype(float)


def of_every_scale(rng, count):
    """Areas underflow and overflow."""
    return rng.standard_normal((count, 4)) * rng.choice([1e-44, 1e-23, 1e-22, 1e-15, 1, 1e19, 1e37], (count, 1))


def broken(rng, count):
    return np.where(
        rng.random((count, 4)) < 0.1, rng.choice([np.nan, np.inf, -np.inf], (count, 4)), scattered(rng, count)
    )


def in_a_chain(rng, count):
    return corners(np.outer(np.arange(count), [0, 1]), np.array([5, 4]))


SCORES = {
    "distinct": lambda rng, shape: rng.standard_normal(shape),
    "tied": lambda rng, shape: rng.choice([-np.inf, -1, -0.0, 0.0, 1, np.inf, np.nan, -np.nan], shape),
    "falling": lambda rng, shape: np.broadcast_to(np.linspace(1, -1, shape[-1]), shape),
    "uneven": lambda rng, shape: rng.standard_normal(shape) - 2 * np.arange(shape[1])[:, None],
}


@pytest.mark.parametrize("scores", SCORES)
@pytest.mark.parametrize("boxes", [scattered, clustered, on_a_grid, of_every_scale, broken, in_a_chain])
@pytest.mark.parametrize("shape", [(1, 1, 40), (2, 3, 9), (1, 1, 1500), (2, 3, 250)], ids=str)
def test_the_selection_is_the_plain_loops(shape, boxes, scores, request):
    rng = np.random.default_rng(list(request.node.name.encode()))
    inputs = np.stack([boxes(rng, shape[2]) for _ in range(shape[0])]), SCORES[scores](rng, shape)
    for limit in 3, 60, ALL:
        settings = limit, [0, 0.25, 0.5, 0.5, 0.75, 1][rng.integers(6)], [None, None, 0][rng.integers(3)]
        centred = int(rng.random() < 0.2)
        assert selected(*inputs, *settings, centred) == plainly_selected(*inputs, *settings, centred), settings


def test_images_and_classes_may_be_taken_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(detection, "_CANDIDATES_AT_ONCE", 300)
    rng = np.random.default_rng(0)
    inputs = np.stack([clustered(rng, 120) for _ in range(3)]), rng.random((3, 5, 120)), 8, 0.5
    assert selected(*inputs) == plainly_selected(*inputs)


@pytest.mark.parametrize(
    ("shape", "limit", "least"),
    [((1, 2, 0), 5, None), ((1, 0, 4), 5, None), ((0, 2, 4), 5, None), ((1, 2, 4), -1, None), ((1, 2, 4), 5, 1)],
)
def test_nothing_may_be_selected(shape, limit, least):
    assert selected(np.ones((shape[0], shape[2], 4)), np.ones(shape), limit, 0.5, least) == []


@pytest.mark.parametrize("boxes", [scattered, clustered, in_a_chain])
def test_many_boxes_take_little_memory_and_few_comparisons(boxes, monkeypatch):
    count, rng, compared = 100_000, np.random.default_rng(0), []
    inputs = boxes(rng, count)[None], np.linspace(1, 0, count)[None, None], ALL, 0.5
    selected(inputs[0][:, :9], inputs[1][..., :9], *inputs[2:])  # imports are not counted
    original = suppression._overlaps
    monkeypatch.setattr(suppression, "_overlaps", lambda *given: compared.append(len(given[1])) or original(*given))
    tracemalloc.start()
    try:
        assert selected(*inputs)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6 and sum(compared) < 100 * count


def test_a_small_limit_looks_only_at_the_best_boxes(monkeypatch):
    calls, rng = count_calls(monkeypatch, detection, "measured"), np.random.default_rng(0)
    assert len(selected(scattered(rng, 8000)[None], rng.random((1, 4, 8000)), 10, 0.5)) == 40
    assert sum(len(boxes) for boxes, _ in calls) < 400
