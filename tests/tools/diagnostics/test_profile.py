"""No test here reads a real clock: the device's counts what its launches say that they cost."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from opdock import InferenceSession, SessionOptions
from opdock.diagnostics import profile
from opdock.errors import InvalidArgument, NoSuchFile
from opdock.plugin import Launch
from support import model, node_model
from support.fake_providers import CountingDevice, Interpreter, claiming

SECONDS = {"MatMul": 1.0, "Add": 2.0, "Conv": 3.0, "Relu": 500.0}


class ClockedDevice(CountingDevice):
    def __init__(self):
        super().__init__("gpu")
        self.now, self.log = 0.0, []

    def upload(self, array):
        self.now += 0.25
        return super().upload(array)

    def download(self, tensor):
        self.now += 0.5
        return super().download(tensor)

    def wait(self):
        self.log.append("wait")

    def mark(self):
        self.log.append("mark")
        return {"at": self.now}

    def elapsed(self, start, end):
        self.log.append("elapsed")
        return end["at"] - start["at"]


def clocked(relaunch=lambda launches: launches, claims=lambda node: True):
    """A provider on such a device. `relaunch` maps a partition's launches, one for each node, to those it reports."""
    device = ClockedDevice()

    class Relaunching(Interpreter):
        def launches(self, inputs, context):
            plain = []
            launches = super().launches(inputs, context)
            try:
                while True:
                    plain.append(next(launches))
            except StopIteration as finished:
                outputs = finished.value
            for launch in relaunch(plain):
                device.now += sum(SECONDS.get(node.op_type, 1) for node in launch.nodes)
                yield launch
            return outputs

    class Clocked(claiming(claims, device)):
        clock = device

        def compile(self, graph):
            return Relaunching(self, graph)

    return Clocked


LAYER = model(
    "g (float[n, 4] x) => (float[n, 8] y) { a = MatMul(x, w)  b = Sin(a)  y = Add(b, b) }",
    constants={"w": np.ones((4, 8), np.float32)},
)


def operations(step):
    return round(step.gflops * 1e9 * step.seconds)


def test_times_come_from_the_devices_marks_and_transfers_have_rows(offer):
    result = profile(LAYER, providers=offer(clocked(claims={"MatMul", "Add"})), sizes={"n": 5}, runs=2)
    rows = [(step.kind, step.provider, step.kernels, step.seconds) for step in result.steps]
    assert rows.pop(3)[:2] == ("compute", "cpu-numpy")
    upload, download = (
        ("transfer", "core", ("transfer to gpu",), 0.25),
        ("transfer", "core", ("transfer to host",), 0.5),
    )
    product, total = ("compute", "fake", ("MatMul",), 1), ("compute", "fake", ("Add",), 2)
    assert rows == [upload, product, download, upload, total, download]
    step = result.steps[1]
    assert (step.inputs, step.outputs, operations(step)) == (("float32[5,4]", "float32[4,8]"), ("float32[5,8]",), 320)
    assert step.gigabytes_per_second == pytest.approx(4 * (20 + 32 + 40) / 1e9)
    assert sum(step.share for step in result.steps) == pytest.approx(1)
    assert [step.after for step in result.steps if step.kind == "compute"] == [(), (1,), (3,)]
    assert {(cost.stage, cost.provider) for cost in result.setup} >= {
        ("compiling", "fake"),
        ("compiling in the first run", "fake"),
    }


def test_a_sessions_trace_uses_the_marks_and_reads_them_after_the_run(offer, tmp_path):
    provider = clocked()
    options = SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    session = InferenceSession(LAYER, options, offer(provider))
    session.run(None, {"x": np.ones((1, 4), np.float32)})
    assert provider.clock.log[:7] == ["wait", *["mark"] * 5, "wait"]
    events = [event for event in json.loads(Path(session.end_profiling()).read_text()) if event["cat"] == "Node"]
    assert [event["dur"] / 1e6 for event in events] == [0.25, 1, 1, 2]
    assert [round((event["ts"] - events[0]["ts"]) / 1e6, 2) for event in events] == [0, 0.25, 1.25, 2.25]


def test_several_launches_of_one_node_are_one_step_and_a_relayout_is_another(offer):
    def in_chunks(launches):
        for launch in launches:
            yield from (replace(launch, kernel=name) for name in ("split", "product", "relayout", "split", "product"))

    proto, feeds = node_model("MatMul", [np.ones((2, 3), np.float32), np.ones((3, 5), np.float32)], constant=[1])
    _, product, layout, _ = profile(proto, feeds, offer(clocked(in_chunks)), runs=1).steps
    assert (product.kernels, product.calls, product.seconds, operations(product)) == (("split", "product"), 1, 4, 60)
    assert (layout.kind, layout.seconds, layout.gflops) == ("layout", 1, None)


def test_a_loops_trips_are_calls_of_one_step():
    text = """g (float[2, 2] x) => (float[2, 2] y) {
        y = Scan<num_scan_inputs = 1,
            body = body (float[2, 2] s, float[2, 2] m) => (t) { t = MatMul(s, m) }>(x, ms) }"""
    (step,) = profile(model(text, constants={"ms": np.ones((7, 2, 2), np.float32)}), providers=["cpu-numpy"]).steps
    assert (step.calls, operations(step)) == (7, 7 * 16)


def test_a_provider_that_runs_a_partition_as_one_launch_is_cut_before_each_product(offer):
    def whole(launches):
        yield Launch("dispatch", tuple(node for launch in launches for node in launch.nodes))

    text = "g (float[1, 1, 4, 4] x) => (y) { a = Conv(x, k)  b = Add(a, a)  y = MatMul(b, b) }"
    result = profile(model(text, constants={"k": np.ones((1, 1, 3, 3), np.float32)}), providers=offer(clocked(whole)))
    rows = [(step.operators, step.seconds, operations(step)) for step in result.steps if step.kind == "compute"]
    assert (result.cut, rows) == (("fake",), [(("Conv", "Add"), 5, 2 * 4 * 9 + 4), (("MatMul",), 1, 16)])


def test_the_peak_is_measured_through_the_provider_and_slow_steps_are_marked(offer):
    text = "g (float[256, 256] x) => (float[256, 256] y) { a = MatMul(x, x)  b = Neg(a)  y = Relu(b) }"
    result = profile(model(text), providers=offer(clocked()), runs=1)
    (peak,) = result.peaks
    assert (peak.device, peak.gflops) == ("gpu", pytest.approx(2 * 256**3 / 1e9))
    assert [step.operators for step in result.steps if step.slow] == [("Relu",)]
    assert result.steps[1].of_peak == pytest.approx(2, abs=1)


def test_a_device_without_the_operators_has_no_peak(offer):
    result = profile(LAYER, providers=offer(clocked(claims={"Sin"})), runs=1)
    assert [(peak.gflops, peak.gigabytes_per_second) for peak in result.peaks if peak.device == "gpu"] == [(None, None)]


@pytest.mark.parametrize("provider", ["cpu-numpy", "cpu-jit"])
@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes", "multiply_adds"),
    [
        ("Conv", [(2, 4, 9, 9), (6, 2, 3, 3)], {"group": 2, "strides": [2, 2]}, 2 * 6 * 4 * 4 * 2 * 9),
        ("ConvTranspose", [(1, 4, 5, 5), (4, 3, 4, 4)], {"strides": [2, 2]}, 4 * 25 * 3 * 16),
        ("Gemm", [(7, 3), (5, 7)], {"transA": 1, "transB": 1}, 3 * 5 * 7),
        ("MatMul", [(2, 1, 3, 4), (5, 4, 6)], {}, 10 * 3 * 4 * 6),
        ("Einsum", [(2, 3, 4), (2, 4, 5)], {"equation": "...ij,...jk->...ik"}, 2 * 3 * 4 * 5),
        ("Attention", [(1, 2, 3, 8), (1, 2, 5, 8), (1, 2, 5, 4)], {"opset": 23}, 2 * 3 * 5 * (8 + 4)),
        ("LSTM", [(3, 2, 5), (1, 16, 5), (1, 16, 4)], {"hidden_size": 4}, 3 * 2 * 16 * 9),
    ],
)
def test_a_products_arithmetic_is_counted(op_type, shapes, attributes, multiply_adds, provider, monkeypatch):
    pytest.importorskip("llvmlite" if provider == "cpu-jit" else "numpy")
    monkeypatch.setattr("opdock._tools.diagnostics.profile.measure_peaks", lambda *arguments: ())
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    steps = profile(*node_model(op_type, arrays, constant=[1], **attributes), [provider], runs=1).steps
    assert [operations(step) for step in steps if op_type in step.operators] == [2 * multiply_adds]


def test_a_step_names_the_nodes_that_were_merged_into_it_and_shapes_that_follow_from_data():
    text = """g (float[1, 1, n] x) => (y) {
        [where] i = NonZero(x)  [cast] f = Cast<to = 1>(i)  [lift] u = Unsqueeze(f, zero)
        [conv] c = Conv(u, k)  [scale] y = Mul(c, two) }"""
    constants = {"zero": [0], "k": np.ones((2, 3, 1), np.float32), "two": np.float32(2)}
    result = profile(model(text, constants=constants), {"x": [[[1, 0, 1, 1, 1]]]}, ["cpu-numpy"], runs=1)
    step = result.steps[-1]
    assert (step.nodes, step.outputs, operations(step)) == (("conv", "scale"), ("float32[1,2,4]",), 48)
    assert not result.shapes_vary


def test_shapes_that_change_from_run_to_run_are_pointed_out():
    text = "g (float[100000] x) => (y) { r = RandomNormalLike(x)  p = Relu(r)  y = NonZero(p) }"
    assert profile(model(text), providers=["cpu-numpy"]).shapes_vary


def test_bad_arguments_are_refused_before_any_work(tmp_path):
    with pytest.raises(NoSuchFile, match="no folder"):
        profile("missing.onnx", html=tmp_path / "nowhere" / "page.html")
    with pytest.raises(InvalidArgument, match="runs must be"):
        profile("missing.onnx", runs=0)
