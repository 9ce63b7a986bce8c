"""What a provider supplies to record launches from shapes alone, and the tensors that they work on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from opdock._contract.executable import Launch, node_error
from opdock._ir.geometry import Window
from opdock._ir.graph import Node, Value
from opdock._ir.types import Array, TensorType
from opdock.errors import OpdockError
from opdock.toolkit._recording.epilogues import CannotFuse, Epilogue, Output, same
from opdock.toolkit._recording.sizes import all_coincide, sample
from opdock.toolkit._recording.tensors import Buffer, Tensor, broadcast_shapes, dense_strides, item_size

Reduction = Literal["sum", "mean", "product", "max", "min"]
Update = Literal["none", "add", "mul", "max", "min"]
"""What a scatter makes of the old value and the new. With "none", the new one replaces it."""

_LARGEST_TENSOR = 1 << 46
"""Bytes. It is beyond any machine's memory, and keeps all address arithmetic within an int64."""


def types_of(items: Sequence[Any]) -> tuple[TensorType, ...]:
    return tuple(TensorType(np.dtype(item.dtype), item.shape) for item in items if item is not None)


class CallSite(NamedTuple):
    """The part of the model that launches come from. Give it a run's `Sizes` before asking for its shapes."""

    nodes: tuple[Node, ...]
    inputs: Sequence[Any]
    outputs: list[Tensor]

    def launch(self, kernel: str) -> Launch:
        return Launch(kernel, self.nodes, types_of(self.inputs), types_of(self.outputs))

    def error(self, cause: BaseException) -> OpdockError:
        return node_error(self.nodes[0], types_of(self.inputs), cause)


class AttentionInputs(NamedTuple):
    """`q`, `k` and `v` are [batch, head, position, depth]. Neighbouring heads of `q` may share one of the others."""

    q: Tensor
    k: Tensor
    v: Tensor
    bias: Tensor
    """[batch, head, query, key], to add to the scaled scores."""
    scale: float
    visible: int
    """How many keys the first query sees. Each later one sees one more."""
    mask: Literal["none", "float", "bool"]
    """What the bias comes from. A key where a bool mask's is -inf must not be read, as it may hold NaN."""
    hidden: int | None = None
    """How many keys a window hides at the start from the first query, even below 0. Each later one loses one more.

    From here on, the fields are set only for a provider that names the primitive "decoding". It also takes `k` and `v`
    of float16, and a bias that is short of keys, which hides the rest.
    """
    lengths: Tensor | None = None
    """The int64 count of keys that each sequence has in use. One that `k` cannot hold must fail the run."""
    shifts: Tensor | None = None
    """An int64 for each sequence, from 0 to its length, to add to `visible` and `hidden`."""
    softcap: float = 0.0
    sinks: Tensor | None = None
    """For each head, the score of one more key, whose value is zeros."""


class Primitives(ABC):
    """A provider writes the abstract methods, and those others that it names in its `OperatorSet`."""

    channels_last = True
    """How `image` lays out its results."""

    def __init__(self) -> None:
        self.site = CallSite((), (), [])
        self.calls: list[Any] = []
        self.pinned: set[Buffer] = set()
        """Temporary buffers that must stay so, and never become the memory of an output."""
        self.table_bytes = 0
        self.writable: Mapping[Value | None, Tensor] = {}
        """The inputs that `may_overwrite` allows, by the outputs that share their memory."""

    @abstractmethod
    def copy(self, source: Tensor, target: Tensor, name: str = "copy") -> Tensor:
        """Broadcast `source` into `target`, and return that. Their types are equal, or float16 and float32."""

    @abstractmethod
    def evaluate_into(self, epilogue: Epilogue, result: Tensor) -> None:
        """Run an epilogue that needs no incoming value."""

    @abstractmethod
    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        """ONNX's Gather. An index out of range must fail the run."""

    def multiply(self, a: Tensor, matrices: Any, output: Output, /) -> None:
        """The product of [..., rows, depth] and `matrices`, whose batch axes both broadcast to the output's."""
        raise NotImplementedError

    def slide(self, kind: Literal["sum", "max"], x: Tensor, window: Window, output: Output) -> None:
        """Combine each window of each channel of [batch, channel, ...]. The padding takes no part."""
        raise NotImplementedError

    def reduce(self, kind: Reduction, x: Tensor, axes: Collection[int]) -> Tensor:
        """The reduced axes stay, with size 1."""
        raise NotImplementedError

    def attend(self, inputs: AttentionInputs) -> Tensor:
        """The result is [batch, head, query, depth]."""
        raise NotImplementedError

    def read_at(self, x: Tensor, axes: Sequence[int], base: Tensor, indices: Tensor, y: Tensor) -> Tensor:
        """Fill `y` from `base`, a view of `x` in which `axes` are at 0, moved along them by `indices`.

        The last axis of `indices` has an index for each of `axes`, and its others broadcast to the shape of `base`
        and `y`. An index out of range must fail the run, even if `y` is empty.
        """
        raise NotImplementedError

    def write_at(
        self, y: Tensor, axes: Sequence[int], base: Tensor, indices: Tensor, updates: Tensor, how: Update
    ) -> None:
        """The opposite of `read_at`, into `y`. Updates of one element take effect in row-major order."""
        raise NotImplementedError

    def scan(self, kind: Literal["sum", "product"], x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
        """Running totals along an axis."""
        raise NotImplementedError

    def search(self, kind: Literal["max", "min"], x: Tensor, axis: int, last: bool) -> Tensor:
        """The first or last position of the extreme, which any NaN is. The axis is not empty, and stays with size 1."""
        raise NotImplementedError

    def score_trees(self, x: Tensor, forest: Any, y: Tensor) -> Tensor:
        """Fill [rows, targets] with the scores of [rows, features], before any post_transform.

        `forest` is from `WeightStore.forest`. For float64, the provider's formulas need `exp` and `log` of that type.
        """
        raise NotImplementedError

    def skip_unless(self, condition: Tensor, count: int) -> None:
        """One launch, which leaves out the next `count` if a bool is false. It serves `takes_control_flow`."""
        raise NotImplementedError

    def fail(self, reason: str) -> None:
        """One launch, which fails the run. It serves `takes_control_flow`."""
        raise NotImplementedError

    def empty(self, shape: Sequence[int], dtype: str = "float32", order: Sequence[int] | None = None) -> Tensor:
        """A new temporary, whose axes lie in `order` from the outermost."""
        size = math.prod(shape) * item_size(dtype)
        if size > _LARGEST_TENSOR:
            raise MemoryError(f"a {dtype} tensor of shape {list(shape)} does not fit in memory")
        return Tensor(Buffer(size), dtype, tuple(shape), dense_strides(shape, order))

    def may_overwrite(self, x: Tensor, output: Value | None) -> bool:
        """Whether a kernel may change its input `x`, and return it as this output of its node.

        It may if the caller has bound both to one buffer, and no other node reads `x`. A run that fails may be made
        again, so the change must be one that does no harm if it is made twice.
        """
        return self.writable.get(output) is x

    def table(self, array: Array) -> Tensor:
        """A constant that only this recording needs. It counts towards the memory that recordings may keep."""
        self.table_bytes += array.nbytes
        return Tensor.constant(array)

    def image(self, shape: Sequence[int], dtype: str = "float32") -> Tensor:
        """A new temporary of the shape [batch, channel, ...], in the provider's layout."""
        return self.empty(shape, dtype, (0, *range(2, len(shape)), 1) if self.channels_last else None)

    def evaluate(self, epilogue: Epilogue) -> Tensor:
        """Run an epilogue that needs no incoming value. The result is laid out like its first full-sized operand."""
        try:
            shape = broadcast_shapes(*(operand.shape for operand in epilogue.operands))
        except ValueError as error:
            raise CannotFuse(*error.args) from None
        model = next(
            (
                each
                for each in epilogue.operands
                if all_coincide(each.shape, shape) and 0 not in map(sample, each.strides)
            ),
            None,
        )
        result = self.empty(shape, epilogue.dtype(), model.order if model else None)
        self.evaluate_into(epilogue, result)
        return result

    def mapped(self, function: Callable[..., Any], *operands: Tensor, dtype: str = "float32") -> Tensor:
        return self.evaluate(Epilogue().after(function, *operands, dtype=dtype, incoming=False))

    def apply_epilogue(self, epilogue: Epilogue, x: Tensor) -> Tensor:
        return self.evaluate(epilogue.after(same, x, dtype=x.dtype, incoming=False)) if epilogue.formulas else x

    def relayout(self, x: Tensor) -> Tensor:
        """A contiguous copy, which profiles show as a change of layout."""
        return self.copy(x, self.empty(x.shape, x.dtype), "relayout")

    def contiguous(self, x: Tensor) -> Tensor:
        return x if x.is_contiguous else self.relayout(x)

    def reshaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """A view where the strides allow one, or else a copy."""
        return x.view(shape) or self.reshaped(self.relayout(x), shape)
