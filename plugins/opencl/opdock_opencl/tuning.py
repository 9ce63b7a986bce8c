"""Timing a partition's candidate layouts and tiles on the device, and keeping the winners."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from opdock.plugin import Node, Partition, Recordings, RunContext
from opdock.toolkit import DiskCache
from opdock.toolkit.recording import Recorder
from opdock_opencl.runtime.device import OpenCLDevice
from opdock_opencl.runtime.playback import Fitted
from opdock_opencl.runtime.replay import Aliases, Replay
from opdock_opencl.runtime.trace import Choices
from opdock_opencl.schedules import Schedule

_WINNERS = DiskCache("opencl-tuning-2")
_ROUNDS = 3


class Tuner:
    """It tunes on the first inputs that it gets. Products of another class of sizes keep the untuned tiles."""

    def __init__(
        self,
        device: OpenCLDevice,
        schedule: Schedule,
        graph: Partition,
        layouts: Sequence[bool],
        winograd: bool,
        new_recorder: Callable[[Choices], Recorder[Fitted]],
    ) -> None:
        self._device, self._schedule, self._layouts, self._new_recorder = device, schedule, layouts, new_recorder
        self._structure = winograd, [_described(node) for node in graph.nodes]
        self._recorder: Recorder[Fitted] | None = None
        self._lock = threading.Lock()

    @property
    def recordings(self) -> Recordings:
        """Those of the trials are not counted."""
        return self._recorder.recordings if self._recorder else Recordings()

    def prepared(self, inputs: Sequence[Any], context: RunContext, aliases: Aliases = ()) -> Fitted:
        self._device.refuse_if_forked()  # the thread that held the lock may be gone
        with self._lock:
            if self._recorder is None:
                shared = {at for _, at in aliases}  # these may have come as the host's arrays
                on_device = [self._device.received(x) if at in shared else x for at, x in enumerate(inputs)]
                self._recorder = self._new_recorder(self._winners(on_device, context))
        return self._recorder.prepared(inputs, context, aliases)

    def _winners(self, inputs: Sequence[Any], context: RunContext) -> Choices:
        shapes = [tensor.shape for tensor in inputs]
        subject = self._device.identity, self._schedule, self._layouts, self._structure, shapes
        key = hashlib.sha256(repr(subject).encode()).hexdigest()
        if stored := _WINNERS.load(key):
            return Choices(*json.loads(stored))
        _, choices = min(
            (self._best_tiles(layout, inputs, context) for layout in self._layouts), key=lambda found: found[0]
        )
        _WINNERS.save(key, json.dumps([choices.channels_last, choices.tiles]).encode())
        return choices

    def _best_tiles(self, channels_last: bool, inputs: Sequence[Any], context: RunContext) -> tuple[float, Choices]:
        """The fastest tile for each size of product, and the time of a run with them."""
        recorders = (
            self._new_recorder(Choices(channels_last, every_tile=at)) for at in range(len(self._schedule.tiles))
        )
        trials = [self._seconds_by_product(each.prepared(inputs, context), inputs, context) for each in recorders]
        best = {product: min((trial[product], tile) for tile, trial in enumerate(trials)) for product in trials[0]}
        tiles = {product: tile for product, (_, tile) in best.items() if product}
        return sum(seconds for seconds, _ in best.values()), Choices(channels_last, tiles)

    def _seconds_by_product(self, fitted: Fitted, inputs: Sequence[Any], context: RunContext) -> dict[str, float]:
        rounds = []
        for _ in range(_ROUNDS):
            events = [event for _, event in Replay(fitted, inputs, context).enqueue()]
            self._device.wait()
            rounds.append([self._device.seconds(event, event) for event in events])
        seconds: dict[str, float] = defaultdict(float, {"": 0.0})
        for (operation, _, _), times in zip(fitted.steps, zip(*rounds)):
            seconds[operation.call.product] += min(times)
        return seconds


def _described(node: Node) -> object:
    operands = [(value.dtype, value.shape, value.const is None) for value in node.operands]
    return node.operator, node.version, sorted(node.attributes.items()), operands
