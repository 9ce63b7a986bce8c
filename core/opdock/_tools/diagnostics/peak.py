"""How fast a device can go, measured through its providers so that it holds for anyone's device."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opdock._contract.device import move
from opdock._ir.types import Array
from opdock._load.source import Source
from opdock._plan.plan import Providers
from opdock._session.loader import Loader
from opdock._session.options import NEVER_CANCELLED
from opdock._session.planner import Planner
from opdock._session.timing import time_launches
from opdock._tools.testing.models import node_model
from opdock.errors import OpdockError

_MATRIX_SIDES = (256, 512, 1024, 2048, 4096)
_VECTOR_LENGTHS = (1 << 16, 1 << 22, 1 << 24)
_ENOUGH_PRODUCT_SECONDS, _ENOUGH_SUM_SECONDS = 8e-3, 1e-3
_RUNS = 5


@dataclass(frozen=True, kw_only=True)
class Peak:
    """The best of a device's providers on a large float32 MatMul and a large Add. None if none takes that."""

    device: str
    gflops: float | None
    gigabytes_per_second: float | None


def measure_peaks(providers: Providers, devices: Sequence[str]) -> tuple[Peak, ...]:
    def best(measure: Callable[[Providers], float], device: str) -> float | None:
        rates = []
        for provider in providers.in_order:
            if provider.device.name == device:
                with contextlib.suppress(OpdockError):  # it lacks the operator
                    rates.append(measure(Providers([provider], providers.host, False)))
        return max(rates) / 1e9 if rates else None

    return tuple(
        Peak(device=device, gflops=best(_arithmetic, device), gigabytes_per_second=best(_bandwidth, device))
        for device in devices
    )


def _arithmetic(alone: Providers) -> float:
    """The size grows until it keeps the device busy for a while."""
    rates = []
    for side in _MATRIX_SIDES:
        matrix = np.full((side, side), 0.5, np.float32)
        seconds = _least_seconds(alone, "MatMul", [matrix], [matrix])
        rates.append(2 * side**3 / seconds)
        if seconds > _ENOUGH_PRODUCT_SECONDS:
            break
    return max(rates)


def _bandwidth(alone: Providers) -> float:
    """Only the largest size counts, since a small one stays in the cache."""
    for length in _VECTOR_LENGTHS:
        seconds = _least_seconds(alone, "Add", [np.ones(length, np.float32) for _ in range(2)], [])
        if seconds > _ENOUGH_SUM_SECONDS:
            break
    return 3 * 4 * length / seconds


def _least_seconds(alone: Providers, op_type: str, fed: Sequence[Array], stored: Sequence[Array]) -> float:
    model, _ = node_model(op_type, [*fed, *stored], constant=range(len(fed), 2))
    executable = Planner(Loader(Source(model), alone)).main.executable
    inputs = move(list(fed), alone.listed[0].device)
    runs = (
        time_launches(executable.launches(inputs, NEVER_CANCELLED), NEVER_CANCELLED, alone.everyone)
        for _ in range(_RUNS)
    )
    return max(1e-9, min(sum(each.seconds for each in timed) for _, timed in runs))
