"""Choosing among a detector's boxes."""

from dataclasses import dataclass

import numpy as np

from opdock.plugin import Array
from opdock_numpy.nn.suppression import measured, survivors
from opdock_numpy.registry import kernel

_CANDIDATES_AT_ONCE = 1 << 15
_FEW_CANDIDATES = 256
"""So many take less time than the calls that would spare them."""
_MOST_GROWTH = 6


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
    _, classes, count = scores.shape
    limit, overlap = min(int(_number(most) or 0), count), _number(iou_threshold) or 0
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold is {overlap}; expected a value from 0 to 1")
    if limit <= 0 or not scores.size:
        return np.empty((0, 3), np.int64)
    rows = np.ascontiguousarray(scores).reshape(-1, count)
    eligible = np.ones(rows.shape, bool) if (least := _number(score_threshold)) is None else rows > least
    task = _Task(np.ascontiguousarray(boxes).reshape(-1, 4), bool(center_point_box), classes, limit, overlap)
    return np.array(np.unravel_index(task.select(rows, eligible), scores.shape), np.int64).T.copy()


def _number(given: Array | None) -> float | None:
    """An empty tensor stands for an omitted input, as in onnxruntime."""
    return given.item() if given is not None and given.size else None


@dataclass
class _Task:
    """A row of scores is one class of one image. A place is a position in the flattened rows."""

    boxes: Array
    is_centred: bool
    classes: int
    limit: int
    overlap: float

    def select(self, scores: Array, waiting: Array, first_row: int = 0) -> Array:
        """The places that are kept, row by row and best first. It uses up the mask `waiting`.

        A box's fate depends only on better ones, so the rows are taken in ever deeper bands of scores. The first
        may reach the limit, or keep the few boxes that suppress most of the rest.
        """
        count, left = scores.shape[1], np.count_nonzero(waiting)
        if left > _CANDIDATES_AT_ONCE and (half := len(scores) // 2):
            upper = self.select(scores[:half], waiting[:half], first_row)
            return np.concatenate([upper, self.select(scores[half:], waiting[half:], first_row + half) + half * count])
        kept = np.empty(0, np.intp)
        depth = self.limit * 5 // 4 + 16 if self.limit <= 4 * _FEW_CANDIDATES else _FEW_CANDIDATES
        while left > 2 * depth * len(scores) + _FEW_CANDIDATES:
            band = waiting & (scores >= np.partition(scores, -depth)[:, -depth, None])
            kept = self._extended(kept, _ranked(scores, band), count, first_row)
            found = np.bincount(kept // count, minlength=len(scores))
            waiting ^= band
            waiting[found >= self.limit] = False
            left = np.count_nonzero(waiting)
            depth *= min(2 * self.limit // max(min(found.tolist()), 1) + 1, _MOST_GROWTH)
        if left:
            kept = self._extended(kept, _ranked(scores, waiting), count, first_row)
        if len(scores) == 1:
            return kept[: self.limit]
        kept = kept[(kept // count).argsort(kind="stable")]
        rows = kept // count
        return kept[np.arange(len(kept)) - rows.searchsorted(rows) < self.limit]

    def _extended(self, kept: Array, candidates: Array, count: int, first_row: int) -> Array:
        if not len(candidates):
            return kept
        places = np.concatenate([kept, candidates]) if len(kept) else candidates
        rows, numbers = np.divmod(places, count)
        if len(self.boxes) > count:
            numbers += (rows + first_row) // self.classes * count
        boxes = measured(self.boxes.take(numbers, 0), self.is_centred)
        return places[survivors(boxes, rows, len(kept), self.limit, self.overlap)]


def _ranked(scores: Array, mask: Array) -> Array:
    """The mask's places by falling score. Equal scores keep their order, and NaN comes last."""
    places = mask.ravel().nonzero()[0]
    costs = 0 - scores.take(places)  # and no zero is negative
    if len(places) <= 2 * _FEW_CANDIDATES or costs.dtype != np.float32:
        return places[costs.argsort(kind="stable")]
    # A plain sort is several times faster, so each cost becomes an integer of the same order, with its position below.
    keys = costs.view(np.int32).astype(np.int64)
    keys ^= (keys >> 31) & 0x7FFF_FFFF
    keys[np.isnan(costs)] = 0x7FFF_FFFF
    return places[np.sort(keys << 32 | np.arange(len(places))) & 0xFFFF_FFFF]
