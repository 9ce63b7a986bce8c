"""A provider that is nothing but kernels, run one node at a time."""

from __future__ import annotations

from functools import partial
from typing import Any

from opdock._contract.bound_kernel import BoundKernel, bind_kernel
from opdock._contract.device import HOST
from opdock._contract.executable import Executable
from opdock._contract.kernels import Kernel
from opdock._contract.program import Instruction, Program
from opdock._contract.provider import Partition, Provider, Quantization
from opdock._contract.weights import WeightCache
from opdock._interrupts import lazy_property
from opdock._ir.graph import Node, Value
from opdock.errors import InvalidGraph


class KernelProvider(Provider):
    """Runs each node through its kernel. Set `device` in a subclass to run elsewhere than on the host.

    A kernel takes the node's inputs by position, an omitted one as None or not at all if it is last. It
    takes by keyword those attributes that it names (all, with `**`), and the `Node` if it names `node`.
    It returns one value, or a tuple for several outputs. If the kernel is a class, it is constructed once
    from the keywords and then called with the inputs.

    On the host, results become arrays of the outputs' element types. A kernel refuses its inputs by
    raising ValueError, IndexError or ArithmeticError, and the core adds the node and the shapes.
    """

    quantization: Quantization = "floats"

    @lazy_property
    def _uploads(self) -> WeightCache:
        return WeightCache()

    def compile(self, graph: Partition) -> Executable:
        constants: dict[Value, Any] = {}
        uploaded: dict[Value, Value] = {}

        def operand(value: Value | None, on_host: bool) -> Value | None:
            if value is None or value.const is None:
                return value
            if on_host or self.device is HOST:
                constants[value] = value.const
                return value
            if value not in uploaded:
                uploaded[value] = Value(value.name, value.type)
                upload = partial(self.device.upload, value.const)
                constants[uploaded[value]] = self._uploads.get([value.const], None, upload)
            return uploaded[value]

        instructions = []
        for node in graph.nodes:
            on_host = () if self.device is HOST else self.host_inputs(node)
            inputs = [operand(value, index in on_host) for index, value in enumerate(node.inputs)]
            instructions.append(Instruction(self.bind(node), inputs, node.outputs))
        program = Program(graph.inputs, instructions, graph.outputs, constants)
        program.weight_bytes = sum(value.const.nbytes for value in graph.constants() if value.const is not None)
        return program

    def bind(self, node: Node) -> BoundKernel:
        """The node's kernel with its attributes applied, to call with a list of inputs."""
        return bind_kernel(self.kernel_for(node), node, self.widens_float16)

    def kernel_for(self, node: Node) -> Kernel:
        kernel = self.kernels.resolve(node)
        if isinstance(kernel, str):
            raise InvalidGraph(f"{self.name} cannot run {node}: {kernel}.")
        return kernel
