"""A compiled partition."""

from collections.abc import Callable, Sequence
from typing import Any

from opdock.plugin import Executable, Launches, RunContext
from opdock_opencl.runtime.script import Replay, Script


class OpenCLExecutable(Executable):
    def __init__(self, script_for: Callable[[Sequence[Any], RunContext], Script]) -> None:
        self._script_for = script_for

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        replay = Replay(self._script_for(inputs, context), inputs, context)
        for _ in replay.enqueue():
            pass
        return replay.finish()

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        script = self._script_for(inputs, context)
        replay = Replay(script, inputs, context)
        for call, _ in replay.enqueue():
            script.device.flush()  # the caller may not come back for a while
            yield call.source.launch(call.name)
        return replay.finish()
