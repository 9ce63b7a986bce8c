"""Timing each launch of a run, by its own device's clock."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from opdock._contract.device import HOST, Device
from opdock._contract.executable import Launch, Launches, RunContext
from opdock._contract.provider import Provider
from opdock._plan.transfers import transfer_name

MAX_LAUNCHES = 1_000_000

_Marks = dict[Device, Any]


class Timed(NamedTuple):
    launch: Launch
    start: float
    """On the scale of `time.perf_counter`."""
    seconds: float
    host_seconds: float
    """How long the host took to start it."""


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

    def mark() -> _Marks:
        return {device: device.mark() for device in devices}

    _wait(devices)
    started: list[Launch] = []
    marks = [mark()]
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
    anchors: dict[Device, _Marks] = {}  # a device is idle until its first launch, so its clock meets the host's there
    for launch, (before, after) in zip(started, pairwise(marks)):
        device = homes.get(launch.provider) or _transferring(launch, before, after)
        anchor, seconds = anchors.setdefault(device, before), device.elapsed(before[device], after[device])
        end = anchor[HOST] + device.elapsed(anchor[device], after[device])
        timed.append(Timed(launch, end - seconds, seconds, after[HOST] - before[HOST]))
    return outputs, timed


def _transferring(launch: Launch, before: _Marks, after: _Marks) -> Device:
    """A download first waits for earlier work. Only its source's clock leaves that out, and so shows the least."""
    others = [device for device in before if device is not HOST]
    suspects = [device for device in others if launch.kernel == transfer_name(device)] or others
    return min(suspects, key=lambda each: each.elapsed(before[each], after[each]) or math.inf, default=HOST)


def _wait(devices: Sequence[Device]) -> None:
    for device in devices:
        device.wait()
