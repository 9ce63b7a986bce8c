"""The examples of docs/webnn.md."""

import re
from pathlib import Path

import numpy as np
import onnx

from support import model

PAGE = Path(__file__).parents[3] / "docs/webnn.md"
API, PROVIDER = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)


def test_the_apis_example_convolves():
    names = {}
    exec(API, names)
    taps = np.array([2, 3, 3, 3, 3, 3, 3, 2], np.float32)
    np.testing.assert_array_equal(names["result"], np.broadcast_to(3 * np.outer(taps, taps), (1, 4, 8, 8)), strict=True)


def test_the_providers_example_lists_what_chromium_would_refuse(tmp_path, monkeypatch, capsys):
    onnx.save(model("g (int64[3] x) => (int64[3] y) { [flip] n = Neg(x) [size] y = Abs(n) }"), tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    exec(PROVIDER, {})
    assert capsys.readouterr().out == "size webnn: abs: input is int64, and must be one of float32, float16, int32\n"
