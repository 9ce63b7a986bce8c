"""The provider. It saves which kernel each node has, so that a warm start imports only those."""

import importlib
from collections.abc import Sequence
from typing import Any

from opdock.plugin import Executable, Kernel, KernelProvider, Launches, Node, Partition, ProviderContext, RunContext
from opdock.toolkit import uninterrupted
from opdock_numpy.registry import KERNELS


class NumpyProvider(KernelProvider):
    widens_float16 = True
    checks_results = False  # each bound kernel converts its results, and names its node

    def __init__(self, context: ProviderContext) -> None:
        super().__init__(context)
        self._threads = context.threads
        self._saved: dict[Node, Kernel] = {}
        """Those of the partitions that are being loaded."""

    def kernel_for(self, node: Node) -> Kernel:
        return self._saved.get(node) or super().kernel_for(node)

    def compile(self, graph: Partition) -> Executable:
        executable, kernels = super().compile(graph), list(map(self.kernel_for, graph.nodes))
        if any(kernel.uses_blas for kernel in kernels):
            with uninterrupted():
                from opdock_numpy.blas import Limited

            executable = Limited(executable, self._threads)
        return _Savable(executable, kernels)

    def load(self, graph: Partition, saved: Any) -> Executable | None:
        found = {name: _kernel_named(module, name) for module, name in set(map(tuple, saved))}
        self._saved.update((node, found[name]) for node, (_, name) in zip(graph.nodes, saved))
        try:
            return self.compile(graph)
        finally:
            for node in graph.nodes:
                del self._saved[node]


class _Savable(Executable):
    def __init__(self, executable: Executable, kernels: Sequence[Kernel]) -> None:
        self._executable, self._kernels, self.weight_bytes = executable, kernels, executable.weight_bytes
        self.run = executable.run  # type: ignore[method-assign]

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        return self._executable.launches(inputs, context)

    def save(self) -> Any:
        """Another plugin's kernel can be found only through that plugin."""
        if not set(KERNELS).issuperset(self._kernels):
            return None
        return [(getattr(kernel.function, "__module__", None) or "", _name(kernel)) for kernel in self._kernels]


def _name(kernel: Kernel) -> str:
    """No two have the same, as they would overlap."""
    types = sorted((constraint, sorted(names)) for constraint, names in kernel.types.items())
    return f"{kernel.domain} {kernel.op_type} {kernel.since} {kernel.replace} {types}"


@uninterrupted()
def _kernel_named(module: str, name: str) -> Kernel:
    """Most are declared in their function's module. One that is NumPy's own function may be declared in any."""

    def declared() -> list[Kernel]:
        return [kernel for kernel in KERNELS if f" {kernel.op_type} " in name and _name(kernel) == name]

    if module.startswith(f"{__package__}."):
        importlib.import_module(module)
    if not declared():
        KERNELS.discover(__package__ or "")
    return declared()[0]
