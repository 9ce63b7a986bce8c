"""A saved plan does all that the one it was saved from does."""

import gc

import numpy as np
import onnx
import pytest

import opdock
from opdock.errors import InvalidArgument
from support import assert_same, finish_saves, model
from support.random_graphs import random_model

each_provider = pytest.mark.parametrize("providers", [None, ["cpu-numpy"]], ids=["default", "cpu-numpy"])


def cold_and_warm(tmp_path, proto, use, providers=None):
    """What `use` makes of a new session, and of one that maps its plan and has to record nothing."""
    onnx.save(proto, tmp_path / "m.onnx")
    cold = use(opdock.InferenceSession(tmp_path / "m.onnx", providers=providers))
    finish_saves()
    gc.collect()
    warm = use(session := opdock.InferenceSession(tmp_path / "m.onnx", providers=providers))
    assert not any(plan.account.nodes_loaded for plan in session._planner.plans)
    assert session.recordings().count == 0
    return cold, warm


@each_provider
@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_with_control_flow(tmp_path, seed, providers):
    proto, feeds, *_ = random_model(seed)
    cold, warm = cold_and_warm(tmp_path, proto, lambda session: session.run(None, feeds), providers)
    assert_same(warm, cold, rtol=0, atol=0)


@each_provider
def test_text_sequences_maps_and_narrow_types(tmp_path, providers):
    text = """g (float[n,2] x, bfloat16[2] b, float16[2] h) => (words, list, maps, wide, half) {
        at = ArgMax<axis = 1, keepdims = 0>(x)  words = Gather(names, at)  list = SequenceConstruct(x, x)
        maps = ai.onnx.ml.ZipMap<classlabels_strings = ["b", "a"]>(x)  wide = Cast<to = 1>(b)  half = Exp(h)
    }"""
    proto = model(text, constants={"names": np.array(["\0ä", ""], object)}, ai_onnx_ml=3)
    narrow = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    feeds = {"x": np.eye(2, dtype=np.float32), "b": np.ones(2, narrow), "h": np.ones(2, np.float16)}
    cold, warm = cold_and_warm(tmp_path, proto, lambda session: repr(session.run(None, feeds)), providers)
    assert warm == cold


@each_provider
def test_all_that_a_session_says_of_itself(tmp_path, providers):
    text = (
        "g (float[n,3] x, int64[1] at, float[3] b) => (y, size) { s = Add(x, b)  y = Gather(s, at)  size = Shape(x) }"
    )
    proto = model(text, constants={"b": np.ones(3, np.float32)})
    onnx.helper.set_model_props(proto, {"\0": "text", "author": "ä"})
    feeds = {"x": np.ones((2, 3), np.float32), "at": np.int64([1])}

    def describe(session):
        outputs = session.run(None, feeds), session.run(["s"], feeds), session.run(None, {**feeds, "b": [1, 2, 3]})
        with pytest.raises(InvalidArgument, match=r"Gather.*float32\[5,3\]") as failure:
            session.run(None, {"x": np.ones((5, 3), np.float32), "at": np.int64([7])})
        launches = [(each.kernel, [node.name for node in each.nodes], each.outputs) for each in session.steps(feeds)]
        arguments = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        return repr([outputs, failure.value, launches, arguments, session.get_modelmeta(), session.placement()])

    cold, warm = cold_and_warm(tmp_path, proto, describe, providers)
    assert warm == cold


def test_a_shape_that_a_warm_session_records_is_saved_too(tmp_path):
    pytest.importorskip("llvmlite")
    weights = np.random.default_rng(0).normal(size=(32, 32, 3, 3)).astype(np.float32)
    onnx.save(model("g (float[n,32,h,w] x) => (y) { y = Conv(x, k) }", constants={"k": weights}), tmp_path / "m.onnx")
    counts = []
    for shape in (1, 32, 9, 9), (3, 32, 20, 31), (3, 32, 20, 31), (1, 32, 9, 9):
        session = opdock.InferenceSession(tmp_path / "m.onnx")
        (y,) = session.run(None, {"x": np.ones(shape, np.float32)})
        np.testing.assert_allclose(y[-1, :, -1, -1], weights.sum((1, 2, 3)), atol=1e-3)
        counts.append(session.recordings().count)
        del session
        finish_saves()
    assert counts == [1, 1, 0, 0]
