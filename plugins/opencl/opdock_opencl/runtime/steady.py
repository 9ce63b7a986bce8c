"""What follows from sizes and constants alone, such as positions and Resize's tables. A repeated shape reuses it."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from opdock.toolkit.recording import Buffer, sample
from opdock_opencl.runtime.checks import Check
from opdock_opencl.runtime.trace import Call

MOST_KEPT_BYTES = 1 << 20
"""For one set of shapes. A run that has more is long enough to hide a few launches."""


class Kept(NamedTuple):
    memory: dict[int, Any]
    """By slot."""
    check: Check
    """Of the launches that fill it."""


def steady_buffers(calls: Sequence[Call], outputs: Collection[Buffer]) -> set[Buffer]:
    """The small temporaries that are filled from constants and from each other, before anything else reads them."""
    written = (call.buffers[0] for call in calls)
    steady = {each for each in written if each not in outputs and sample(each.size) <= MOST_KEPT_BYTES}
    steady.difference_update(each for call in calls for each in call.also_written)
    while True:
        count, read = len(steady), set[Buffer]()
        for call in calls:
            target, *sources = call.buffers
            varies = any(each.place != Buffer.CONSTANT and each not in steady for each in sources)
            if varies or call.complaints or call.also_written or target in read:
                steady.discard(target)
            if target not in steady:
                read.update(sources)
        if len(steady) == count:
            return steady
