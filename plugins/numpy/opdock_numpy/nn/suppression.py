"""Greedy suppression of overlapping boxes, in few vector steps.

Boxes are numbered best first, and one suppresses only later ones of its own group. A sweep along one axis finds the
pairs that may overlap enough. It only spares work: whether a pair does is decided by `_overlaps` alone.
"""

import numpy as np

from opdock.plugin import Array

_FEW_BOXES = 64
_LATER, _EARLIER = np.tril_indices(_FEW_BOXES, -1)
"""Every pair among a few boxes. Those among fewer come first."""
_PAIRS_AT_ONCE = 1 << 15
_PAIRS_PER_BOX = 8
_FEW_PAIRS = 48


def measured(boxes: Array, is_centred: bool) -> Array:
    """Five rows: two low edges, two high edges and the area."""
    columns, result = boxes.T.copy(), np.empty((5, len(boxes)), boxes.dtype)
    one, other = columns[:2], columns[2:]
    if is_centred:
        one, other = one - other / 2, one + other / 2
    sides = np.maximum(one, other, out=result[2:4]) - np.minimum(one, other, out=result[:2])
    np.multiply(sides[0], sides[1], out=result[4])
    return result


def survivors(boxes: Array, groups: Array, known: int, limit: int, overlap: float) -> Array:
    """Which `measured` boxes stay, up to the first `limit` of each group that do. The first `known` are sure to."""
    stays = np.ones(len(groups), bool)
    if len(groups) <= _FEW_BOXES:
        pairs = len(groups) * (len(groups) - 1) // 2
        earlier, later = _EARLIER[:pairs], _LATER[:pairs]
        found = _overlaps(boxes, earlier, later, overlap) & (groups[earlier] == groups[later])
        _settle(earlier[found], later[found], stays)
    else:
        _Sweep(boxes, groups, overlap, stays).run(known, limit)
    return stays


def _overlaps(boxes: Array, ones: Array, others: Array, overlap: float) -> Array:
    one, other = boxes.take(ones, 1), boxes.take(others, 1)
    sides = np.minimum(one[2:4], other[2:4]) - np.maximum(one[:2], other[:2])
    shared = np.maximum(sides[0], 0) * sides[1]  # if it is negative, so is the ratio
    return shared / (one[4] + other[4] - shared) > overlap


def _settle(winners: Array, losers: Array, stays: Array) -> None:
    """Clear the loser of each pair whose winner stays."""
    before = 2 * len(winners)
    while _FEW_PAIRS < len(winners) < before * 3 // 4:  # in a long chain, a step would settle only one link
        before, is_safe = len(winners), stays.copy()
        is_safe[losers] = False
        stays[losers[is_safe[winners]]] = False
        is_open = stays[winners] & stays[losers]
        winners, losers = winners[is_open], losers[is_open]
    cleared: set[int] = set()
    for winner, loser in sorted(zip(winners.tolist(), losers.tolist())):
        if winner not in cleared:
            cleared.add(loser)
    if cleared:
        stays[list(cleared)] = False


class _Sweep:
    """The groups lie side by side along the axis. A `line` is some boxes in the order of their centres there."""

    def __init__(self, boxes: Array, groups: Array, overlap: float, stays: Array) -> None:
        self._boxes, self._groups, self._overlap, self._stays = boxes, groups, overlap, stays
        self._has_area = (boxes[4] > 0) & (boxes[4] < np.inf)  # no other box overlaps anything
        edges = np.where(self._has_area, boxes[:4], np.float64(0))
        # Centres and distances are all doubled.
        centres, reaches = edges[:2] + edges[2:], _reaches(edges[2:] - edges[:2], boxes[4], overlap)
        crowding = reaches.sum(1) / (centres.max(1) - centres.min(1))
        along, across = (1, 0) if crowding[1] < crowding[0] else (0, 1)
        self._reach, self._reach_across = reaches[along], reaches[across]
        self._centre, self._centre_across = centres[along], centres[across]
        self._offset = groups * (4 * (abs(self._centre) + self._reach).max())
        self._position = self._centre + self._offset

    def run(self, known: int, limit: int) -> None:
        room = limit - np.bincount(self._groups[:known], minlength=self._groups.max() + 1)
        line = self._has_area[known:].nonzero()[0] + known
        line = line[self._position[line].argsort()]
        self._suppress(self._strike(self._has_area[:known].nonzero()[0], line) if known else line, room)

    def _suppress(self, line: Array, room: Array) -> None:
        """Where pairs are too many, the better boxes go first. Only those that stay then meet the rest.

        A group's boxes are left as they are once it has no `room` for more.
        """
        while len(line) > 1:
            starts, stops = np.arange(1, len(line) + 1), self._stops(line, self._position[line])
            pairs = int((stops - starts).sum())
            affordable = min(_PAIRS_PER_BOX * (len(line) + 256), 2 * (_PAIRS_AT_ONCE + len(line)))
            if pairs <= affordable:
                ones, others = self._overlapping(line, starts, stops, line)
                _settle(np.minimum(ones, others), np.maximum(ones, others), self._stays)
                return
            before, ends = len(line), (np.maximum.accumulate(stops) == starts).nonzero()[0] + 1
            lengths = ends - np.concatenate([[0], ends[:-1]])
            if 8 * pairs > np.square(lengths).sum():
                # The line falls into tight clusters that no pair leaves, and the best box of each is sure to stay.
                leaders = np.minimum.reduceat(line, ends - lengths)
                line = self._strike(leaders, line[line != leaders.repeat(lengths)])
            if len(line) > before * 7 // 8:
                size = int(len(line) * min(max(affordable / pairs, 1 / 16), 1 / 2))
                is_best = line < np.partition(line, size)[size]
                best, line = line[is_best], line[~is_best]
                self._suppress(best, room)
                kept = best[self._stays[best]]
                room = room - np.bincount(self._groups[kept], minlength=len(room))
                line = self._strike(kept, line[room[self._groups[line]] > 0])

    def _strike(self, kept: Array, line: Array) -> Array:
        """Clear the boxes of the line that any of `kept` overlaps, and give the rest."""
        positions = self._position[line]
        starts = positions.searchsorted(self._centre[kept] - self._reach[kept] + self._offset[kept])
        stops = self._stops(kept, positions)
        while True:
            now = int((stops - starts).cumsum().searchsorted(_PAIRS_AT_ONCE + 2 * len(line))) + 1
            self._stays[self._overlapping(kept[:now], starts[:now], stops[:now], line)[1]] = False
            is_left = self._stays[line]
            line, kept = line[is_left], kept[now:]
            if not len(kept) or not len(line):
                return line
            left_before = np.concatenate([[0], is_left.cumsum()])
            starts, stops = left_before[starts[now:]], left_before[stops[now:]]

    def _stops(self, ones: Array, positions: Array) -> Array:
        return positions.searchsorted(self._centre[ones] + self._reach[ones] + self._offset[ones], "right")

    def _overlapping(self, ones: Array, starts: Array, stops: Array, line: Array) -> tuple[Array, Array]:
        """The pairs that overlap, of each of `ones` and a box in its stretch of the line."""
        counts = stops - starts
        places = (stops - counts.cumsum()).repeat(counts)
        places += np.arange(len(places))
        distances = self._centre_across[line][places]
        distances -= self._centre_across[ones].repeat(counts)
        near = (abs(distances) <= self._reach_across[ones].repeat(counts)).nonzero()[0]
        ones, others = ones.repeat(counts)[near], line[places[near]]
        found = _overlaps(self._boxes, ones, others, self._overlap).nonzero()[0]
        return ones[found], others[found]


def _reaches(sides: Array, areas: Array, overlap: float) -> Array:
    """Twice the farthest that another box's centre can be along each axis, if the two overlap enough.

    Their sides along one axis overlap by no smaller a ratio than their areas do, and the farthest is a longer side
    that just covers this one. The 1% is for rounding, which is no longer small if a shared area may underflow.
    """
    touching = (sides + sides.max(1, keepdims=True)) * 1.01
    if not overlap:
        return touching
    return np.minimum(sides * (1.01 / overlap - 1), touching, out=touching, where=areas * overlap > 1e-30)
