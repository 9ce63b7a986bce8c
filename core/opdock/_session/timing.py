"""Timing each launch of a run, by its own device's clock."""

import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from opdock._contract.device import HOST, Device
from opdock._contract.executable import Launch, Launches, RunContext
from opdock._contract.provider import Provider
from opdock._plan.transfers import transfer_name

MAX_LAUNCHES = 1_000_000


class Timed(NamedTuple):
    launch: Launch
    start: float
    """On the scale of `time.perf_counter`."""
    seconds: float


def time_launches(
    launches: Launches, context: RunContext, providers: Sequence[Provider]
) -> tuple[Sequence[Any], list[Timed]]:
    """The outputs of a run, and its first `MAX_LAUNCHES` launches.

    A launch says whose it is only once it has started, so every device is marked between any two. The marks are
    read after the run, and a device that queues its work is therefore never made to wait.
    """
    homes = {provider.name: provider.device for provider in providers}
    # The host is last, since marking another device may take time.
    devices = [*dict.fromkeys(device for device in homes.values() if device is not HOST), HOST]

    def mark() -> dict[Device, Any]:
        return {device: device.mark() for device in devices}

    _wait(devices)
    started: list[Launch] = []
    origin, marks = time.perf_counter(), [mark()]
    try:
        while True:
            context.check()
            launch = next(launches)
            if len(started) < MAX_LAUNCHES:
                marks.append(mark())
                started.append(launch)
    except StopIteration as finished:
        outputs = finished.value
    _wait(devices)
    timed = []
    for launch, (before, after) in zip(started, pairwise(marks)):
        clocks = [homes[launch.provider]] if launch.provider in homes else _transfer_clocks(launch, devices)
        spans = [
            (each.elapsed(before[each], after[each]), each.elapsed(marks[0][each], before[each])) for each in clocks
        ]
        seconds, offset = min(spans)
        timed.append(Timed(launch, origin + offset, seconds))
    return outputs, timed


def _transfer_clocks(launch: Launch, devices: Sequence[Device]) -> Sequence[Device]:
    """A download first waits for earlier work. Only its source's clock leaves that out, and so shows the least."""
    others = devices[:-1]
    return [device for device in others if launch.kernel == transfer_name(device)] or others or devices


def _wait(devices: Sequence[Device]) -> None:
    for device in devices:
        device.wait()
