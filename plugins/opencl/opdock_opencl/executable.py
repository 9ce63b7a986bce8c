"""A compiled partition."""

from collections.abc import Sequence
from typing import Any

from opdock.plugin import Executable, Launches, Recordings, RunContext
from opdock.toolkit.recording import Recorder
from opdock_opencl.runtime.playback import Fitted
from opdock_opencl.runtime.replay import Replay
from opdock_opencl.tuning import Tuner


class OpenCLExecutable(Executable):
    def __init__(self, recorder: Recorder[Fitted] | Tuner) -> None:
        self._recorder = recorder

    @property
    def recordings(self) -> Recordings:
        return self._recorder.recordings

    def prepare(self, inputs: Sequence[Any], context: RunContext) -> None:
        if isinstance(self._recorder, Recorder):  # a tuner would run its trials
            self._recorder.prepared(inputs, context)

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        replay = Replay(self._recorder.prepared(inputs, context), inputs, context)
        for _ in replay.enqueue():
            pass
        return replay.finish()

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        fitted = self._recorder.prepared(inputs, context)
        replay = Replay(fitted, inputs, context)
        for call, _ in replay.enqueue():
            fitted.playback.device.flush()  # the caller may not come back for a while
            yield fitted.sizes(call.site).launch(call.name)
        return replay.finish()
