"""Deciding whether a run may write straight into the buffers that its outputs are bound to."""

import operator
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from opdock._contract.device import DeviceTensor
from opdock._contract.executable import BoundOutputs, Executable
from opdock._session.request import Request

Bound = Mapping[Executable, BoundOutputs]


class Memory:
    """The bytes that some tensors lie in."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._on_devices = {id(each) for each in tensors if isinstance(each, DeviceTensor)}
        self.spans = sorted((*byte_bounds(each), at) for at, each in enumerate(tensors) if _has_bytes(each))
        self._starts = [start for start, _, _ in self.spans]
        self._reaches = list(accumulate((end for _, end, _ in self.spans), max))

    def meets(self, value: Any) -> bool:
        """Whether a value may lie in the same memory."""
        return id(value) in self._on_devices or any(self._covers(*byte_bounds(array)) for array in _arrays(value))

    def _covers(self, start: int, end: int) -> bool:
        before = bisect_right(self._starts, end - 1)
        return before > 0 and self._reaches[before - 1] > start


class Handover:
    """What a request's executables get of some buffers. A decoder keeps one for all of its tokens.

    They get none if two overlap, or if one overlaps an input without being just that input.
    """

    def __init__(self, request: Request, buffers: Sequence[Any], inputs: Sequence[Any]) -> None:
        """`buffers` has one for each of the request's outputs, or None."""
        self._request, self._buffers, self._inputs = request, buffers, inputs
        self._given = [buffer for buffer in buffers if buffer is not None]
        self._memory = Memory(buffers)
        self._overlapping = {at for at, value in enumerate(inputs) if self._memory.meets(value)}
        self._bound = self._route() if all(type(buffer) is np.ndarray for buffer in self._given) else {}

    def serves(self, request: Request, buffers: Sequence[Any], inputs: Sequence[Any]) -> bool:
        """Only inputs that have nothing to do with the buffers may be new."""
        if request is not self._request or not all(map(operator.is_, buffers, self._buffers)):
            return False
        for at in [at for at, old in enumerate(self._inputs) if inputs[at] is not old]:
            if at in self._overlapping or self._memory.meets(inputs[at]):
                return False
        self._inputs = inputs
        return True

    @property
    def bound(self) -> Bound:
        return self._bound if self._bound and all([buffer.flags.carray for buffer in self._given]) else {}  # noqa: C419

    def _route(self) -> Bound:
        spans, buffers = self._memory.spans, self._buffers
        if not self._given or any(before[1] > after[0] for before, after in pairwise(spans)):
            return {}
        places = self._request.picks or range(len(buffers))
        outputs, aliases = {(start, end): at for start, end, at in spans}, dict[int, int]()
        for at in self._overlapping:
            x = self._inputs[at]
            output = outputs.pop(byte_bounds(x), None) if isinstance(x, np.ndarray) and x.flags.c_contiguous else None
            if output is None or (x.shape, x.dtype) != (buffers[output].shape, buffers[output].dtype):
                return {}
            aliases[places[output]] = at
        given = {place: buffer for place, buffer in zip(places, buffers) if buffer is not None}
        return self._request.plan.executable.route(given, aliases)


def _has_bytes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > 0


def _arrays(value: Any) -> Iterator[Any]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays(item)
    elif _has_bytes(value):
        yield value
