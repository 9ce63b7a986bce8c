import numpy as np
import pytest

from opdock import OrtValue, diagnostics
from opdock.errors import Fail, InvalidArgument
from support import model

SUM = model("g (float[2] price, float[2] tax) => (y) { y = Add(price, tax) }")


@pytest.mark.parametrize(
    ("tool", "name", "value", "message"),
    [
        ("explain", "providers", 1, "providers must be a list"),
        ("explain", "sizes", [2], "sizes must be a dict"),
        ("explain", "progress", None, "progress must be a function"),
        ("compare", "seed", -1, "seed must be"),
        ("compare", "tolerance", "0.1", "tolerance must be"),
        ("profile", "html", True, "does not name a file"),
        ("bench", "seconds", None, "seconds must be"),
        ("bench", "feeds", {"prise": [1, 2]}, "Did you mean 'price'"),
    ],
)
def test_a_bad_argument_is_named(tool, name, value, message):
    with pytest.raises(InvalidArgument, match=message):
        getattr(diagnostics, tool)(SUM, **{name: value})


def test_a_caller_who_feeds_only_some_inputs_is_told_of_the_others(caplog):
    diagnostics.compare(SUM, providers=["cpu-numpy"])
    diagnostics.compare(SUM, {"price": [1, 2]}, ["cpu-numpy"])
    assert caplog.messages == ["The feeds lack 'tax', so generated values are used."]


def test_bench_takes_the_feeds_that_a_session_takes():
    ones = np.ones(2, np.float32)
    feeds = {"price": memoryview(ones), "tax": OrtValue.ortvalue_from_numpy(ones)}
    (side,) = diagnostics.bench(SUM, feeds, [["cpu-numpy"]], seconds=0, onnxruntime=False).sides
    assert (side.error, side.runs) == (None, 10)


def test_a_lack_of_memory_is_an_error_of_ours():
    class Huge:
        def __array__(self, *_, **__):
            return np.empty(1 << 60, np.uint8)

    with pytest.raises(Fail, match="not enough memory"):
        diagnostics.compare(SUM, {"price": Huge()}, ["cpu-numpy"])
