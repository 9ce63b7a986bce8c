import re
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from support import model

ROOT = Path(__file__).parents[3]
DOUBLING = "g (float[1, 3, H, W] x) => (float[1, 3, ?, ?] y) <float[4] by = {1, 1, 2, 2}> { y = Upsample(x, by) }"


@pytest.mark.parametrize("own_model", [False, True])
def test_the_upscaler_agrees_with_pillow(own_model, tmp_path, monkeypatch, capsys):
    waves = 128 + 100 * np.sin(np.mgrid[:30, :40, :3].transpose(1, 2, 3, 0) @ [0.1, 0.15, 1])
    image = Image.fromarray(waves.astype(np.uint8))
    image.save(tmp_path / "waves.png")
    onnx.save(model(DOUBLING, 9), tmp_path / "own.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sys, "argv", ["upscaler.py", "waves.png", "--size", "100x70", *["--model=own.onnx"] * own_model]
    )
    runpy.run_path(str(ROOT / "examples" / "upscaler.py"), run_name="__main__")

    got = np.asarray(Image.open("upscaled/waves-upscaled.png"), float)
    assert np.abs(got - np.asarray(image.resize((100, 70), Image.LANCZOS))).mean() < (4 if own_model else 1)
    assert int(re.search(r"over (\d+) frames", capsys.readouterr().out)[1]) > 1


def test_the_manuals_examples_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "opencl.md").read_text("utf-8"), re.DOTALL):
        exec(code, names)
    assert names["probabilities"].device_name() == "opencl"
    np.testing.assert_allclose(names["probabilities"].numpy().sum(1), np.ones(9), rtol=1e-5)
