"""Seeded random nodes of the neural-network and quantisation operators, at every version and type."""

import contextlib
import os

import numpy as np
import onnx
import pytest

import support
from inferred import assert_inference_agrees
from layer_cases import LayerDraw, schemas
from operator_cases import type_names

CASES = int(os.environ.get("OPDOCK_SWEEP_CASES", "10"))
TOLERANCES = {"float16": (1e-2, 1e-2), "bfloat16": (3e-2, 3e-2)}
UNKNOWN_TO_PEER = {
    "AveragePool": [1],
    "BatchNormalization": [1, 6],
    "CausalConvWithState": [29],
    "DequantizeLinear": [28],
    "Einsum": [28],
    "Gemm": [1, 6, 29],
    "GlobalLpPool": [1, 22],
    "GroupedMatMul": [29],
    "GRU": [1, 3],
    "InstanceNormalization": [1],
    "LinearAttention": [29],
    "LpPool": [1],
    "LSTM": [1],
    "MaxRoiPool": [22],
    "MeanVarianceNormalization": [29],
    "QuantizeLinear": [28],
    "RNN": [1],
    "RoiAlign": [22],
    "Upsample": [1, 10],
}

every_version = pytest.mark.parametrize("schema", schemas(), ids=lambda s: f"{s.op_type}-{s.since_version}")


def peer_differs(proto, feeds, got):
    """Where onnxruntime 1.32 departs from the standard."""
    node = proto.graph.node[0]
    given = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    types = {value.dtype.name for value in feeds.values()}
    types |= {onnx.helper.tensor_dtype_to_np_dtype(value.data_type).name for value in proto.graph.initializer}
    gaps = any(stride > taps for stride, taps in zip(given.get("strides", ()), given.get("kernel_shape", ())))
    if gaps and given.get("auto_pad", b"").startswith(b"SAME"):  # it crops a pool's input, and a transposed result
        return True
    return {
        "AffineGrid": given.get("align_corners") and 1 in got[0].shape[1:-1],  # it puts a lone pixel at 1, not -1
        "Attention": given.get("is_causal") and got[0].shape[-2] == 1,  # it lets a lone query see every key
        "AveragePool": all(map(given.get, ("ceil_mode", "count_include_pad", "dilations"))),  # it skips the overhang
        "Col2Im": got[0].ndim > 4,  # it misplaces blocks in three dimensions
        "LSTM": "clip" in given,  # it does not clip the input of the last activation
        "MatMulInteger": {"int8", "uint8"} <= types,  # on AVX2, it saturates pairs of products at 16 bits
        "ConvInteger": {"int8", "uint8"} <= types,
        "QLinearConv": {"int8", "uint8"} <= types,
        "QLinearMatMul": {"int8", "uint8"} <= types,
        "QuantizeLinear": "float" in got[0].dtype.name,  # it returns the bytes
        "Resize": min(given.get("axes", [0])) < 0 and "keep_aspect_ratio_policy" in given,  # it resizes nothing
    }.get(node.op_type)


@every_version
def test_agrees_with_onnxruntime_and_with_inference(schema):
    common = [name for name in ("float32", "uint8", "int8", "float64", "int32") if name in type_names(schema)]
    compared = 0
    for seed in range(CASES):
        type_name = common[seed // 2 % len(common) if seed % 2 else 0]
        proto, feeds = LayerDraw(schema, type_name, "full", seed).model(constant=seed % 3 == 0)
        got, want = support.run(proto, feeds), None
        assert_inference_agrees(proto, feeds, got)
        with contextlib.suppress(Exception):  # it lacks many kernels and options
            want = None if peer_differs(proto, feeds, got) else support.run_peer(proto, feeds)
        if want is not None:
            support.assert_same(got, want)
            compared += 1
    assert compared or schema.since_version in UNKNOWN_TO_PEER.get(schema.op_type, ())


@every_version
def test_empty_tensors_give_the_inferred_shapes(schema):
    for seed in range(4):
        proto, feeds = LayerDraw(schema, type_names(schema)[-seed % len(type_names(schema))], "empty", seed).model()
        assert_inference_agrees(proto, feeds, support.run(proto, feeds))


@every_version
def test_every_type_and_memory_order_gives_what_float32_does(schema):
    for seed, type_name in enumerate(type_names(schema)):
        proto, feeds = LayerDraw(schema, type_name, "full", seed).model()
        got = support.run(proto, {name: np.array(value, order="F") for name, value in feeds.items()})
        assert_inference_agrees(proto, feeds, got)
        if "float32" in type_names(schema) and type_name != "string":
            want = support.run(*LayerDraw(schema, type_name, "full", seed, "float32").model())
            with np.errstate(invalid="ignore"):
                want = [other.astype(one.dtype) for one, other in zip(got, want)]
            support.assert_same(got, want, *TOLERANCES.get(type_name, (1e-4, 1e-5)))
