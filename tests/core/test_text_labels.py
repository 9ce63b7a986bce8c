"""A classifier's text labels become a Gather."""

import numpy as np
import pytest

import opdock
from support import model

CLASSIFIER = """label, scores = ai.onnx.ml.LinearClassifier
    <coefficients = [1.0, -1.0], intercepts = [0.0, 0.0], classlabels_strings = ["plus", "minus"]>(x)"""


@pytest.mark.parametrize(
    ("outputs", "rest", "others"),
    [
        ("label", "", []),
        ("copy", "copy = Identity(label)", []),
        ("label, copy", "copy = Identity(label)", ["Identity"]),
        ("one, two", "one = Identity(label) two = Identity(label)", ["Identity"] * 2),
    ],
)
def test_every_reader_gets_the_text(outputs, rest, others):
    proto = model(f"g (float[N, 1] x) => ({outputs}) {{ {CLASSIFIER} {rest} }}", ai_onnx_ml=1)
    session = opdock.InferenceSession(proto, providers=["cpu-numpy"])
    assert [row.op_type for row in session.placement()] == ["LinearClassifier", "Gather", *others]
    for names in None, ["label"]:
        for labels in session.run(names, {"x": np.float32([[-1], [1]])}):
            assert labels.tolist() == ["minus", "plus"]
