"""A provider that finds only in a run that it cannot build its code."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opdock import InferenceSession
from opdock.errors import EPFail
from opdock.plugin import Executable, Provider, compile_error
from support import model
from support.fake_providers import install, plugin

PROTO = model("g (float[N] x, float[1] w) => (y) { t = Add(x, w)  y = Neg(t) }", constants={"w": np.float32([1])})


class Unbuilt(Executable):
    def launches(self, inputs, context):
        yield from ()
        raise compile_error("late", OSError("no linker"))


class Late(Provider):
    def check(self, node):
        return None

    def compile(self, graph):
        return Unbuilt()


@pytest.fixture(autouse=True)
def late(monkeypatch):
    install(monkeypatch, plugin({"late": Late}))


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (lambda session: session.run(None, {"x": [1]}), -2),
        (lambda session: session.run(["t"], {"x": [1], "w": [5]}), 6),
        (lambda session: session.steps({"x": [1]}).outputs, -2),
    ],
)
def test_every_thread_goes_on_with_the_next_provider_after_one_warning(caplog, call, result):
    session = InferenceSession(PROTO, providers=["late"])
    with ThreadPoolExecutor(4) as pool:
        assert [outputs[0].item() for outputs in pool.map(call, [session] * 8)] == [result] * 8
    assert caplog.messages == ["late failed to compile, so its nodes run on the next provider: no linker"]
    assert {(row.provider, row.reason) for row in session.placement()} == {
        ("cpu-numpy", "late: failed to compile: no linker")
    }


def test_without_fallback_the_failure_is_raised():
    with pytest.raises(EPFail, match="late failed to compile: no linker"):
        InferenceSession(PROTO, providers=["late"], fallback=False).run(None, {"x": [1]})
