"""What a provider that wraps an engine gets from a saved plan."""

import pytest

from opdock import _plugins
from opdock.errors import EPFail
from opdock.plugin import Provider
from opdock.toolkit import StaticShapeProvider
from support.engines import Engine, wrapping
from support.fake_providers import install, plugin


@pytest.fixture
def offer(monkeypatch):
    monkeypatch.setattr(_plugins.Plugins, "fingerprint", "of code that is in no file")
    return lambda provider: install(monkeypatch, plugin({"engine": provider}))


@pytest.mark.parametrize("base", [Provider, StaticShapeProvider])
@pytest.mark.parametrize("saves", [True, False])
def test_it_loads_its_engine_or_writes_the_same_model_again(start, path, offer, base, saves):
    offer(wrapping(models := [], base, saves=saves))
    assert [start(path, providers=["engine"]) for _ in range(2)] == [(1, "cold"), (1, "warm")]
    assert models == [models[0]] * (1 if saves else 2)


def test_a_loaded_engines_results_are_checked(start, path, offer, monkeypatch):
    offer(wrapping([]))
    start(path, providers=["engine"])
    monkeypatch.setattr(Engine, "run", lambda self, inputs, context: [inputs[0].repeat(2, 0)])
    with pytest.raises(EPFail, match=r"gave float32\[2,512\] for 'y'.*must be float32\[1,512\]"):
        start(path, providers=["engine"])


def test_a_partition_that_is_now_declined_is_planned_again(start, path, offer):
    verdicts = [None]
    offer(wrapping([], saves=False, check_partition=lambda self, graph: verdicts[-1]))
    start(path, providers=["engine"])
    verdicts.append("too small")
    assert start(path, providers=["engine"]) == (1, "cold")


@pytest.mark.parametrize(("base", "method"), [(Provider, "load"), (StaticShapeProvider, "load_static")])
@pytest.mark.parametrize("load", [lambda *_: 1 / 0, lambda *_: "no executable"])
def test_work_that_fails_to_load_is_compiled_again(start, path, offer, caplog, base, method, load):
    offer(wrapping(models := [], base, **{method: load}))
    assert [start(path, providers=["engine"])[0] for _ in range(2)] == [1, 1]
    assert len(models) == 2
    (warning,) = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert warning.startswith("engine failed to load its saved work, so it is compiled again: ")


@pytest.mark.parametrize("base", [Provider, StaticShapeProvider])
@pytest.mark.parametrize(
    ("save", "reason"), [(lambda self: 1 / 0, "division by zero"), (lambda self: {1}, "a set is not plain data")]
)
def test_the_graph_is_saved_though_its_engine_is_not(start, path, offer, monkeypatch, caplog, base, save, reason):
    offer(wrapping([], base))
    monkeypatch.setattr(Engine, "save", save)
    assert [start(path, providers=["engine"]) for _ in range(2)] == [(1, "cold"), (1, "warm")]
    assert f"engine failed to save its work, so the next start compiles it again: {reason}" in caplog.messages
