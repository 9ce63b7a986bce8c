"""Deciding whether a run may write straight into the buffers that its outputs are bound to."""

import operator
from bisect import bisect_right
from collections.abc import Mapping, Sequence, Set
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import array_utils

from opdock._contract.device import Device, DeviceTensor
from opdock._contract.executable import BoundOutputs, Executable
from opdock._ir.types import Array
from opdock._session.ort_value import OrtValue, copy_of
from opdock._session.packed import is_narrow
from opdock._session.request import Feeds, Request

Bound = Mapping[Executable, BoundOutputs]
_is_plain_and_writeable = operator.attrgetter("flags.carray")


class Call(NamedTuple):
    """One run of a binding."""

    request: Request
    inputs: Sequence[Any]
    buffers: Sequence[Any]
    bound: Bound

    def with_own_inputs(self) -> "Call":
        """Each input is copied, unless the run is to write an output into it."""
        memory = Memory(self.buffers if self.bound else ())
        return self._replace(inputs=[value if memory.meets(value) else copy_of(value) for value in self.inputs])


class Memory:
    """The bytes that some tensors lie in."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._on_devices = {id(each) for each in tensors if isinstance(each, DeviceTensor)}
        self.spans = sorted((*_bounds(each), at) for at, each in enumerate(tensors) if _has_bytes(each))
        self._starts = [start for start, _, _ in self.spans]
        self._reaches = list(accumulate((end for _, end, _ in self.spans), max))

    def meets(self, value: Any) -> bool:
        """Whether a value may lie in the same memory."""
        if isinstance(value, list | dict):
            return any(map(self.meets, value.values() if isinstance(value, dict) else value))
        if not (self.spans and _has_bytes(value)):
            return id(value) in self._on_devices
        start, end = _bounds(value)
        before = bisect_right(self._starts, end - 1)
        return before > 0 and self._reaches[before - 1] > start


class Handover:
    """A binding's inputs and buffers as a request takes them. A decoder keeps one for all of its tokens.

    The request's executables get no buffer if two overlap, or if one overlaps an input without being just that input.
    """

    def __init__(self, request: Request, feeds: Feeds, buffers: Sequence[Any]) -> None:
        """`buffers` has a tensor or a device for each of the request's outputs."""
        self.request, self.buffers = request, buffers
        self._positions = {name: at for at, name in enumerate(request.plan.input_names)}
        request.check_complete(feeds)
        self._inputs: list[Any] = [None] * len(self._positions)
        self._converted: set[str] = set()
        """The feeds that a run cannot read where they are, so that each must convert them again."""
        for name in self._positions:
            self._read(name, feeds)
        self._given = {at: buffer for at, buffer in enumerate(buffers) if not isinstance(buffer, Device)}
        self._memory = Memory(buffers)
        self._overlapping = {at for at, value in enumerate(self._inputs) if self._memory.meets(value)}
        self._arrays = [buffer for buffer in self._given.values() if not isinstance(buffer, DeviceTensor)]
        are_plain = all(type(array) is np.ndarray and _stays(array) for array in self._arrays)
        self._bound = self._route() if are_plain else {}

    def refresh(self, feeds: Feeds, rebound: Set[str]) -> bool:
        """Read the feeds that may have changed. False if one has to do with a buffer, which takes a new handover."""
        for name in self._converted.union(rebound):
            if (at := self._positions.get(name)) is not None:
                before, value = self._inputs[at], self._read(name, feeds)
                if value is not before and (at in self._overlapping or self._memory.meets(value)):
                    return False
        return True

    def call(self) -> Call:
        usable = self._bound and all(map(_is_plain_and_writeable, self._arrays))
        return Call(self.request, self._inputs.copy(), self.buffers, self._bound if usable else {})

    def _read(self, name: str, feeds: Feeds) -> Any:
        at, feed = self._positions[name], feeds.get(name)
        feed = feed._contents if isinstance(feed, OrtValue) else feed
        value = self._inputs[at] = self.request.input(at, feed)
        if value is feed and (type(value) is not np.ndarray or _stays(value)):
            self._converted.discard(name)
        else:
            self._converted.add(name)
        return value

    def _route(self) -> Bound:
        spans, buffers = self._memory.spans, self.buffers
        if not self._given or any(before[1] > after[0] for before, after in pairwise(spans)):
            return {}
        on_devices = {id(buffer): at for at, buffer in self._given.items() if isinstance(buffer, DeviceTensor)}
        if len(on_devices) + len(self._arrays) < len(self._given):
            return {}
        places = self.request.picks or range(len(buffers))
        outputs, aliases = {(start, end): at for start, end, at in spans}, dict[int, int]()
        for at in self._overlapping:
            x = self._inputs[at]
            output = outputs.pop(_bounds(x), None) if isinstance(x, np.ndarray) and x.flags.c_contiguous else None
            output = on_devices.pop(id(x), output)
            if output is None or (x.shape, x.dtype) != (buffers[output].shape, buffers[output].dtype):
                return {}
            aliases[places[output]] = at
        given = {places[at]: buffer for at, buffer in self._given.items()}
        return self.request.plan.executable.route(given, aliases)


def _stays(array: Array) -> bool:
    """An OrtValue replaces any other array by a copy when it is asked for its address."""
    return array.flags.c_contiguous and not is_narrow(array.dtype)


def _has_bytes(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size > 0


def _bounds(array: Array) -> tuple[int, int]:
    if not array.flags.c_contiguous:
        return array_utils.byte_bounds(array)
    return (start := array.ctypes.data), start + array.nbytes
