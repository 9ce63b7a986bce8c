"""Inputs and outputs that are tied to their places before a run."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from opdock._contract.device import HOST, Device, move
from opdock._ir.types import Array
from opdock._session.arguments import integer, sizes, wrong_type
from opdock._session.handover import Call, Handover, Memory
from opdock._session.ort_value import OrtValue, check_fits, copy_of, device_of, element_dtype, is_tensor, overwrite
from opdock._session.packed import Packed, is_narrow, stored_bytes, unpacked
from opdock._session.planner import Planner
from opdock._session.providers import find_device
from opdock._session.results import ort_values, owned
from opdock.errors import InvalidArgument


class _Session(Protocol):
    _planner: Planner
    """Replaced when the session's providers change."""


class IOBinding:
    """Where a run finds its inputs and leaves its outputs. Use one from one thread at a time."""

    def __init__(self, session: _Session) -> None:
        if not hasattr(session, "_planner"):
            raise wrong_type("session", "an InferenceSession", session)
        self._session = session
        self._feeds: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | Device] = {}
        """For each output, the caller's buffer or else the device to leave it on."""
        self._outputs: dict[str, OrtValue] = {}
        self._original: IOBinding | None = None
        self._handover: Handover | None = None
        """Kept while the same inputs and the same buffers are bound, and the session has the same planner."""
        self._planner = session._planner
        self._rebound: set[str] = set()

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Bind anything that `run` takes as a feed. An array is read when a run starts, and a list now."""
        self._session._planner.description.check_inputs([name])
        if name not in self._feeds:
            self._handover = None
        self._rebound.add(name)
        self._feeds[name] = _frozen(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Bind host memory by its address. The caller keeps it alive."""
        self.bind_cpu_input(name, _at_address(name, device_type, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Have each run leave a new value on the device, or with `buffer_ptr` write into that host memory."""
        if buffer_ptr is None:
            self._bind_output(name, find_device(device_type, device_id, self._session._planner.providers.listed))
        else:
            self._bind_output(name, OrtValue(_at_address(name, device_type, element_type, shape, buffer_ptr)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Have each run write into this tensor."""
        if not isinstance(ortvalue, OrtValue):
            raise InvalidArgument(f"The buffer for output {name!r} must be an OrtValue: use ortvalue_from_numpy.")
        self._bind_output(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order of their binding."""
        try:
            return [self._outputs[name] for name in self._targets]
        except KeyError as name:
            raise InvalidArgument(f"Output {name} has no value until a run with this binding has finished.") from None

    def copy_outputs_to_cpu(self) -> list[Any]:
        contents = [unpacked(value._contents) for value in self.get_outputs()]
        return owned(contents, contents)

    def clear_binding_inputs(self) -> None:
        self._feeds.clear()
        self._handover = None

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._outputs.clear()
        self._handover = None

    def synchronize_inputs(self) -> None:
        _wait_for(self._feeds.values())

    def synchronize_outputs(self) -> None:
        _wait_for(self._outputs.values())

    @property
    def _iobinding(self) -> IOBinding:
        """In onnxruntime, the native binding."""
        return self

    def _bind_output(self, name: str, target: OrtValue | Device) -> None:
        self._session._planner.description.check_outputs([name])
        if self._targets.get(name) is not target:
            self._handover = None
        self._targets[name] = target
        self._outputs.pop(name, None)
        if isinstance(target, OrtValue):
            self._outputs[name] = target

    def _as_now(self) -> IOBinding:
        """A binding for one run, which later calls on this one do not reach."""
        twin = IOBinding(self._session)
        twin._original = self
        twin._feeds, twin._targets, twin._outputs = dict(self._feeds), dict(self._targets), dict(self._outputs)
        return twin

    def _call(self) -> Call:
        if not self._targets:
            raise InvalidArgument("The binding has no outputs. Call bind_output for each one that you want.")
        planner, handover, self._handover = self._session._planner, self._handover, None  # in case a feed is refused
        if handover is None or planner is not self._planner or not handover.refresh(self._feeds, self._rebound):
            buffers = [each._contents if isinstance(each, OrtValue) else each for each in self._targets.values()]
            handover = Handover(planner.request(list(self._targets), self._feeds), self._feeds, buffers)
        self._planner, self._handover = planner, handover
        self._rebound.clear()
        return handover.call()

    def _deliver(self, call: Call, results: Sequence[Any]) -> None:
        """Copy those results into their buffers that were not computed there."""
        names, devices, moved, pending = call.request.output_names, {}, [], []
        for at in [at for at, result in enumerate(results) if result is not call.buffers[at]]:
            if isinstance(target := self._targets[names[at]], OrtValue):  # all are checked before any is written
                check_fits(results[at], target._tensor, f"Output {names[at]!r}")
                pending.append((target._tensor, results[at]))
            else:
                devices[names[at]] = target
                moved.append(move(results[at], target))
        values = ort_values(list(devices), moved, [*call.inputs, *call.buffers], self._session._planner.output_types)
        if pending:
            memory = Memory([buffer for buffer, _ in pending])  # it may be an input as well, and so another result
            pending = [(buffer, copy_of(result) if memory.meets(result) else result) for buffer, result in pending]
        for buffer, result in pending:
            overwrite(buffer, result)
        for (name, device), value in zip(devices.items(), values):
            self._outputs[name] = value
            if self._original and self._original._targets.get(name) is device:
                self._original._outputs[name] = value


def _frozen(feed: Any) -> Any:
    """Lists and dicts as they are now, with the same arrays in them."""
    if isinstance(feed, list | tuple):
        return list(map(_frozen, feed))
    return {key: _frozen(item) for key, item in feed.items()} if isinstance(feed, dict) else feed


def _wait_for(values: Any) -> None:
    tensors = [value._contents for value in values if isinstance(value, OrtValue) and is_tensor(value._contents)]
    for device in set(map(device_of, tensors)):
        device.wait()


def _at_address(
    name: str, device_type: str, element_type: Any, shape: Sequence[int] | None, address: int
) -> Array | Packed:
    if find_device(device_type) is not HOST:
        raise InvalidArgument(f"Only host memory can be bound by its address. Bind {name!r} as an OrtValue.")
    if element_type is None or shape is None:
        raise InvalidArgument(f"To bind {name!r} by its address, give its element type and its sizes.")
    dtype, shape, address = element_dtype(element_type), sizes(shape), integer(address, f"The address of {name!r}")
    size = stored_bytes(shape, dtype)
    if address < 0 or address + size > sys.maxsize:
        raise InvalidArgument(f"{name!r} cannot be bound: no memory of the shape {list(shape)} is at {address}.")
    if dtype.hasobject or (size and not address):
        raise InvalidArgument(f"{name!r} cannot be bound by its address: that is null, or its elements are strings.")
    memory = (ctypes.c_byte * size).from_address(address or 1)
    if is_narrow(dtype):
        return Packed(np.frombuffer(memoryview(memory), np.uint8), shape, dtype)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)
