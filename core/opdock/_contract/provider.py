"""What the core asks of a provider, and what it gives one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from opdock._contract.device import HOST, Device
from opdock._contract.executable import Executable
from opdock._contract.kernels import KernelRegistry
from opdock._ir.graph import Graph, Node, Value
from opdock._ir.traits import shape_arguments
from opdock.errors import OpdockError

HostFunction = Callable[[Sequence[Any]], Sequence[Any]]
"""Maps a node's inputs to its outputs on the host."""

Quantization = Literal["as_written", "floats", "integers"]


@dataclass(eq=False, slots=True)
class Partition(Graph):
    """Neighbouring nodes for one provider. Constants are not among its inputs: they carry their contents."""

    host_values: frozenset[Value] = frozenset()
    """The values that are NumPy arrays rather than tensors of the provider's device: those inputs whose
    contents are read on the host, and the outputs of `host_nodes`."""
    host_nodes: Mapping[Node, HostFunction] = field(default_factory=dict)
    """Those nodes that are shape arithmetic, if the provider `inlines_shape_arithmetic`. They read only
    host values and constants, except that Shape and Size take anything with a `shape`."""
    unrounded: frozenset[Value] = frozenset()
    """The float16 outputs that later nodes compute with. A provider that `widens_float16` must not round them."""
    bodies: Mapping[Node, Mapping[str, Partition]] = field(default_factory=dict)
    """The subgraphs of its If, Loop or Scan, by the attribute's name. They have the subgraphs' inputs. Each output is
    the result of a node on the device, except that in a loop it may be the very input that it replaces."""

    def all_nodes(self) -> list[Node]:
        """Each node, followed by those of its `bodies`."""
        inner = {
            node: [each for body in bodies.values() for each in body.all_nodes()]
            for node, bodies in self.bodies.items()
        }
        return [each for node in self.nodes for each in (node, *inner.get(node, ()))]


@dataclass(frozen=True, kw_only=True)
class ProviderContext:
    """What a provider is created from, once for each session."""

    name: str
    options: Mapping[str, Any]
    """The user's options for this provider. Unless its spec declares them, any value may come as text."""
    threads: int
    """`intra_op_num_threads`, or else the cores that the process may use."""
    kernels: KernelRegistry
    """What all plugins offer to this provider."""
    save_again: Callable[[], None] = lambda: None
    """Call it when an executable has more to `save`, as after compiling for a new shape. It returns at once."""
    is_listing: bool = False
    """It is created only to see whether it works here, so it need not start its device."""


class Provider(ABC):
    """Runs nodes on a device. Its constructor raises `ProviderUnavailable` if it cannot work here."""

    device: Device = HOST
    inlines_shape_arithmetic: bool = False
    """Whether a partition may hold `host_nodes`. Otherwise reading a shape ends the partition."""
    launches_shape_tensors: bool = False
    """Whether it prefers to compute tensors that follow from shapes, such as masks and positions, like any others."""
    takes_control_flow: bool = False
    """Whether `check` is offered each If, Loop and Scan whose bodies would each be one partition of this provider.
    An If joins its neighbours, and a loop is a partition of its own."""
    widens_float16: bool = False
    """Whether it computes float16 in float32, and rounds only at a conversion. Any float16 input, constant or output
    of its partitions may then be float32. Otherwise all of them are real float16."""
    quantization: Quantization = "as_written"
    """How it gets its part of a QDQ model. As written, a weight's DequantizeLinear is in its reader's partition, if it
    accepts both. With "floats" that is folded. With "integers" it is offered ConvInteger, MatMulInteger and moves of
    8-bit tensors, and gets floats for the rest."""
    checks_results: bool = True
    """Whether the core checks the type and shape of each of its results, and adds its name and nodes to exceptions."""
    identity: str = ""
    """Whatever its work depends on besides its package, its options and the processor, such as a driver's version.
    A saved plan is used only if this is the same."""

    def __init__(self, context: ProviderContext) -> None:
        self.name = context.name
        self.kernels = context.kernels

    def check(self, node: Node) -> str | None:
        """None accepts the node, and text says why not. By default, it takes what it has a kernel for."""
        found = self.kernels.resolve(node)
        return found if isinstance(found, str) else None

    def check_partition(self, graph: Partition) -> str | Mapping[Node, str] | None:
        """Judge accepted nodes together. None takes them all, text declines them all, and a dict declines its keys.

        What is declined goes to the next provider, and what is left is offered again. The graph must not be changed.
        """
        return None

    @abstractmethod
    def compile(self, graph: Partition) -> Executable:
        """Prepare accepted nodes to run. This is the time to pack or upload constants."""

    def load(self, graph: Partition, saved: Any) -> Executable | None:
        """The executable whose `save` gave this. With None the graph is compiled. It is read only if it is used."""
        return None

    def host_inputs(self, node: Node) -> Collection[int]:
        """The positions of an accepted node's inputs that must come as NumPy arrays."""
        found = self.kernels.resolve(node)
        return {*shape_arguments(node), *(() if isinstance(found, str) else found.host_inputs)}

    def kernel_name(self, node: Node) -> str:
        """What `placement()` shows for an accepted node."""
        found = self.kernels.resolve(node)
        return node.op_type if isinstance(found, str) else found.name


def refusal(provider: Provider, node: Node) -> str | None:
    """A provider's `check`, where a failure is one more reason to decline."""
    return _verdict(provider.check, node, str)


def partition_refusals(provider: Provider, graph: Partition) -> dict[Node, str]:
    """The same for `check_partition`, by node. Control flow is declined with any node of its bodies."""
    verdict, refusals = _verdict(provider.check_partition, graph, str | Mapping), {}
    for node in graph.nodes if verdict else ():
        parts = [node, *(inner for body in graph.bodies.get(node, {}).values() for inner in body.all_nodes())]
        reason = verdict if isinstance(verdict, str) else next(filter(None, map(verdict.get, parts)), None)
        if reason and node not in graph.host_nodes:
            refusals[node] = str(reason)
    return refusals


def _verdict(check: Callable[[Any], Any], subject: Node | Partition, kind: Any) -> Any:
    try:
        verdict = check(subject)
    except OpdockError:
        raise
    except Exception as error:
        return f"its check failed: {type(error).__name__}: {error}"
    if verdict is None or isinstance(verdict, kind):
        return verdict
    return f"its check returned {verdict!r:.40}, and must return None to accept, or text that says why not"


@dataclass(frozen=True)
class ProviderSpec:
    """A plugin's offer of a provider. Heavy imports belong inside `create`."""

    name: str
    create: Callable[[ProviderContext], Provider]
    description: str = ""
    options: type | None = None
    """A dataclass with a field for each option. The core then refuses any other, and converts the values."""
