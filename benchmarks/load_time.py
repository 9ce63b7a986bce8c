"""How load time grows with the number of nodes: `python benchmarks/load_time.py [PROVIDER]`."""

import sys
import time

import onnx.parser

import opdock

SIZES = (2_000, 20_000)
LAYER = ("Mul({}, scale)", "Add({}, v0)", "Relu({})", "Softmax({})")


def chain(count):
    nodes = " ".join(f"v{at + 1} = {LAYER[at % len(LAYER)].format(f'v{at}')}" for at in range(count))
    text = f"chain (float[N,4] v0) => (float[N,4] v{count}) <float scale = {{0.5}}> {{ {nodes} }}"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}').SerializeToString()


def load_seconds(model, providers):
    start = time.process_time()
    opdock.InferenceSession(model, providers=providers)
    return time.process_time() - start


if __name__ == "__main__":
    models = [chain(count) for count in SIZES]
    rounds = [[load_seconds(model, sys.argv[1:]) for model in models] for _ in range(3)]
    small, large = map(min, zip(*rounds))
    print(f"{SIZES[0]:,} nodes: {small:.2f} s. {SIZES[1]:,} nodes: {large:.2f} s. Ratio: {large / small:.1f}.")
