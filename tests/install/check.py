"""Checks that an installation has exactly the providers that the arguments name, and that a model runs on each.

tox runs it in each combination of packages. It is a script, since the base installation has no pytest.
"""

import logging
import sys

import numpy as np
import onnx.parser

import opdock

MODEL = """
    <ir_version: 10, opset_import: ["": 21]>
    g (float[n, 3] x) => (float[n, 3] y) <float[3] w = {1, -2, 3}> { a = Mul(x, w) b = Add(a, x) y = Relu(b) }
"""
# It needs the schemas of com.microsoft, and RE2.
TOKENIZER = """
    <ir_version: 10, opset_import: ["com.microsoft": 1]>
    g (string[1] x) => (string[1, n] y) {
        y = com.microsoft.Tokenizer<tokenexp = "[a-z]+", mark = 0, mincharnum = 1, pad_value = "">(x)
    }
"""


class NoWarnings(logging.Handler):
    """A broken plugin and a skipped provider are only warnings to a user."""

    def emit(self, record):
        sys.exit(f"opdock warned: {record.getMessage()}")


def main(expected):
    logging.getLogger("opdock").addHandler(NoWarnings(logging.WARNING))
    found = set(opdock.get_available_providers()) - {"CPUExecutionProvider"}
    if found != set(expected):
        sys.exit(f"The providers are {sorted(found)}, and should be {sorted(expected)}.")
    for provider in expected:
        session = opdock.InferenceSession(onnx.parser.parse_model(MODEL), providers=[provider], fallback=False)
        (y,) = session.run(None, {"x": np.array([[1, 2, 3], [-4, -5, 6]], np.float32)})
        np.testing.assert_array_equal(y, [[2, 0, 12], [0, 5, 24]], f"on {provider}")
    (tokens,) = opdock.InferenceSession(onnx.parser.parse_model(TOKENIZER)).run(None, {"x": ["to be"]})
    np.testing.assert_array_equal(tokens, [["to", "be"]])
    print(f"A model ran on each of {', '.join(expected)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
