"""ONNX Runtime Web's single-operator vectors (Microsoft, MIT), where onnxruntime's CPU provider agrees with them."""

import json

import numpy as np
import pytest
from onnx import AttributeProto, helper

import opdock
import support
from support.manual import ROOT

FOLDER = ROOT.parent / "shared/data/ort-web-ops"

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the vectors are not in ../shared/data/ort-web-ops")


def vectors():
    for path in sorted(FOLDER.glob("*.json")):
        for group in json.loads(path.read_text()):
            for case in group["cases"]:
                if case["onnxruntime_cpu_agrees"]:
                    yield pytest.param(group, case, id=f"{path.stem}/{group['name']}/{case['name']}")


def array(tensor):
    if tensor.get("data") is None:
        return None
    wide = np.array(tensor["data"], np.int64 if "int" in tensor["type"] else np.float64)
    return wide.astype(tensor["type"]).reshape(tensor["dims"])


def attribute(spec):
    """JSON does not tell 1 from 1.0, and the vectors leave the brackets off some lists."""
    kind = spec["type"]
    values = np.ravel(spec["data"]).astype({"f": float, "i": int, "s": str}[kind[0]]).tolist()
    value = values if kind.endswith("s") else values[0]
    return helper.make_attribute(spec["name"], value, attr_type=getattr(AttributeProto, kind.upper()))


@pytest.mark.parametrize("providers", [None, ["cpu-numpy"]], ids=["default", "cpu-numpy"])
@pytest.mark.parametrize(("group", "case"), list(vectors()))
def test_gives_the_expected_values(group, case, providers):
    opset = group.get("opset") or {"domain": "", "version": 21}
    inputs, outputs = ([array(tensor) for tensor in case[side]] for side in ("inputs", "outputs"))
    proto, feeds = support.node_model(
        group["operator"], inputs, outputs=len(outputs), opset=opset["version"], domain=opset["domain"]
    )
    (node,) = proto.graph.node
    node.attribute.extend(map(attribute, group.get("attributes") or ()))
    for index in reversed([index for index, value in enumerate(outputs) if value is None]):
        node.output[index] = ""
        del proto.graph.output[index]
    got = opdock.InferenceSession(proto, providers=providers).run(None, feeds)
    support.assert_same(got, [value for value in outputs if value is not None], 1e-3, 1e-3)
