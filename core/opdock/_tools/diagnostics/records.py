"""What a profile consists of."""

from collections.abc import Mapping
from dataclasses import dataclass

from opdock._tools.diagnostics.peak import Peak
from opdock._tools.diagnostics.subject import FORMAT_VERSION
from opdock._tools.diagnostics.workload import CaseTiming


@dataclass(frozen=True, kw_only=True)
class ProfileStep:
    """Nodes that run as one, a transfer, or a change of layout. Times and counts cover all of its calls in a run."""

    kind: str
    """One of "compute", "transfer" and "layout"."""
    name: str
    operators: tuple[str, ...]
    nodes: tuple[str, ...]
    """The model's nodes whose work it does, those that simplifying merged into them included."""
    provider: str
    kernels: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    after: tuple[int, ...]
    """The positions of the steps whose results it reads."""
    calls: int
    seconds: float
    """The median over the runs."""
    share: float
    gflops: float | None
    """Of the operator's own arithmetic, so a kernel that saves multiplications can pass the peak."""
    gigabytes_per_second: float | None
    of_peak: float | None
    """The greater of those two, as a fraction of its device's peak."""
    slow: bool
    """Whether it is both far below the peak and a large enough share to matter."""


@dataclass(frozen=True, kw_only=True)
class ProfileLaunch:
    step: int
    """Its step's position."""
    kernel: str
    start: float
    seconds: float


@dataclass(frozen=True, kw_only=True)
class SetupCost:
    """Time that is spent once. The provider of loading is "core"."""

    stage: str
    provider: str
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Profile:
    format_version: int = FORMAT_VERSION
    providers: tuple[str, ...]
    inputs: Mapping[str, str]
    runs: int
    seconds: float
    """The median of whole runs. The steps' sum is usually more, since stopping after each launch takes time."""
    steps: tuple[ProfileStep, ...]
    """In running order."""
    timeline: tuple[ProfileLaunch, ...]
    """The launches of the median run."""
    setup: tuple[SetupCost, ...]
    peaks: tuple[Peak, ...]
    cut: tuple[str, ...]
    """The providers that run a partition as one launch. Theirs were cut before each product to time the steps."""
    shapes_vary: bool
    """Whether shapes changed between runs. A partition's first step then includes preparing for the new ones."""
    fixed_shapes: bool = False
    cases: tuple[CaseTiming, ...] = ()
    """The times of whole runs, for each set of inputs. All else is of the last, and for a decoder of its last token."""
    tokens: int = 0
