"""A compiled partition."""

from collections.abc import Callable, Sequence
from typing import Any

from opdock.plugin import Executable, Launches, RunContext
from opdock_opencl.runtime.playback import Playback, Replay


class OpenCLExecutable(Executable):
    def __init__(self, playback_for: Callable[[Sequence[Any], RunContext], Playback]) -> None:
        self._playback_for = playback_for

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        replay = Replay(self._playback_for(inputs, context), inputs, context)
        for _ in replay.enqueue():
            pass
        return replay.finish()

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        playback = self._playback_for(inputs, context)
        replay = Replay(playback, inputs, context)
        for call, _ in replay.enqueue():
            playback.device.flush()  # the caller may not come back for a while
            yield call.site.launch(call.name)
        return replay.finish()
