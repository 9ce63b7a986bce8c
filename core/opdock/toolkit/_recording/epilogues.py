"""Chains of elementwise operators as data. One serves alone, or as the epilogue of any heavier kernel."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from opdock.toolkit._recording.sizes import are_known, sample
from opdock.toolkit._recording.tensors import Tensor, coalesce


class CannotFuse(ValueError):
    """An epilogue's operands do not fit the result that it follows. They may only be larger, so it is tried apart."""


class Leaf(NamedTuple):
    dtype: str
    uniform: bool
    """It has one element, which is loaded once."""


class Operation(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[int | None, ...]
    """Positions among the formula's values: the incoming one, then the leaves, then the operations' results."""
    attributes: tuple[tuple[str, Any], ...] = ()


class Formula(NamedTuple):
    """Pointwise functions applied to an incoming value and to leaves, which are read from tensors. It is hashable."""

    leaves: tuple[Leaf, ...]
    operations: tuple[Operation, ...]
    dtype: str


def apply_formulas(formulas: Sequence[Formula], incoming: Any, leaves: Sequence[Any]) -> Any:
    """Call the pointwise functions in order, on values of the provider's own kind.

    Each formula's result is the incoming value of the next. `leaves` are those of all the formulas.
    """
    for formula in formulas:
        count = len(formula.leaves)
        values, leaves = [incoming, *leaves[:count]], leaves[count:]
        for operation in formula.operations:
            arguments = (None if position is None else values[position] for position in operation.arguments)
            values.append(operation.function(*arguments, **dict(operation.attributes)))
        incoming = values[-1]
    return incoming


def same(x: Any) -> Any:
    return x


class Epilogue(NamedTuple):
    """Formulas with a tensor for each of their leaves."""

    formulas: tuple[Formula, ...] = ()
    operands: tuple[Tensor, ...] = ()

    def after(
        self, function: Callable[..., Any], *operands: Tensor, dtype: str = "float32", incoming: bool = True
    ) -> Epilogue:
        """First apply `function` to the incoming value, if there is one, and the operands. It gives `dtype`."""
        leaves = tuple(Leaf(operand.dtype, not operand.shape) for operand in operands)
        operation = Operation(function, tuple(range(0 if incoming else 1, len(operands) + 1)))
        return Epilogue((Formula(leaves, (operation,), dtype), *self.formulas), (*operands, *self.operands))

    def dtype(self, incoming: str = "float32") -> str:
        return self.formulas[-1].dtype if self.formulas else incoming

    def into(self, result: Tensor) -> Output:
        """Raises ValueError if an operand does not broadcast to the result."""
        views, uniforms = [result], []
        for leaf, operand in zip((leaf for formula in self.formulas for leaf in formula.leaves), self.operands):
            try:
                view = operand.broadcast_to(result.shape)
            except ValueError as error:
                raise CannotFuse(*error.args) from None
            if leaf.uniform:
                uniforms.append(operand)
            else:
                views.append(view)
        return Output(self.formulas, views, uniforms)


class Output(NamedTuple):
    """Where a kernel's result goes, and what happens to it on the way."""

    formulas: tuple[Formula, ...]
    views: list[Tensor]
    """The result, then each leaf that is not uniform, all in one shape."""
    uniforms: list[Tensor]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.views[0].shape

    @property
    def epilogue(self) -> Epilogue:
        """The formulas with their operands, as they are now viewed."""
        views, uniforms = iter(self.views[1:]), iter(self.uniforms)
        leaves = (leaf for formula in self.formulas for leaf in formula.leaves)
        operands = (next(uniforms).restrided((), ()) if leaf.uniform else next(views) for leaf in leaves)
        return Epilogue(self.formulas, tuple(operands))

    def viewed(self, change: Callable[[Tensor], Tensor]) -> Output:
        return Output(self.formulas, [change(view) for view in self.views], self.uniforms)

    def coalesced(self) -> Output:
        """The same elements with as few axes as can be, in the order of the result's memory."""
        order = self.views[0].order
        sizes, strides = coalesce(
            [self.shape[axis] for axis in order], [[view.strides[axis] for axis in order] for view in self.views]
        )
        views = [view.restrided(sizes, each) for view, each in zip(self.views, strides)]
        return Output(self.formulas, views, self.uniforms)

    def pieces(self, rank: int) -> Iterator[Output]:
        """Parts of exactly `rank` axes. Of any more, the shortest known ones before the last two are walked here."""
        extra = len(self.shape) - rank
        if extra <= 0:
            yield self.viewed(lambda view: view.restrided((1,) * -extra + view.shape, (1,) * -extra + view.strides))
            return
        outer = sorted(
            range(len(self.shape) - 2), key=lambda axis: (not are_known([self.shape[axis]]), sample(self.shape[axis]))
        )
        views = [view.permuted([*outer[:extra], *sorted(outer[extra:]), -2, -1]) for view in self.views]
        for index in itertools.product(*map(range, views[0].shape[:extra])):
            skips = (sum(position * stride for position, stride in zip(index, view.strides)) for view in views)
            parts = [view.restrided(view.shape[extra:], view.strides[extra:], skip) for view, skip in zip(views, skips)]
            yield Output(self.formulas, parts, self.uniforms)
