"""Properties that must hold on every graph."""

import zlib

import onnx
import pytest

import opdock
from opdock.plugin import HOST
from support import assert_same, run, run_peer
from support.fake_providers import CountingDevice, claiming, install, plugin
from support.random_graphs import random_model

SEEDS = range(80)


def unsimplified(proto, feeds):
    options = opdock.SessionOptions()
    options.graph_optimization_level = opdock.GraphOptimizationLevel.ORT_DISABLE_ALL
    return opdock.InferenceSession(proto, options, ["cpu-numpy"]).run(None, feeds)


def coin(*key, probability=0.5):
    return zlib.crc32(repr(key).encode()) % 1000 < 1000 * probability


@pytest.mark.parametrize("seed", SEEDS)
def test_simplifying_changes_no_result(seed):
    proto, feeds = random_model(seed)
    assert_same(run(proto, feeds), unsimplified(proto, feeds), atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS[:30])
def test_a_saved_simplified_model_gives_the_same_on_onnxruntime(seed, tmp_path):
    proto, feeds = random_model(seed)
    options = opdock.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    expected = opdock.InferenceSession(proto, options, ["cpu-numpy"]).run(None, feeds)
    saved = onnx.load(tmp_path / "saved.onnx")
    assert saved.opset_import == proto.opset_import
    assert_same(run_peer(saved, feeds), expected, atol=1e-4)


def test_the_random_graphs_reach_every_raised_operator():
    sessions = [opdock.InferenceSession(random_model(seed)[0], providers=["cpu-numpy"]) for seed in SEEDS[:40]]
    seen = {row.op_type for session in sessions for row in session.placement()}
    assert seen >= {"Attention", "Gelu", "LayerNormalization", "RMSNormalization", "If", "Loop"}


def random_providers(seed, devices):
    def provider(name):
        kind = claiming(
            lambda node: coin(seed, name, node.name, probability=0.9 if coin(seed, name, "greedy") else 0.4),
            devices[zlib.crc32(f"{seed} {name}".encode()) % len(devices)],
            inlines=coin(seed, name, "inlines"),
            on_host=lambda node: [0] * coin(seed, name, node.name, "host", probability=0.1),
        )
        kind.quantization = "integers" if coin(seed, name, "integers") else "as_written"
        return kind

    return {name: provider(name) for name in ("a", "b", "c")}


@pytest.mark.parametrize("seed", SEEDS)
def test_any_split_gives_cpu_numpys_results(seed, monkeypatch):
    """A cycle could not get past the plan, which has no slot for a value that is read before it is written."""
    proto, feeds = random_model(seed)
    providers = random_providers(seed, [HOST, CountingDevice("one"), CountingDevice("two")])
    install(monkeypatch, plugin(providers))
    session = opdock.InferenceSession(proto, providers=list(providers))
    assert_same(session.run(None, feeds), run(proto, feeds), atol=1e-4)
    assert not any("failed to compile" in row.reason for row in session.placement())


@pytest.mark.parametrize("seed", SEEDS[:40])
def test_any_partition_may_fail_to_compile(seed, monkeypatch):
    def flaky(provider):
        class Flaky(provider):
            def compile(self, graph):
                if coin(seed, self.name, graph.nodes[0].name):
                    raise RuntimeError("not this one")
                return super().compile(graph)

        return Flaky

    proto, feeds = random_model(seed)
    providers = {name: flaky(each) for name, each in random_providers(seed, [HOST, CountingDevice()]).items()}
    install(monkeypatch, plugin(providers))
    session = opdock.InferenceSession(proto, providers=list(providers))
    assert_same(session.run(None, feeds), run(proto, feeds), atol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_value_goes_to_each_device_at_most_once(seed, monkeypatch):
    proto, feeds = random_model(seed, control_flow=False)
    devices = [CountingDevice("one"), CountingDevice("two")]
    providers = random_providers(seed, devices)
    install(monkeypatch, plugin(providers))
    session = opdock.InferenceSession(proto, providers=list(providers))
    session.run_with_ort_values(None, feeds)  # this leaves the outputs where they are
    for device in devices:
        for moved in device.uploads, device.downloads:
            assert len(set(map(id, moved))) == len(moved)
