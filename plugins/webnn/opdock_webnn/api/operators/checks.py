"""Checks that many operators make. Each raises TypeError."""

import math
from collections.abc import Sequence
from typing import Any

from opdock.toolkit.recording import broadcast_shapes
from opdock_webnn.api.operands import MLOperand, Sizes, unsigned, unsigned_list


def like(operand: MLOperand, shape: Sequence[int] | None = None) -> MLOperand:
    """A result of the operand's type, and by default of its shape."""
    return MLOperand(operand.data_type, operand.shape if shape is None else tuple(shape))


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise TypeError(complaint)


def same_type(first: MLOperand, *others: MLOperand | None) -> None:
    for other in others:
        if other is not None and other.data_type != first.data_type:
            raise TypeError(f"the operands {first} and {other} must have one type")


def shaped(shape: Sequence[int], **operands: MLOperand | None) -> None:
    for name, operand in operands.items():
        if operand is not None and operand.shape != tuple(shape):
            raise TypeError(f"{name} has the shape {list(operand.shape)}, and needs {list(shape)}")


def one_of(choices: Sequence[str], **options: Any) -> None:
    for name, value in options.items():
        require(value in choices, f"{name} is {value!r}, and must be one of {', '.join(choices)}")


def finite(**options: Any) -> None:
    for name, value in options.items():
        require(isinstance(value, int | float) and math.isfinite(value), f"{name} must be a finite number")


def check_axis(axis: Any, operand: MLOperand) -> None:
    require(unsigned(axis, "axis") < operand.rank, f"axis {axis} is out of range for {operand}")


def check_axes(axes: Any, operand: MLOperand, what: str = "axes", count: int | None = None) -> Sizes:
    checked = unsigned_list(axes, what, count)
    for axis in checked:
        check_axis(axis, operand)
    require(len(set(checked)) == len(checked), f"{what} {list(checked)} names an axis twice")
    return checked


def broadcast(*shapes: Sizes) -> Sizes:
    try:
        return broadcast_shapes(*shapes)
    except ValueError as error:
        raise TypeError(f"the {error}") from None


def stretches_to(source: Sizes, target: Sizes) -> None:
    require(broadcast(source, target) == target, f"the shape {list(source)} does not stretch to {list(target)}")


def replaced(shape: Sizes, axis: int, *sizes: int) -> Sizes:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
