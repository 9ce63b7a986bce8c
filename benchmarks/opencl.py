"""Time opencl-gpu on any OpenCL device, with no download. Where PyTorch has a GPU, it is timed too.

Inputs and outputs stay on the device, and each run is waited for. A time is the median over rounds in which the
sides take turns. Each result is first checked against the default CPU providers'.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import workloads

import opdock

CASES = {
    "resnet50": (workloads.resnet50, (1, 3, 224, 224)),
    "resnet50_x32": (workloads.resnet50, (32, 3, 224, 224)),
    "mobilenet_v2": (workloads.mobilenet_v2, (1, 3, 224, 224)),
    "mobilenet_v2_x32": (workloads.mobilenet_v2, (32, 3, 224, 224)),
    "upscaler_subpixel": (workloads.upscaler_subpixel, (1, 3, 540, 960)),
    "upscaler_deconv": (workloads.upscaler_deconv, (1, 3, 540, 960)),
    "encoder_1x128": (workloads.encoder, (1, 128, 768)),
    "encoder_8x256": (workloads.encoder, (8, 256, 768)),
}
ROUNDS, BURST_SECONDS = 5, 0.03

Side = tuple[Callable[[], None], Any]
"""A way to run once, and the result."""


def opencl_side(path: Path, x: Any, options: dict[str, str]) -> Side:
    session = opdock.InferenceSession(path, providers=[("opencl-gpu", options)], fallback=False)
    binding, output = session.io_binding(), session.get_outputs()[0].name
    binding.bind_output(output, "opencl-gpu")
    binding.bind_ortvalue_input("x", opdock.OrtValue.ortvalue_from_numpy(x, "opencl-gpu", int(options["device"])))
    session.run_with_iobinding(binding)

    def run() -> None:
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()

    return run, binding.copy_outputs_to_cpu()[0]


def torch_sides(path: Path, x: Any) -> dict[str, Side]:
    try:
        import torch
        import torch_peer
    except ImportError:
        return {}
    if not torch.cuda.is_available():
        return {}
    model, given = torch_peer.load(path, "cuda"), torch.tensor(x, device="cuda")
    torch.backends.cudnn.benchmark = True

    def side(tf32: bool) -> Side:
        def run() -> Any:
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
            y = model(given)
            torch.cuda.synchronize()
            return y

        return run, run().cpu().numpy()

    return {"PyTorch float32": side(False), "PyTorch TF32": side(True)}


def burst(run: Callable[[], None]) -> float:
    times, end = [], time.perf_counter() + BURST_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(path: Path, shape: tuple[int, ...], options: dict[str, str]) -> str:
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    (wanted,) = opdock.InferenceSession(path).run(None, {"x": x})
    start = time.perf_counter()
    sides = {"opencl-gpu": opencl_side(path, x, options)}
    first = time.perf_counter() - start
    sides["tuned"] = opencl_side(path, x, {**options, "tune": "true"})
    sides |= torch_sides(path, x)
    errors = {name: np.abs(result - wanted).max() / np.abs(wanted).max() for name, (_, result) in sides.items()}
    if max(errors["opencl-gpu"], errors["tuned"]) > 1e-3:
        raise SystemExit(f"{path.stem} is wrong. Its errors over its largest value: {errors}")
    rounds = [[burst(run) for run, _ in sides.values()] for _ in range(ROUNDS)]
    cells = (f"{name} {1e3 * ms:.2f} ms ({errors[name]:.0e})" for name, ms in zip(sides, np.median(rounds, axis=0)))
    return f"{', '.join(cells)}; load and first run {first:.1f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(CASES)}")
    parser.add_argument("--device", type=int, default=0, metavar="INDEX")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE", help="one of the provider's")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    print("Each time is followed by the error, over the result's largest value.")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.names or CASES:
            build, shape = CASES[name]
            settings = {**dict(each.partition("=")[::2] for each in arguments.option), "device": str(arguments.device)}
            print(f"{name:18}", measure(build(Path(folder)), shape, settings), flush=True)
