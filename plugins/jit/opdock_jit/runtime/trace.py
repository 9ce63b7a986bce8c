"""The record of some launches of native routines."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from opdock.toolkit import recording
from opdock.toolkit.recording import Buffer, CallSite, Tensor, ceil_div, coincide, maximum, round_up
from opdock_jit.codegen.arguments import write
from opdock_jit.codegen.routine import A, Launchable, Routine
from opdock_jit.codegen.target import Target
from opdock_jit.runtime.joining import Tiling


class Call(NamedTuple):
    routine: Routine
    first_word: int
    items: int
    cycles: int
    """A rough cost on one core. It decides how finely threads share the items."""
    name: str
    site: CallSite
    complaint: tuple[Any, ...]
    """What is wrong with the data if the kernel reports a fault: a text, and the sizes to format it with."""
    skip: int = 0
    """If not 0, a fault is no error, and means that so many of the next launches are left out."""
    tiling: Tiling | None = None


class Trace(recording.Trace):
    """Each launch's arguments are flattened into `words`, of which any may be a `Size`."""

    calls: list[Call]

    def __init__(self, target: Target, threads: int) -> None:
        super().__init__()
        self.target, self.threads = target, threads
        self.words: list[int] = []
        self.references: list[tuple[int, int, Buffer]] = []
        """Each word that awaits a buffer's place, with its launch."""
        self.routines: dict[int, Routine] = {}
        """The words that await a routine's address."""
        self.scratch_bytes = 0

    def launch(
        self,
        kernel: Launchable[A],
        arguments: A,
        items: int,
        cycles: int,
        scratch: int = 0,
        complaint: tuple[Any, ...] = (),
        name: str = "",
        tiling: Tiling | None = None,
    ) -> None:
        """Record a kernel's run over `items`. Each thread gets `scratch` float32 values of its own."""
        if not coincide(items, 0):
            call = Call(
                kernel,
                len(self.words),
                items,
                cycles,
                name or kernel.name,
                self.site,
                complaint,
                tiling=tiling,
            )
            self._append(write(arguments))
            self.calls.append(call)
            self.scratch_bytes = maximum(self.scratch_bytes, 4 * scratch)

    def with_dense_rows(self, x: Tensor, overread: int = 1) -> Tensor:
        """The tensor with its last axis dense in memory, and safe to read up to a multiple of `overread`."""
        ragged = x.shape[-1] % overread != 0
        if not x.has_dense_rows or (ragged and x.buffer.place != Buffer.TEMPORARY):
            x = self.relayout(x)
        if ragged:
            self.pinned.add(x.buffer)  # only in the arena has it slack
        return x

    def _append(self, words: Iterable[Any]) -> None:
        for word in words:
            if type(word) is Tensor:
                self.references.append((len(self.words), len(self.calls), word.buffer))
                self.words += (0, word.start)
            elif isinstance(word, Routine):
                self.routines[len(self.words)] = word
                self.words.append(0)
            else:
                self.words.append(word)


def even_blocks(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest blocks of about `most` that cover `total` evenly."""
    return round_up(ceil_div(total, ceil_div(total, maximum(most, 1))), multiple)
