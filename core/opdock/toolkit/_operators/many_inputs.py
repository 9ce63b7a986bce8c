"""Sum, Mean, Max and Min of more inputs than one formula reads."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from opdock._contract.kernels import Kernel
from opdock._ir.graph import Node
from opdock.toolkit._operators.arithmetic import greatest, least, mean, total
from opdock.toolkit._recording.clusters import MOST_OPERANDS
from opdock.toolkit._recording.expressions import Element
from opdock.toolkit._recording.primitives import Primitives
from opdock.toolkit._recording.tensors import Tensor, broadcast_shapes


def _fold(function: Callable[..., Element], trace: Primitives, result: Tensor, *others: Tensor) -> Tensor:
    """Each piece starts from the result of the one before, so all but the last are the same formula."""
    for start in range(0, len(others), MOST_OPERANDS - 1):
        piece = result, *others[start : start + MOST_OPERANDS - 1]
        shape = broadcast_shapes(*(each.shape for each in piece))
        # Otherwise each arrangement of scalars among the operands would be a formula of its own.
        result = trace.mapped(function, *(each.broadcast_to(shape) for each in piece), dtype=result.dtype)
    return result


def _mean(trace: Primitives, *terms: Tensor) -> Tensor:
    summed = _fold(total, trace, *terms)
    return trace.mapped(np.divide, summed, Tensor.constant(np.array(len(terms), summed.dtype)), dtype=summed.dtype)


_IN_PIECES: dict[Callable[..., Element], Callable[..., Tensor]] = {
    **{function: partial(_fold, function) for function in (total, greatest, least)},
    mean: _mean,
}


def in_pieces_if_wide(kernel: Kernel, node: Node) -> Kernel:
    """The kernel itself, unless its formula would be too wide. Then it is an operator that launches several."""
    is_wide = len(node.inputs) > MOST_OPERANDS and kernel.function in _IN_PIECES
    return replace(kernel, function=_IN_PIECES[kernel.function]) if is_wide else kernel
