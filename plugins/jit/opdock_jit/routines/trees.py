"""Walking a forest's tables, with no branch that depends on a feature.

Each tree is walked for several rows at once, and for a row that is left over, several trees are. Either way a row's
votes are added in float64 in the order of the trees, so its result does not depend on the other rows or on the threads.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

from opdock.toolkit.recording import Tensor, ceil_div, maximum, minimum, round_up
from opdock_jit.codegen.arguments import Bytes, Int, Offsets, Pair
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer
from opdock_jit.codegen.routine import Launchable
from opdock_jit.codegen.values import Expr, bits
from opdock_jit.routines.tree_tables import VOTE_LANES, WALKERS, Layout, Tables
from opdock_jit.runtime.trace import Trace, even_blocks

_LEAST_BLOCK_BYTES, _MOST_BLOCK_BYTES = 24 << 10, 256 << 10
"""The keys and the sums of the rows that go through a tree while it is in the cache."""
_CYCLES_PER_STEP = 2
_STEPS_BETWEEN_LOOKS = 2


class _Arguments(NamedTuple):
    x: Bytes
    x_strides: Pair
    y: Bytes
    y_strides: Pair
    rows: Int
    block: Int
    records: Bytes
    roots: Offsets
    trees: Int
    columns: Offsets
    zeros: Int
    group_keys: Int
    """Those of `WALKERS` rows."""
    vote_starts: Offsets
    vote_targets: Bytes
    vote_weights: Bytes
    base: Bytes
    targets: Int
    row_sums: Int
    divisor: Int


@dataclass(frozen=True)
class Trees(Launchable[_Arguments]):
    layout: Layout
    features: str
    scores: str
    name, arguments = "trees", _Arguments
    needs_few_passes = True

    @property
    def _key(self) -> str:
        return f"uint{bits(self.layout.compared)}"

    def item(self, b: Builder, a: _Arguments, item: Expr, scratch: Pointer) -> None:
        first = item * a.block
        rows, sums = (a.rows - first).at_most(a.block), scratch.viewed_as("float64")
        keys, groups = (sums + a.block * a.row_sums).viewed_as(self._key), rows // WALKERS
        for position in b.range(0, rows * a.row_sums, VOTE_LANES):
            (sums + position).store(b.constant(0 if self.layout.fold == "SUM" else math.nan, "float64", VOTE_LANES))
        for group in b.range(ceil_div(rows, WALKERS)):
            self._write_keys(b, a, first + group * WALKERS, keys + group * a.group_keys)
        for tree in b.range(groups.differs(0).select(a.trees, 0)):
            for group in b.range(groups):
                own = keys + group * a.group_keys
                leaves = self._walk(b, a, [tree] * WALKERS, [own + lane for lane in range(WALKERS)])
                for lane, leaf in enumerate(leaves):
                    self._vote(b, a, leaf, sums + (group * WALKERS + lane) * a.row_sums)
        for row in b.range(groups * WALKERS, rows):
            own = keys + (groups * a.group_keys + row % WALKERS)
            for tree in b.range(0, a.trees, WALKERS):
                for leaf in self._walk(b, a, [tree + lane for lane in range(WALKERS)], [own] * WALKERS):
                    self._vote(b, a, leaf, sums + row * a.row_sums)
        for target in b.range(a.targets):
            y, base = a.y.viewed_as(self.scores) + target * a.y_strides[1], a.base.viewed_as("float64")[target]
            for row in b.range(rows):
                total = sums[row * a.row_sums + target]
                total = total if self.layout.fold == "SUM" else total.equals(total).select(total, 0)
                y[(first + row) * a.y_strides[0]] = (total / a.divisor.astype("float64") + base).astype(self.scores)

    def _write_keys(self, b: Builder, a: _Arguments, first: Expr, keys: Pointer) -> None:
        """Those of a group of rows. Beyond the last row, it is repeated."""
        x, width = a.x.viewed_as(self.features), bits(self._key)
        rows = [x + (first + lane).at_most(a.rows - 1) * a.x_strides[0] for lane in range(WALKERS)]
        keys.clear(a.zeros * WALKERS)
        for column in b.range(a.group_keys // WALKERS - a.zeros):
            offset, if_nan = a.columns[2 * column] * a.x_strides[1], a.columns[2 * column + 1].astype(self._key)
            value = Expr.of_lanes([row[offset] for row in rows]).astype(self.layout.compared) + 0  # -0 becomes 0
            pattern = value.reinterpret(f"int{width}")
            key = (pattern ^ (pattern >> width - 1 | -(1 << width - 1))).astype(self._key)
            (keys + (a.zeros + column) * WALKERS).store(value.equals(value).select(key, if_nan))

    def _record(self, a: _Arguments, position: Expr) -> tuple[Expr, Expr, Expr]:
        """Its column, its distance and its limit."""
        limit = a.records.viewed_as(self._key) + 2 * position
        halves = limit.viewed_as(f"uint{bits(self._key) // 2}")
        return halves[0].astype("int64"), halves[1].astype("int64"), limit[1]

    def _walk(self, b: Builder, a: _Arguments, trees: Sequence[Expr], keys: Sequence[Pointer]) -> list[Expr]:
        """Where the leaves are. A walker that has arrived steps on the spot until all have."""
        positions = [b.variable(a.roots[2 * tree]) for tree in trees]
        steps = b.variable(reduce(Expr.at_least, (a.roots[2 * tree + 1] for tree in trees)))
        with b.repeat_while(lambda: steps.value.differs(0)):
            for _ in b.range(steps.value):
                for position, own in zip(positions, keys):
                    column, distance, limit = self._record(a, position.value)
                    position.value = position.value + distance + (own[column] > limit).astype("int64")
            distances = (self._record(a, position.value)[1] for position in positions)
            steps.value = reduce(or_, distances).differs(0).select(_STEPS_BETWEEN_LOOKS, 0)
        return [position.value for position in positions]

    def _vote(self, b: Builder, a: _Arguments, leaf: Expr, sums: Pointer) -> None:
        (column, _, content), weights = self._record(a, leaf), a.vote_weights.viewed_as(self.layout.weights)
        if self.layout.votes == "inline":
            self._fold(sums + column // WALKERS, content.reinterpret(self.layout.compared))
        elif self.layout.votes == "dense":
            for target in b.range(0, a.row_sums, VOTE_LANES):
                self._fold(sums + target, (weights + (content.astype("int64") * a.row_sums + target)).load(VOTE_LANES))
        else:
            starts = a.vote_starts + content.astype("int64")
            for vote in b.range(starts[0], starts[1]):
                self._fold(sums + a.vote_targets.viewed_as("int32")[vote].astype("int64"), weights[vote])

    def _fold(self, sums: Pointer, weight: Expr) -> None:
        """For MIN and MAX, NaN stands for no vote."""
        total, weight = sums.load(weight.lanes), weight.astype("float64")
        if self.layout.fold == "SUM":
            sums.store(total + weight)
        else:
            extreme = total.at_most(weight) if self.layout.fold == "MIN" else total.at_least(weight)
            sums.store(total.equals(total).select(extreme, weight))


def score_trees(trace: Trace, x: Tensor, forest: Tables, y: Tensor) -> Tensor:
    (rows, targets), columns = y.shape, forest.zeros + forest.columns.shape[0]
    row_sums = round_up(targets, VOTE_LANES)
    row_bytes = 8 * row_sums + columns * bits(forest.layout.compared) // 8
    block_bytes = min(max(forest.records.size // 4, _LEAST_BLOCK_BYTES), _MOST_BLOCK_BYTES)  # each block reads them
    most = minimum(block_bytes // row_bytes, ceil_div(rows, 2 * trace.threads))
    block = even_blocks(maximum(rows, 1), most, WALKERS)
    arguments = _Arguments(
        *(x, x.strides, y, y.strides, rows, block),
        *(forest.records, forest.roots, forest.trees, forest.columns, forest.zeros, columns * WALKERS),
        *(forest.vote_starts, forest.vote_targets, forest.vote_weights, forest.base, targets, row_sums, forest.divisor),
    )
    cycles = rows * (_CYCLES_PER_STEP * forest.steps + 2 * columns + 5 * targets)
    trace.launch(
        Trees(forest.layout, x.dtype, y.dtype), arguments, ceil_div(rows, block), cycles, block * row_bytes // 4
    )
    return y
