"""The record of some launches, made from shapes alone."""

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from opdock.plugin import Node
from opdock_jit.codegen.compiler import Compiler
from opdock_jit.codegen.routine import A, Launchable, Routine
from opdock_jit.runtime.tensor import Buffer, Tensor, dense_strides, item_size

_LARGEST_TENSOR = 1 << 46
"""Bytes. It is beyond any machine's memory, and keeps all address arithmetic within an int64."""


class Source(NamedTuple):
    """The part of the model that launches come from."""

    nodes: tuple[Node, ...]
    inputs: Sequence[Any]
    outputs: list[Tensor]


class Call(NamedTuple):
    function: int
    first_word: int
    items: int
    cycles: float
    """A rough cost on one core. It decides how finely threads share the items."""
    name: str
    source: Source
    complaint: str
    """What is wrong with the data if the kernel reports a fault."""


class Trace:
    def __init__(self, compiler: Compiler, threads: int) -> None:
        self.compiler, self.target, self.threads = compiler, compiler.target, threads
        self.source = Source((), (), [])
        self.calls: list[Call] = []
        self.words: list[int] = []
        self.references: list[tuple[int, int, Buffer]] = []
        """Each word that awaits a buffer's place, with its launch."""
        self.overread: set[Buffer] = set()
        """The buffers whose slack a kernel relies on, so that they must stay in the arena."""
        self.scratch_bytes = 0

    def empty(self, shape: Sequence[int], dtype: str = "float32", order: Sequence[int] | None = None) -> Tensor:
        size = math.prod(shape) * item_size(dtype)
        if size > _LARGEST_TENSOR:
            raise MemoryError(f"a {dtype} tensor of shape {list(shape)} does not fit in memory")
        return Tensor(Buffer(size), dtype, tuple(shape), dense_strides(shape, order))

    def launch(
        self, kernel: Launchable[A], arguments: A, items: int, cycles: float, scratch: int = 0, complaint: str = ""
    ) -> None:
        """Record a kernel's run over `items`. Each thread gets `scratch` float32 values of its own."""
        if items:
            call = Call(
                self.compiler.address(kernel), len(self.words), items, cycles, kernel.name, self.source, complaint
            )
            self._flatten(arguments)
            self.calls.append(call)
            self.scratch_bytes = max(self.scratch_bytes, 4 * scratch)

    def replace_buffer(self, old: Buffer, new: Buffer) -> None:
        self.references = [(word, call, new if each is old else each) for word, call, each in self.references]
        self.overread = {new if each is old else each for each in self.overread}

    def _flatten(self, arguments: Sequence[Any]) -> None:
        words = self.words
        for argument in arguments:
            if type(argument) is int:
                words.append(argument)
            elif type(argument) is Tensor:
                self.references.append((len(words), len(self.calls), argument.buffer))
                words += (0, argument.start)
            elif isinstance(argument, tuple | list):
                self._flatten(argument)
            elif isinstance(argument, Routine):
                words.append(self.compiler.address(argument))
            elif isinstance(argument, float):
                words += struct.unpack("q", struct.pack("d", argument))
            else:
                words.append(int(argument))


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def even_blocks(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest blocks of about `most` that cover `total` evenly."""
    return round_up(ceil_div(total, ceil_div(total, max(most, 1))), multiple)
