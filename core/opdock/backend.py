"""opdock as an ONNX backend, for tools that drive `onnx.backend.base.Backend`.

The module itself is a backend too: `onnx.backend.test.BackendTest(opdock.backend)` runs onnx's tests.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import opdock
from opdock._session.arguments import instance
from opdock._session.ort_value import host_tensor
from opdock.errors import InvalidArgument

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run", "run_model", "run_node", "supports_device"]

_SESSION_ARGUMENTS = ("sess_options", "providers", "provider_options", "fallback")


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: opdock.InferenceSession) -> None:
        self.session = session
        self._outputs = base.namedtupledict("Outputs", [output.name for output in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a mapping by name, a list in the model's order, or the only input. Outputs index by name too."""
        feeds = _by_name([each.name for each in self.session.get_inputs()], inputs)
        return self._outputs(*self.session.run(None, feeds, kwargs.get("run_options")))


class Backend(base.Backend):
    """The keywords that `InferenceSession` takes go to it. Others are ignored, as onnx's test runner needs."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Tensors come and go on the host. `providers` says where they are worked on."""
        return instance(device, str, "device").partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | bytes | str | os.PathLike[str], device: str = "CPU", **kwargs: Any
    ) -> BackendRep:
        if not cls.supports_device(device):
            raise InvalidArgument(f"The device is {device!r}, but only 'CPU' exists. Choose hardware with `providers`.")
        arguments = {name: kwargs[name] for name in _SESSION_ARGUMENTS if name in kwargs}
        return BackendRep(opdock.InferenceSession(model, **arguments))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node, at `opset_version` or else the newest. There is one value for each input that it names."""
        feeds = _by_name([name for name in instance(node, onnx.NodeProto, "node").input if name], inputs)
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [
                onnx.helper.make_value_info(instance(name, str, "An input's name"), _type_of(value))
                for name, value in feeds.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        _, newest = onnx.defs.C.schema_version_map().get(node.domain, (1, 1))
        opset = onnx.helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))
        return cls.run_model(onnx.helper.make_model(graph, opset_imports=[opset]), feeds, device, **kwargs)


def _by_name(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(names):
            raise InvalidArgument(f"Got {len(values)} inputs, but the model takes {len(names)}: {', '.join(names)}.")
        inputs = dict(zip(names, values))
    return {name: np.asarray(value) if isinstance(value, np.generic) else value for name, value in inputs.items()}


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return onnx.helper.make_sequence_type_proto(_type_of(value[0]))
    dtype = host_tensor(value, "An input").dtype
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), None)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
