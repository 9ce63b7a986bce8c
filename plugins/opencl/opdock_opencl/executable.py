"""A compiled partition."""

from collections.abc import Callable, Sequence
from typing import Any

from opdock.plugin import BoundOutputs, Executable, Launches, Recordings, RunContext
from opdock.toolkit.recording import Recorder
from opdock_opencl.runtime.playback import Fitted
from opdock_opencl.runtime.programs import GroupTooLarge
from opdock_opencl.runtime.replay import Replay
from opdock_opencl.tuning import Tuner


class OpenCLExecutable(Executable):
    takes_any_buffer = True

    def __init__(self, new_recorder: Callable[[int], Recorder[Fitted] | Tuner], largest_group: int) -> None:
        """`new_recorder` takes the most work-items that a group may have."""
        self._new_recorder, self._recorder = new_recorder, new_recorder(largest_group)

    @property
    def recordings(self) -> Recordings:
        return self._recorder.recordings

    def prepare(self, inputs: Sequence[Any], context: RunContext) -> None:
        if isinstance(self._recorder, Recorder):  # a tuner would run its trials
            self._recorder.prepared(inputs, context)

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        with self._replay(inputs, context) as replay:
            for _ in replay.enqueue():
                pass
            return replay.finish()

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        with self._replay(inputs, context) as replay:
            fitted = replay.fitted
            for call, _ in replay.enqueue():
                fitted.playback.device.flush()  # the caller may not come back for a while
                yield fitted.sizes(call.site).launch(call.name)
            return replay.finish()

    def _replay(self, inputs: Sequence[Any], context: RunContext) -> Replay:
        bound = context.bound_outputs(self)
        aliases = bound.aliases if bound else ()
        while True:
            try:
                fitted = self._recorder.prepared(inputs, context, aliases)
                if bound and aliases and not _all_fit(bound, fitted):
                    fitted = self._recorder.prepared(inputs, context)  # the session must find the inputs as they were
                return Replay(fitted, inputs, context, aliases)
            except GroupTooLarge as error:
                self._recorder = self._new_recorder(error.most)


def _all_fit(bound: BoundOutputs, fitted: Fitted) -> bool:
    kinds = list(fitted.sizes.results)
    for position, array in fitted.sizes.known:
        kinds.insert(position, (array.shape, array.dtype))
    return all(each is None or (each.shape, each.dtype) == kind for each, kind in zip(bound.buffers, kinds))
