"""Runs one model across both of `opdock new-provider`'s packages and each of our providers. tox installs them."""

import numpy as np
import onnx.parser

import opdock

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, -2, 3, 0.5}> {
        a = LeakyRelu(x)  b = MatMul(a, w)  c = Tanh(b)  d = MatMul(c, w)  y = Add(d, a)
    }
""")

for ours in ("cpu-jit", "example", "opencl-gpu", "webnn"):
    session = opdock.InferenceSession(MODEL, providers=["demo-kernels", "demo-engine", ours])
    third = "cpu-numpy" if ours == "example" else ours
    found = [row.provider for row in session.placement()]
    assert found == ["demo-kernels", "demo-engine", third, "demo-engine", "demo-kernels"], found
    for rows in (1, 5):
        feeds = {"x": np.linspace(-1, 1, 2 * rows, dtype=np.float32).reshape(rows, 2)}
        wanted = opdock.InferenceSession(MODEL, providers=["cpu-numpy"]).run(None, feeds)
        np.testing.assert_allclose(session.run(None, feeds), wanted, rtol=1e-4, atol=1e-5)
print("The new providers shared a model with each of ours.")
