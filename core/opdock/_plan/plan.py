"""Something that runs, and the providers that it runs on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from opdock._contract.kernel_provider import KernelProvider
from opdock._contract.program import Program
from opdock._contract.provider import Provider
from opdock._plan.account import Account

SHAPE_ARITHMETIC = "shape arithmetic stays on the host"


@dataclass(frozen=True)
class Placement:
    """Where one node runs, and why not earlier in the priority list."""

    node: str
    op_type: str
    provider: str
    """A provider's name, or "core" for control flow that none takes."""
    kernel: str
    reason: str
    """Empty if the first provider took the node."""


@dataclass(frozen=True)
class Providers:
    """The providers that a plan may use."""

    listed: Sequence[Provider]
    host: KernelProvider
    """Runs shape arithmetic and constant folding, and with `fallback` whatever else is left."""
    fallback: bool = True
    failed: Mapping[str, str] = field(default_factory=dict)
    """The names of those that could not build their code in a run, with the reason. They get no more nodes."""
    cut_before: Collection[tuple[str, str]] = ()
    """A provider's name and an operator: each such node starts a partition."""

    @property
    def in_order(self) -> list[Provider]:
        return [*self.listed, self.host] if self.fallback and self.host not in self.listed else list(self.listed)

    @property
    def working(self) -> list[Provider]:
        return [provider for provider in self.in_order if provider.name not in self.failed]

    @property
    def everyone(self) -> list[Provider]:
        return [*self.listed, self.host]


@dataclass(frozen=True)
class Plan:
    executable: Program
    """Takes the graph's inputs in order. Its outputs may be on any device, and may alias inputs and constants."""
    input_names: Sequence[str]
    output_names: Sequence[str]
    placements: Iterable[Placement]
    host_only: bool
    """If so, the inputs must be on the host and the outputs will be. Otherwise inputs may be anywhere."""
    account: Account
