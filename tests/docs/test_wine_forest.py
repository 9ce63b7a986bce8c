import runpy

import numpy as np
import pytest

from support.manual import ROOT


def test_the_example_agrees_with_scikit_learn():
    pytest.importorskip("skl2onnx")
    names = runpy.run_path(str(ROOT / "examples" / "wine_forest.py"), run_name="__main__")
    assert {row.provider for row in names["session"].placement()} == {"cpu-jit"}
    assert names["labels"].tolist() == names["pipeline"].predict(names["new"]).tolist()
    # A scaled value that is one bit off can fall on the other side of one tree's threshold.
    np.testing.assert_allclose(names["probabilities"], names["pipeline"].predict_proba(names["new"]), atol=0.021)
