"""Choosing among a detector's boxes."""

import numpy as np

from opdock.plugin import Array
from opdock_numpy.registry import kernel


@kernel("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int,
) -> Array:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError("expected boxes [batch, count, 4] and scores [batch, classes, count]")
    limit, overlap = _number(most) or 0, _number(iou_threshold) or 0
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold is {overlap}; expected a value from 0 to 1")
    one, other = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        one, other = one - other / 2, one + other / 2
    edges = np.concatenate([np.minimum(one, other), np.maximum(one, other)], -1).mT
    eligible = np.ones(scores.shape, bool) if (least := _number(score_threshold)) is None else scores > least
    selected = []
    for image, label in np.argwhere(eligible.any(-1)).tolist():
        candidates = np.flatnonzero(eligible[image, label])
        ranked = candidates[np.argsort(-scores[image, label, candidates], kind="stable")]
        selected += [(image, label, box) for box in ranked[_suppress(edges[image][:, ranked], limit, overlap)]]
    return np.array(selected, np.int64).reshape(-1, 3)


def _number(given: Array | None) -> float | None:
    """An empty tensor stands for an omitted input, as in onnxruntime."""
    return given.item() if given is not None and given.size else None


def _suppress(edges: Array, limit: float, overlap: float) -> list[int]:
    """Keep the first box, drop those that overlap it, and repeat. `edges` is two low and two high edges by box."""
    areas = (edges[2:] - edges[:2]).prod(0)
    left = np.arange(len(areas))
    kept: list[int] = []
    while len(left) and len(kept) < limit:
        best, left = left[0], left[1:]
        kept.append(best)
        sides = np.minimum(edges[2:, left], edges[2:, best, None]) - np.maximum(edges[:2, left], edges[:2, best, None])
        shared = np.maximum(sides, 0).prod(0)
        left = left[~(shared / (areas[best] + areas[left] - shared) > overlap)]
    return kept
