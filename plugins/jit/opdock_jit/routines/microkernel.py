"""The one matrix product that every heavy kernel calls: register tiles of rows by a panel of weights.

Rows are read where they lie, through a table of offsets. A row is one or more segments, such as the lines
of a convolution's window. Weights are packed as [panel][depth][column].
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, TypeAlias

from opdock.toolkit.recording import are_known, ceil_div, maximum, round_up
from opdock_jit.codegen.arguments import Bytes, Field, Floats, Int, Offsets, Parameters, read
from opdock_jit.codegen.builder import Builder
from opdock_jit.codegen.memory import Pointer, Variable
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.target import Target
from opdock_jit.codegen.values import Expr
from opdock_jit.routines.plain_epilogues import Plain, apply_plain

_UNROLL = 4
_DEEPEST, _STRETCH = 4096, 1024
"""A float32 sum drifts as it grows, so a deeper product is made in stretches, which are added in float64."""


class Product(NamedTuple):
    """The operands of one call. It writes whole vectors, so `result` needs room up to a full panel."""

    rows: Floats
    row_offsets: Offsets
    row_count: Int
    segment_offsets: Offsets
    segment_depth: Int
    weights: Floats
    columns: Int
    result: Floats
    result_stride: Int
    segment_count: Int = 1
    ahead: Bytes = 0
    """Memory to prefetch meanwhile: the weights that come next."""
    ahead_step: Int = 0
    """Bytes, from `prefetch_step`."""
    bias: Floats = 0
    addend: Floats = 0
    addend_stride: Int = 0
    bounds: Floats = 0
    """These four are a plain epilogue, for a product that `takes_plain_epilogue`."""


def _steps_per_prefetch(target: Target) -> int:
    """A prefetch brings one cache line, and a step of the widest panel reads four."""
    return 1 if target.panel >= 64 else 2


def prefetch_step(target: Target, rows: Expr, weight_size: Expr | int = 4) -> Expr:
    """The pace at which all tiles of these rows prefetch as many weights as they multiply by."""
    tiles = (rows + (target.tile_rows - 1)) // target.tile_rows
    return ((tiles + (weight_size * _steps_per_prefetch(target) * target.panel - 1)) // tiles).at_most(64)


def cycles_of(target: Target, rows: int, depth: int, columns: int) -> int:
    """A rough cost. With few rows, it is that of reading the weights."""
    return maximum(rows, 4) * depth * columns // (2 * target.lanes)


def takes_plain_epilogue(target: Target, depth: int, columns: int) -> bool:
    """Then no tile has columns to spare, and no sum is made in stretches."""
    return are_known((depth, columns)) and depth <= _DEEPEST and columns % target.lanes == 0


def is_plain(depth: int) -> bool:
    return depth % (2 * _UNROLL) == 0


def folded_width(target: Target, columns: int) -> int:
    """The narrower panel that these columns should be folded to, or 0 if that would save nothing.

    Folded, a vector holds two steps of depth for half as many columns, so 12 columns fill three vectors
    of 8 where they would leave a quarter of two empty.
    """
    width = round_up(columns, target.lanes // 2)
    return width if width < round_up(columns, target.lanes) and 2 * width <= 3 * target.lanes else 0


@dataclass(frozen=True)
class Multiply(Routine):
    """Takes a `Product`, and the routine for a narrower last panel or 0. Returns where prefetching stopped."""

    weights: str = "float32"
    """float32, float16 or bfloat16."""
    folded_width: int = 0
    """If not 0, there is one panel of [pair of steps][column][step], and every segment's depth is even."""
    plain: bool = False
    """A row is one segment, at offset 0, whose depth `is_plain`. Short products gain from the loops that this saves."""
    widths: tuple[int, ...] = ()
    """Those of its tiles, in vectors, from the widest. By default there is only that of a whole panel."""
    parameter_count = len(Product._fields) + 1
    needs_few_passes = True

    def build(self, b: Builder) -> None:
        p, narrower, target = read(Product, Parameters(b.parameters[:-1])), b.parameters[-1], b.target
        p = p._replace(weights=p.weights.viewed_as(self.weights))
        with b.when(p.segment_count * p.segment_depth > _DEEPEST):
            b.leave(self._in_stretches(b, p, narrower))
        ahead, row = b.variable(p.ahead.address), b.variable(0)
        widths = [2 * self.folded_width // target.lanes] if self.folded_width else self.widths or [target.tile_vectors]
        if self.plain:
            p = p._replace(segment_count=b.integer(1))
        for column in b.range(0, p.columns, target.panel):
            with b.when(narrower.differs(0) & (p.columns - column <= (widths[-1] - 1) * target.lanes)):
                b.leave(b.call(narrower, *_from_column(p, column)._replace(ahead=Pointer.at(ahead.value, "uint8")), 0))
            row.value = 0
            with b.repeat_while(lambda: row.value < p.row_count), b.cases() as case:
                for vectors in widths:
                    wide_enough = p.columns - column > (0 if vectors == widths[-1] else (vectors - 1) * target.lanes)
                    for height in self._heights(target, vectors):
                        with case(wide_enough & (p.row_count - row.value >= height)):
                            self._tile(b, p, row.value, column, height, vectors, ahead)
                            row.value += height
        b.leave(ahead.value)

    def _in_stretches(self, b: Builder, p: Product, narrower: Expr) -> Expr:
        """The routine calls itself for each stretch of each tile."""
        target, ahead = b.target, b.variable(p.ahead.address)
        itself = Pointer(b, b.ir.function, "uint8").address
        width, totals = self.folded_width or target.panel, b.array("float64", target.tile_rows * target.panel)
        segments = (b.integer(_STRETCH) // p.segment_depth).at_least(1)
        for column in b.range(0, p.columns, target.panel):
            for row in b.range(0, p.row_count, target.tile_rows):
                tile = p._replace(
                    row_offsets=p.row_offsets + row,
                    row_count=(p.row_count - row).at_most(target.tile_rows),
                    columns=(p.columns - column).at_most(target.panel),
                    result=p.result + row * p.result_stride + column,
                )
                totals.clear(b.integer(target.tile_rows * target.panel))
                for segment in b.range(0, p.segment_count, segments):
                    for depth in b.range(0, p.segment_depth, _STRETCH):
                        stretch = tile._replace(
                            rows=p.rows + depth,
                            segment_offsets=p.segment_offsets + segment,
                            segment_count=(p.segment_count - segment).at_most(segments),
                            segment_depth=(p.segment_depth - depth).at_most(_STRETCH),
                            weights=p.weights
                            + (column * p.segment_count + segment * width) * p.segment_depth
                            + depth * width,
                            ahead=Pointer.at(ahead.value, "uint8"),
                        )
                        ahead.value = b.call(itself, *stretch, narrower)
                        for index in b.range(tile.row_count):
                            result, total = tile.result + index * p.result_stride, totals + index * target.panel
                            so_far = total.load(target.panel) + result.load(target.panel).astype("float64")
                            total.store(so_far)
                            result.store(so_far.astype("float32"))
        return ahead.value

    def _heights(self, target: Target, vectors: int) -> list[int]:
        """Those whose sums leave registers for the weights and a broadcast. A rare width gets fewer to compile."""
        spare = target.registers - vectors - 1
        is_rare = not self.folded_width and vectors % (target.tile_vectors // 2)
        heights = (target.tile_rows, 2, 1) if is_rare else (target.tile_rows, 4, 2, 1)
        return [height for height in heights if height * vectors <= spare]

    def _tile(
        self, b: Builder, p: Product, row: Expr, column: Expr, height: int, vectors: int, ahead: Variable
    ) -> None:
        lanes, panel, fold = b.target.lanes, self.folded_width or b.target.panel, 2 if self.folded_width else 1
        # A small tile keeps several sets of sums, or each multiply-add would wait for the one before.
        chains = max(1, min(_UNROLL, 4 * b.target.tile_vectors // (height * vectors)))
        sums = [[[b.zeros(lanes) for _ in range(vectors)] for _ in range(height)] for _ in range(chains)]
        offsets = [p.row_offsets[row + index] for index in range(height)]
        with b.when(p.addend.address.differs(0)):
            for index in range(height):
                for line in range(0, vectors * lanes, 16):
                    (p.addend + (row + index) * p.addend_stride + column + line).prefetch()
        unrolled = p.segment_depth // (_UNROLL * fold) * (_UNROLL * fold)
        for segment in [b.integer(0)] if self.plain else b.range(p.segment_count):
            lines = [p.rows + (0 if self.plain else p.segment_offsets[segment]) + offset for offset in offsets]
            weights = p.weights + (column * p.segment_count + segment * panel) * p.segment_depth
            for depth in b.range(0, unrolled, _UNROLL * fold):
                for step in range(_UNROLL):
                    if step % _steps_per_prefetch(b.target) == 0:
                        Pointer.at(ahead.value, "uint8").prefetch(2)
                        ahead.value += p.ahead_step
                    elements = [line + depth + step * fold for line in lines]
                    self._step(sums[step % chains], elements, weights + depth * panel + step * fold * panel)
            for depth in () if self.plain else b.range(unrolled, p.segment_depth, fold):
                self._step(sums[0], [line + depth for line in lines], weights + depth * panel)
        totals = sums[0]
        for chain in sums[1:]:
            for total, part in zip(itertools.chain(*totals), itertools.chain(*chain)):
                total.value += part.value
        if not self.folded_width:
            addends = [(row + index) * p.addend_stride for index in range(height)]
            apply_plain(b, Plain(None, p.bias, p.addend, p.bounds), totals, column, addends)
        for index, vectors_of_row in enumerate(totals):
            for vector, value in enumerate(total.value for total in vectors_of_row):
                if self.folded_width:
                    value = value.shuffle(range(0, lanes, 2)) + value.shuffle(range(1, lanes, 2))
                (p.result + (row + index) * p.result_stride + column + vector * value.lanes).store(value)

    def _step(self, sums: Sequence[Sequence[Variable]], elements: Sequence[Pointer], weights: Pointer) -> None:
        lanes = weights.b.target.lanes
        loaded = [_load(weights, vector) for vector in range(len(sums[0]))]
        for row, element in zip(sums, elements):
            if self.folded_width:
                factor = element.viewed_as("float64").load().splat(lanes // 2).reinterpret("float32")
            else:
                factor = element.load().splat(lanes)
            for total, weight in zip(row, loaded):
                total.value = factor.multiply_add(weight, total.value)


def _from_column(p: Product, column: Expr) -> Product:
    bias, addend = (each + each.address.differs(0).select(column, 0) for each in (p.bias, p.addend))
    weights = p.weights + column * p.segment_count * p.segment_depth
    return p._replace(weights=weights, columns=p.columns - column, result=p.result + column, bias=bias, addend=addend)


class Multiplier(NamedTuple):
    """The routines for a product's whole panels, and for a narrower last one or 0. Most models need few widths."""

    first: Any
    narrower: Any = 0

    @classmethod
    def of(cls, target: Target, routine: Multiply, columns: int | None) -> "Multiplier":
        """`columns` is None if runs may differ in them."""
        if routine.folded_width:
            return cls(routine)
        if columns is None:
            return cls(routine, replace(routine, widths=tuple(range(target.tile_vectors - 1, 0, -1))))
        if not (last := ceil_div(columns, target.lanes) % target.tile_vectors):
            return cls(routine)
        narrow = replace(routine, widths=(last,))
        return cls(routine, narrow) if columns > target.panel else cls(narrow)

    def only_if(self, condition: Expr, otherwise: "Multiplier") -> "Multiplier":
        return Multiplier(*map(condition.select, self, otherwise))

    def __call__(self, product: Product) -> Expr:
        return self.first.b.call(self.first, *product, self.narrower)


Multiplying: TypeAlias = Annotated[Any, Field(list, lambda words: Multiplier(words.integer(), words.integer()))]
"""A `Multiplier` among a routine's arguments."""


@dataclass(frozen=True)
class Widen(Routine):
    """Copies whole rows of panels to float32."""

    weights: str
    parameter_count = 3

    def build(self, b: Builder) -> None:
        source, target, count = b.parameters
        for at in b.range(0, count, b.target.panel):
            for vector in range(b.target.tile_vectors):
                widened = _load(Pointer.at(source, self.weights) + at, vector)
                (Pointer.at(target, "float32") + at + vector * b.target.lanes).store(widened)


def _load(weights: Pointer, vector: int) -> Expr:
    lanes = weights.b.target.lanes
    if weights.dtype != "bfloat16":
        return (weights + vector * lanes).load(lanes).astype("float32")
    pairs = (weights + vector // 2 * 2 * lanes).viewed_as("uint32").load(lanes)
    return (pairs & 0xFFFF0000 if vector % 2 else pairs << 16).reinterpret("float32")
