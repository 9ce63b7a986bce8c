"""What test_oclgrind.py runs on the simulated device, in the GPU's schedule. It interprets, so shapes are small."""

import os

import numpy as np
import pytest

import networks
import opdock.testing
from on_device import PROVIDER, assert_like_numpy, noise, open_session
from opdock.errors import InvalidArgument
from opdock_opencl import schedules
from opdock_opencl.routines import product
from opdock_opencl.routines.tiling import Tiling
from opdock_opencl.runtime import memory
from opdock_opencl.runtime.discovery import open_device
from support import model, node_model

TestSweep = opdock.testing.sweep(
    PROVIDER,
    {"schedule": "gpu"},
    only=r".*-(float32|bool)",
    sample=None if os.environ.get("OPDOCK_TEST_ALL") else 130,
    forms=["small"],
)


@pytest.fixture(autouse=True)
def exact_buffers(monkeypatch, request):
    """The pool rounds sizes up, which would hide a small overrun. So would the slack, which only a CPU needs."""
    assert "Oclgrind" in open_device("").description
    monkeypatch.setattr(memory.Memory, "pooled", lambda self, size: self.exact(max(size, 1)))
    if "cpu" not in request.node.name:
        monkeypatch.setattr(memory, "_SLACK", 0)


@pytest.mark.parametrize(
    "options", [{"schedule": "gpu"}, {"schedule": "gpu", "layout": "nchw"}, {"schedule": "cpu"}], ids=str
)
@pytest.mark.parametrize("network", networks.NETWORKS)
def test_network(network, options, monkeypatch):
    monkeypatch.setattr(schedules, "_GPU_TILES", schedules._GPU_TILES[-1:])
    proto, feeds = network()
    assert_like_numpy(proto, feeds(6), **options)


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
@pytest.mark.parametrize("network", networks.WITHOUT_LAYOUTS)
def test_other_network(network, schedule, monkeypatch):
    monkeypatch.setattr(schedules, "_GPU_TILES", schedules._GPU_TILES[-1:])
    proto, feeds = network()
    session = assert_like_numpy(proto, feeds(5), schedule=schedule)
    assert_like_numpy(proto, feeds(40 if network in (networks.language_model, networks.detector) else 6), session)


def test_attention_over_several_tiles():
    inputs = [noise(1, 1, 35, 33), noise(1, 1, 67, 33), noise(1, 1, 67, 66)]
    assert_like_numpy(*node_model("Attention", inputs, opset=23), schedule="gpu")


@pytest.mark.parametrize("tile", [*schedules._GPU_TILES, schedules._SMALLEST_GPU_TILE], ids=lambda tile: str(tile[:5]))
@pytest.mark.parametrize(("extra", "splits", "dtype"), [(4, 1, "float32"), (-3, 2, "float16")])
def test_tile(tile, extra, splits, dtype, monkeypatch):
    monkeypatch.setattr(product, "best_tiling", lambda *_: Tiling(tile, splits))
    depth, columns = 2 * tile.depth + extra, tile.columns + min(extra, 0)
    inputs = [each.astype(dtype) for each in (noise(tile.rows + extra, depth), noise(depth, columns), noise(columns))]
    assert_like_numpy(*node_model("Gemm", inputs, constant=(1, 2)), tolerance=2e-3, schedule="gpu")


@pytest.mark.parametrize("length", [5, 70, 2500])
@pytest.mark.parametrize("op_type", ["Softmax", "ArgMax"])
def test_teams_of_several_sizes(op_type, length):
    assert_like_numpy(*node_model(op_type, [noise(3, length)], axis=1), schedule="gpu")


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_the_paths_for_missing_values(schedule):
    x, values, mask = noise(1, 32, 9, 11), noise(1, 2, 3, 5), np.array([True, False, True])
    x[0, 3, 8, 0], values[:, :, 1] = 1e9, np.nan
    convolution = node_model("Conv", [x, noise(17, 32, 3, 3)], constant=(1,), pads=[1] * 4)
    assert_like_numpy(*convolution, schedule=schedule)
    assert_like_numpy(*node_model("Attention", [noise(1, 2, 3, 5)] * 2 + [values, mask], opset=23), schedule=schedule)


def test_a_wild_index_reads_nothing_outside():
    session = open_session(model("g (float[5, 6] x, int64[2] i) => (float[] y) { y = Gather(x, i) }"), schedule="gpu")
    with pytest.raises(InvalidArgument, match="out of range"):
        session.run(None, {"x": noise(5, 6), "i": np.array([10**6, -6])})
