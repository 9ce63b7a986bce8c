"""Finding out why a model is slow or wrong. Each function is also a command of the same name.

A model and providers are given as to a session, except that a provider which is named must be usable. Inputs that
`feeds` lacks are generated from `seed`. `sizes` gives their free dimensions by name, or their whole shapes by the
input's name. Those shapes are fixed at load only if the providers then take more nodes. `progress` is called with a
few words as each stage begins.

The results are frozen dataclasses, and `dataclasses.asdict` of one is what its command prints with `--json`.
"""

from opdock._tools.diagnostics.bench import Benchmark, BenchSide, bench
from opdock._tools.diagnostics.compare import Comparison, compare
from opdock._tools.diagnostics.explain import (
    DeviceMemory,
    Explanation,
    Fallback,
    PlannedPartition,
    PlannedTransfer,
    explain,
)
from opdock._tools.diagnostics.peak import Peak
from opdock._tools.diagnostics.profile import profile
from opdock._tools.diagnostics.records import Profile, ProfileLaunch, ProfileStep, SetupCost
from opdock._tools.diagnostics.search import Departure
from opdock._tools.diagnostics.workload import CaseTiming

__all__ = [
    "BenchSide",
    "Benchmark",
    "CaseTiming",
    "Comparison",
    "Departure",
    "DeviceMemory",
    "Explanation",
    "Fallback",
    "Peak",
    "PlannedPartition",
    "PlannedTransfer",
    "Profile",
    "ProfileLaunch",
    "ProfileStep",
    "SetupCost",
    "bench",
    "compare",
    "explain",
    "profile",
]
