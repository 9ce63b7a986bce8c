"""A compiled partition."""

from collections.abc import Callable, Sequence
from typing import Any

from opdock.plugin import Executable, Launches, RunContext
from opdock_opencl.runtime.script import Replay, Script


class OpenCLExecutable(Executable):
    def __init__(self, script_for: Callable[[Sequence[Any]], Script]) -> None:
        self._script_for = script_for

    def run(self, inputs: Sequence[Any], context: RunContext) -> Sequence[Any]:
        script = self._script_for(inputs)
        replay = Replay(script, inputs)
        for step in script.steps:
            context.check()
            replay.enqueue(step)
        return replay.finish()

    def launches(self, inputs: Sequence[Any], context: RunContext) -> Launches:
        script = self._script_for(inputs)
        replay = Replay(script, inputs)
        for step in script.steps:
            context.check()
            replay.enqueue(step)
            script.device.flush()  # the caller may not come back for a while
            yield step.call.source.launch(step.call.name)
        return replay.finish()
