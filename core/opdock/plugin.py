"""Everything that a provider's author builds on."""

from opdock._contract.device import HOST, Device, DeviceTensor
from opdock._contract.executable import (
    BoundOutputs,
    Executable,
    Launch,
    Launches,
    Recordings,
    RunContext,
    Specialization,
    compile_error,
    node_error,
)
from opdock._contract.hooks import hookimpl
from opdock._contract.kernel_provider import KernelProvider
from opdock._contract.kernels import Kernel, KernelSet
from opdock._contract.provider import Partition, Provider, ProviderContext, ProviderSpec
from opdock._ir.body_builder import BodyBuilder, Operand
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.schema import Schema
from opdock._ir.types import (
    Array,
    Dim,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    Shape,
    TensorType,
    ValueType,
    dtype_from_onnx,
    dtype_name,
    dtype_to_onnx,
)
from opdock.errors import ProviderUnavailable

__all__ = [
    "HOST",
    "Array",
    "BodyBuilder",
    "BoundOutputs",
    "DType",
    "Device",
    "DeviceTensor",
    "Dim",
    "Executable",
    "Graph",
    "Kernel",
    "KernelProvider",
    "KernelSet",
    "Launch",
    "Launches",
    "MapType",
    "Node",
    "Operand",
    "OptionalType",
    "Partition",
    "Provider",
    "ProviderContext",
    "ProviderSpec",
    "ProviderUnavailable",
    "Recordings",
    "RunContext",
    "Schema",
    "SequenceType",
    "Shape",
    "Specialization",
    "TensorType",
    "Value",
    "ValueType",
    "compile_error",
    "dtype_from_onnx",
    "dtype_name",
    "dtype_to_onnx",
    "hookimpl",
    "node_error",
]
