"""Test and time opencl-gpu on any OpenCL device, with no download. PyTorch is timed too, if it has that kind of device.

Inputs and outputs stay on the device, and each run is waited for. A time is the median over rounds in which the
sides take turns. Each result is first checked against the default CPU providers'.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import applications
import numpy as np
import onnx
import workloads
from onnx import helper, numpy_helper

import opdock
from opdock_opencl.runtime.discovery import open_device

ROUNDS, BURST_SECONDS = 5, 0.03
CAPACITY = 2048

Feeds = dict[str, Any]
Side = tuple[Callable[[], Any], Any]
"""A way to run once, and the result."""


def noise(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def decoder(folder: Path) -> Path:
    """Without leave to round the activations, so that all sides compute the same."""
    model = onnx.load(path := applications.decoder_int4(folder))
    for attribute in (each for node in model.graph.node for each in node.attribute if each.name == "accuracy_level"):
        attribute.i = 0
    onnx.save(model, path)
    return path


def step(past: int, tokens: int) -> Feeds:
    cache, total = noise(1, applications.KEY_HEADS, CAPACITY, applications.HEAD), past + tokens
    feeds = {"x": noise(1, tokens, applications.WIDTH), "last": np.int32([total - 1]), "total": np.array(total, "i")}
    return feeds | dict.fromkeys(applications.CACHES, cache)


def encoder_int8(folder: Path) -> Path:
    """In the form that onnxruntime's quantize_dynamic gives."""
    graph = (model := onnx.load(workloads.encoder(folder))).graph
    weights, nodes = {each.name: each for each in graph.initializer}, []
    for node in graph.node:
        if node.op_type != "MatMul":
            nodes.append(node)
            continue
        (x, w), (y,) = node.input, node.output
        unit = np.abs(matrix := numpy_helper.to_array(weights[w])).max() / 127
        weights[w].CopyFrom(numpy_helper.from_array(np.rint(matrix / unit).astype(np.int8), w))
        graph.initializer.append(numpy_helper.from_array(np.array(unit), f"{y}.unit"))
        nodes += [
            helper.make_node("DynamicQuantizeLinear", [x], [f"{y}.steps", f"{y}.scale", f"{y}.zero"]),
            helper.make_node("MatMulInteger", [f"{y}.steps", w, f"{y}.zero"], [f"{y}.sums"]),
            helper.make_node("Cast", [f"{y}.sums"], [f"{y}.floats"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{y}.scale", f"{y}.unit"], [f"{y}.factor"]),
            helper.make_node("Mul", [f"{y}.floats", f"{y}.factor"], [y]),
        ]
    graph.CopyFrom(helper.make_graph(nodes, "encoder_int8", graph.input, graph.output, graph.initializer))
    onnx.save(model, path := folder / "encoder_int8.onnx")
    return path


def recurrent(op_type: str, gates: int, folder: Path, **attributes: int) -> Path:
    net, units = workloads.Layers(256), 256
    weights = [
        noise(2, gates * units, units) / 16,
        noise(2, gates * units, units)[::-1] / 16,
        noise(2, 2 * gates * units),
    ]
    net.add(op_type, *weights, hidden_size=units, direction="bidirectional", **attributes)
    return net.save(folder / f"{op_type}.onnx", ["time", "batch", units])


def detector(folder: Path) -> Path:
    """The steps of a detection transformer's head: it picks the best places, samples there, and makes masks."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20]>
    g (float[1, 256, 80, 80] x, float[1, 6400] scores, float[1, 300, 16, 2] grid) => (float[] y)
    <int64[1] count = {300}, int64[1] points = {3}> {
        values, best = TopK(scores, count)
        squares = Mul(values, values)
        marked = ScatterElements <axis = 1> (scores, best, squares)
        samples = GridSample(x, grid)
        queries = ReduceMean <keepdims = 0> (samples, points)
        masks = Einsum <equation = "bcq,bchw->bqhw"> (queries, x)
        flat = Flatten <axis = 2> (masks)
        y = Add(flat, marked)
    }""")
    onnx.save(model, path := folder / "detector.onnx")
    return path


class Case(NamedTuple):
    model: Callable[[Path], Path]
    feeds: Callable[[], Feeds]
    tolerance: float = 1e-3
    peer: Callable[[Path], Path] | None = None
    """The model that PyTorch runs, if it is another."""


def of_shape(*shape: int) -> Callable[[], Feeds]:
    return lambda: {"x": noise(*shape)}


CASES = {
    "resnet50": Case(workloads.resnet50, of_shape(1, 3, 224, 224)),
    "resnet50_x32": Case(workloads.resnet50, of_shape(32, 3, 224, 224)),
    "mobilenet_v2": Case(workloads.mobilenet_v2, of_shape(1, 3, 224, 224)),
    "mobilenet_v2_x32": Case(workloads.mobilenet_v2, of_shape(32, 3, 224, 224)),
    "upscaler_subpixel": Case(workloads.upscaler_subpixel, of_shape(1, 3, 540, 960)),
    "upscaler_deconv": Case(workloads.upscaler_deconv, of_shape(1, 3, 540, 960)),
    "encoder_1x128": Case(workloads.encoder, of_shape(1, 128, 768)),
    "encoder_8x256": Case(workloads.encoder, of_shape(8, 256, 768)),
    "encoder_1x1500": Case(workloads.encoder, of_shape(1, 1500, 768)),
    "encoder_int8": Case(encoder_int8, of_shape(1, 128, 768), 0.1, workloads.encoder),
    "int4_token": Case(decoder, partial(step, 16, 1)),
    "int4_token_1024": Case(decoder, partial(step, 1024, 1)),
    "int4_prompt": Case(decoder, partial(step, 0, 256)),
    "lstm": Case(partial(recurrent, "LSTM", 4), of_shape(200, 4, 256)),
    "gru": Case(partial(recurrent, "GRU", 3, linear_before_reset=1), of_shape(200, 4, 256)),
    "detector": Case(
        detector, lambda: {"x": noise(1, 256, 80, 80), "scores": noise(1, 6400), "grid": noise(1, 300, 16, 2) / 3}
    ),
}


def opencl_side(path: Path, feeds: Feeds, options: dict[str, str]) -> Side:
    session = opdock.InferenceSession(path, providers=[("opencl-gpu", options)], fallback=False)
    binding = session.io_binding()
    binding.bind_output(session.get_outputs()[0].name, "opencl-gpu")
    for name, x in feeds.items():
        device = ("opencl-gpu", int(options["device"])) if x.ndim else ("cpu", 0)  # the host reads a scalar size
        binding.bind_ortvalue_input(name, value := opdock.OrtValue.ortvalue_from_numpy(x, *device))
        if name in applications.CACHES:
            binding.bind_ortvalue_output(f"new_{name}", value)
    session.run_with_iobinding(binding)

    def run() -> None:
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()

    return run, binding.get_outputs()[0].numpy()


def torch_device(on_cpu: bool) -> Any:
    """The CPU beside a CPU device, and otherwise PyTorch's first accelerator. None if there is no such thing."""
    try:
        import torch
    except ImportError:
        return None
    return torch.device("cpu") if on_cpu else torch.accelerator.current_accelerator(check_available=True)


def torch_name(device: Any) -> str:
    if device is None:
        return "is not timed"
    import torch

    return f"has {getattr(torch.get_device_module(device), 'get_device_name', lambda: device.type)()}"


def torch_sides(path: Path, feeds: Feeds, device: Any) -> dict[str, Side]:
    import torch
    import torch_peer

    model = torch_peer.load(path, device)
    given = {name: torch_peer.placed(x, device) for name, x in feeds.items()}
    torch.backends.cudnn.benchmark = True

    def side(tf32: bool) -> Side:
        def run() -> Any:
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
            y = model(given)
            torch.get_device_module(device).synchronize()
            return y

        return run, run().cpu().numpy()

    return {"PyTorch float32": side(False)} | ({"PyTorch TF32": side(True)} if device.type == "cuda" else {})


def burst(run: Callable[[], Any]) -> float:
    times, end = [], time.perf_counter() + BURST_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(case: Case, folder: Path, options: dict[str, str], peer_device: Any) -> str:
    path, feeds = case.model(folder), case.feeds()
    wanted = opdock.InferenceSession(path).run(None, feeds)[0]
    start = time.perf_counter()
    sides = {"opencl-gpu": opencl_side(path, feeds, options)}
    first = time.perf_counter() - start
    sides["tuned"] = opencl_side(path, feeds, {**options, "tune": "true"})
    if peer_device:
        sides |= torch_sides(case.peer(folder) if case.peer else path, feeds, peer_device)
    errors = {name: np.abs(result - wanted).max() / np.abs(wanted).max() for name, (_, result) in sides.items()}
    if not (errors["opencl-gpu"] <= case.tolerance >= errors["tuned"]):
        raise ArithmeticError(f"it is wrong. Its errors over its largest value: {errors}")
    times = dict(zip(sides, np.median([[burst(run) for run, _ in sides.values()] for _ in range(ROUNDS)], axis=0)))
    cells = [f"{name} {1e3 * seconds:.2f} ms ({errors[name]:.0e})" for name, seconds in times.items()]
    if peer_device:
        cells.append(f"ratio {times['opencl-gpu'] / times['PyTorch float32']:.2f}")
    return f"{', '.join(cells)}; load and first run {first:.1f} s"


def main() -> bool:
    """Whether anything has failed. The rest still runs, so that one visit to a machine shows all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(CASES)}")
    parser.add_argument("--test", action="store_true", help="first run the plugin's tests, on the default device")
    parser.add_argument("--device", type=int, default=0, metavar="INDEX")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE", help="one of the provider's")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    tests = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).parents[1] / "plugins" / "opencl")]
    has_failed = arguments.test and subprocess.run(tests).returncode != 0

    options = {**dict(each.partition("=")[::2] for each in arguments.option), "device": str(arguments.device)}
    device = open_device(options["device"])
    peer_device = torch_device(device.is_cpu)
    print(f"OpenCL has {device.description}, and PyTorch {torch_name(peer_device)}.")
    print("Each time is followed by the error, over the result's largest value.")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names or CASES:
            try:
                report = measure(CASES[name], Path(folder), options, peer_device)
            except (opdock.errors.OpdockError, ArithmeticError) as error:
                report, has_failed = f"FAILED: {error}", True
            print(f"{name:18}", report, flush=True)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
