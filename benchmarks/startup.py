"""Time whole processes beside onnxruntime's, and print the start-up tables of docs/performance.md. It needs Linux."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from workloads import WORKLOADS

NAMES = (
    "tiny_mlp forest_1 silero_stream mobilenet_v2 ocr_recognize minilm_1x16 resnet50 resnet50_qdq piper whisper_decode "
    "gpt2_decode"
)
WORKERS = 8
PROGRAM = """
import sys, numpy as np
session = __import__(sys.argv[1]).InferenceSession(sys.argv[2])
session.run(None, dict(np.load(sys.argv[3])))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], flush=True)
sys.stdin.read()
"""


def spawn(runtime: str, model: Path, folder: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-c", PROGRAM, runtime, model, folder / "feeds.npz"]
    environment = {**os.environ, "OPDOCK_CACHE_DIR": str(folder / "cache"), "ORT_DISABLE_TELEMETRY": "1"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def start(runtime: str, model: Path, folder: Path) -> tuple[float, float]:
    """The seconds until it has exited, and its peak in MB."""
    begin = time.perf_counter()
    peak = int(spawn(runtime, model, folder).communicate()[0])
    return time.perf_counter() - begin, peak * 1024 / 1e6


def prepared(name: str, folder: Path) -> Path:
    build, stream = WORKLOADS[name]
    np.savez(folder / "feeds.npz", **next(stream()))
    return build(folder)


def compare(name: str, folder: Path, rounds: int) -> list[float]:
    model, cold = prepared(name, folder), []
    for _ in range(rounds):
        shutil.rmtree(folder / "cache", ignore_errors=True)
        cold.append(start("opdock", model, folder)[0])
    time.sleep(2)  # until the files are old enough for their digests to be remembered
    second, _ = start("opdock", model, folder)
    turns = [(*start("opdock", model, folder), *start("onnxruntime", model, folder)) for _ in range(2 * rounds + 1)]
    warm, peak, peer, peer_peak = np.median(turns, 0)
    times = (f"{seconds:.2f}" for seconds in (np.median(cold), second, warm, peer))
    print(f"| {name} | {' | '.join(times)} | **{warm / peer:.2f}** | {peak:.0f} | {peer_peak:.0f} |", flush=True)
    return [np.median(cold) / peer, warm / peer, peak / peer_peak]


def pool_megabytes(runtime: str, model: Path, folder: Path, count: int) -> float:
    """The proportional set size of all workers, in which a page that they share counts once."""
    workers = [spawn(runtime, model, folder) for _ in range(count)]
    for worker in workers:
        worker.stdout.readline()
    reports = [Path(f"/proc/{worker.pid}/smaps_rollup").read_text() for worker in workers]
    for worker in workers:
        worker.communicate()
    return sum(int(report.split("Pss:")[1].split()[0]) for report in reports) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES.split(), help="the last is also run in a pool of workers")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Workload | Cold, s | Second, s | Warm, s | onnxruntime, s | Ratio | Peak, MB | onnxruntime's, MB |")
    print("|---" + "|--:" * 7 + "|")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:  # /tmp may be in memory
        folder, last = Path(scratch), arguments.names[-1]
        ratios = [compare(name, folder, arguments.rounds) for name in arguments.names]
        print("\nGeometric means: cold {:.2f}, warm {:.2f}, peak {:.2f}".format(*map(geometric_mean, zip(*ratios))))
        print(f"\n| Memory for {last}, MB | 1 worker | {WORKERS} workers |\n|---|--:|--:|")
        model = prepared(last, folder)
        for runtime in "opdock", "onnxruntime":
            sizes = (f"{pool_megabytes(runtime, model, folder, count):,.0f}" for count in (1, WORKERS))
            print(f"| {runtime} | {' | '.join(sizes)} |")


if __name__ == "__main__":
    main()
