"""Bringing a value to where it is needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock._contract.device import HOST, Device, DeviceTensor, move
from opdock._contract.executable import Executable, Launch, Launches, RunContext, tensor_types
from opdock._contract.program import Forwarding, Moving
from opdock._ir.float16 import rounded


def transfer_name(target: Device) -> str:
    return f"transfer to {target.name}"


class Transfer(Moving):
    def __init__(self, device: Device) -> None:
        self.device = device

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        return inputs if context.bound_outputs(self) else [move(inputs[0], self.device)]

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        outputs = self.run(inputs, context)
        if outputs[0] is not inputs[0]:
            yield Launch(transfer_name(self.device), (), tensor_types(inputs), tensor_types(outputs))
        return outputs


class Round(Forwarding):
    """Makes real float16 of a value that may be held as float32."""

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        (value,) = inputs
        return [value if value.dtype == np.float16 else rounded(move(value, HOST))]

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        outputs = self.run(inputs, context)
        if outputs[0] is not inputs[0]:
            yield Launch("round to float16", (), tensor_types(inputs), tensor_types(outputs))
        return outputs


class ShapeOnly(Executable):
    """Gives the host a tensor's shape with none of its contents, so that no device is waited for."""

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        (value,) = inputs
        yield from ()
        return [np.broadcast_to(np.empty((), value.dtype), value.shape) if isinstance(value, DeviceTensor) else value]
