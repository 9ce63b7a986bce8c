"""A process for one side of a benchmark. It answers pickled requests, and imports nothing heavy untimed."""

import importlib
import os
import pickle
import re
import sys
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

FeedStream = Generator[dict[str, Any], list[Any], None]
"""Yields the feeds of each run without end, and is sent its outputs. The time that it takes does not count."""


def repeated(feeds: dict[str, Any]) -> FeedStream:
    while True:
        yield feeds


class Turn(NamedTuple):
    """One run of a cycle. An input that `feeds` lacks stays as it was."""

    feeds: dict[str, Any]
    carried: Mapping[str, int]
    """The inputs that then become outputs of this run, with the positions of those."""


def cycled(turns: Sequence[Turn]) -> FeedStream:
    feeds: dict[str, Any] = {}
    while True:
        for changed, carried in turns:
            feeds = {**feeds, **changed}
            outputs = yield feeds
            feeds = {**feeds, **{name: outputs[at] for name, at in carried.items()}}
            del outputs  # or they would be alive during the next run


def peak_bytes() -> int | None:
    """Of this process's resident memory."""
    if sys.platform == "linux":  # there, getrusage gives the parent's peak if that was higher
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


class Runner:
    def load(
        self, runtime: str, model: str | bytes, providers: Any, threads: int, shapes: Mapping[str, Any], stream: bytes
    ) -> dict[str, Any]:
        start = time.perf_counter()
        module = importlib.import_module(runtime)
        create, options = module.InferenceSession, module.SessionOptions()  # opdock imports on first use
        imported = time.perf_counter()
        options.intra_op_num_threads, options.log_severity_level = threads, 4 if runtime == "onnxruntime" else -1
        if shapes:
            options._overrides.shapes_by_input.update(shapes)
        self._session = create(model, options, providers)
        loaded = time.perf_counter()
        self._stream: FeedStream = pickle.loads(stream)()  # only now, since it imports NumPy
        self._feeds = next(self._stream)
        (first_run,) = self.burst(1, 0)
        return {
            "version": module.__version__,
            "import_seconds": imported - start,
            "load_seconds": loaded - imported,
            "first_run_seconds": first_run,
        }

    def burst(self, least: int, seconds: float, period: int = 1) -> list[float]:
        """The times of at least so many runs, for at least so long, and of a multiple of `period`."""
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline or len(times) < least or len(times) % period:
            outputs = self._session.run(None, self._feeds)
            times.append(time.perf_counter() - start)
            self._feeds = self._stream.send(outputs)
            del outputs  # or they would be alive during the next run
        return times

    def placement(self) -> Any:
        return self._session.placement()

    def cpu_seconds(self) -> float:
        return time.process_time()

    peak_bytes = staticmethod(peak_bytes)


def _described(error: Exception) -> str:
    from opdock._escaping import printable
    from opdock.errors import OpdockError

    text = str(error).strip() or type(error).__name__
    return text if isinstance(error, OpdockError) else printable(text)


def serve() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a runtime prints must not get among the replies
    runner = Runner()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, *arguments = pickle.load(sys.stdin.buffer)
        try:
            pickle.dump((getattr(runner, method)(*arguments), None), replies)
        except Exception as error:
            pickle.dump((None, _described(error)), replies)
        replies.flush()


if __name__ == "__main__":
    serve()
