"""MoE, QMoE and MatMulBnb4, against onnxruntime."""

import tracemalloc
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import opdock
import support
from opdock import errors
from support.peer_nodes import Values, assert_matches_peer, run_node

OPTIONS = {"domain": "com.microsoft", "opset": 1}
close = partial(support.assert_same, rtol=1e-4, atol=1e-4)
matches, run = partial(assert_matches_peer, compare=close, **OPTIONS), partial(run_node, **OPTIONS)
EXPERTS, HIDDEN, INNER, TOKENS = 5, 64, 128, 6
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLIPPED = {**SWIGLU, "activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.5}


def roughly(got, want):
    """Where onnxruntime rounds activations to 8 or 16 bits."""
    support.assert_same(got, want, 0, 0.02 * np.abs(want[0]).max())


def float_inputs(fused=1, dtype=np.float32):
    v = Values()
    first, last = v.floats(EXPERTS, fused * INNER, HIDDEN) / 8, v.floats(EXPERTS, HIDDEN, INNER) / 8
    layers = [first, v.floats(EXPERTS, fused * INNER), last, v.floats(EXPERTS, HIDDEN)]
    return [x.astype(dtype) for x in (v.floats(2, TOKENS // 2, HIDDEN), v.floats(TOKENS, EXPERTS), *layers)]


def quantized_inputs(bits=4, block=None, zero_points=False, dtype=np.float32, hidden=HIDDEN, inner=INNER):
    v, layers, zeros = Values(), [], []
    for rows, depth in ((2 * inner, hidden), (hidden, inner)):
        blocks = [depth // block] if block else []
        scales = v.scales(EXPERTS, rows, *blocks) * 16 / 2**bits
        layers += [v.integers(np.uint8, EXPERTS, rows, depth * bits // 8), scales.astype(dtype)]
        layers += [v.floats(EXPERTS, rows, dtype=dtype)]
        shape = (rows, -(-blocks[0] * bits // 8)) if block else (rows * bits // 8,)
        zeros += [v.integers(np.uint8, EXPERTS, *shape) if zero_points else None]
    x, router = v.floats(TOKENS, hidden, dtype=dtype), v.floats(TOKENS, EXPERTS, dtype=dtype)
    return [x, router, *layers, None, None, None, *zeros]


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu", "identity"])
def test_moe(activation):
    matches("MoE", float_inputs(), constant=[2, 4], activation_type=activation, k=2)


@pytest.mark.parametrize(
    "options", [SWIGLU, {**CLIPPED, "k": EXPERTS}, {**SWIGLU, "k": 3, "normalize_routing_weights": 1}]
)
def test_moe_with_swiglu(options):
    inputs = float_inputs(2)
    inputs[3] = inputs[5] = None
    matches("MoE", inputs, **options)


def test_of_equal_experts_the_last_are_chosen():
    x, router, *layers = float_inputs()
    matches("MoE", [x, np.zeros_like(router), *layers], k=2)


def test_older_models_state_transposed_shapes():
    x, router, first, _, last, _ = float_inputs()
    matches("MoE", [x, router, first.reshape(last.shape), None, last.reshape(first.shape)])


def test_no_tokens_give_no_rows():
    x, router, *layers = float_inputs()
    assert run("MoE", [x[:, :0], router[:0], *layers])[0].shape == (2, 0, HIDDEN)


def test_the_gate_and_the_linear_half_may_be_stored_in_three_ways():
    x, router, first, bias, *last = inputs = float_inputs(2)
    want = support.run_peer(*support.node_model("MoE", inputs, **OPTIONS, **CLIPPED))
    gate, linear = ([first[:, half::2], bias[:, half::2]] for half in range(2))
    close(run("MoE", [x, router, *gate, *last, *linear], **{**CLIPPED, "swiglu_fusion": 0}), want)
    joined = [np.concatenate(pair, 1) for pair in zip(gate, linear)]
    close(run("MoE", [x, router, *joined, *last], **{**CLIPPED, "swiglu_fusion": 2}), want)


def test_a_third_projection_gates_any_activation():
    x, router, first, bias, *last = inputs = float_inputs(2)
    want = support.run_peer(*support.node_model("MoE", inputs, **OPTIONS, **SWIGLU))
    layers = [first[:, ::2], bias[:, ::2], *last, first[:, 1::2], bias[:, 1::2]]
    close(run("MoE", [x, router, *layers], activation_type="silu"), want)


@pytest.mark.parametrize(
    ("bits", "block", "zero_points"),
    [
        (2, None, True),
        (4, None, False),
        (4, None, True),
        (4, 32, False),
        (4, 64, True),
        (8, None, False),
        (8, 16, True),
    ],
)
def test_qmoe(bits, block, zero_points):
    matches(
        "QMoE", quantized_inputs(bits, block, zero_points), k=2, expert_weight_bits=bits, block_size=block, **CLIPPED
    )


@pytest.mark.parametrize("normalizes", [0, 1])
def test_qmoe_may_mix_by_other_weights_than_it_routes_by(normalizes):
    inputs = [*quantized_inputs(), None, Values().scales(TOKENS, EXPERTS) * 20]
    matches("QMoE", inputs, k=3, normalize_routing_weights=normalizes, **SWIGLU)


@pytest.mark.parametrize(("bits", "zero_points"), [(2, True), (3, False), (4, False)])
def test_qmoe_in_float16(bits, zero_points):
    options = {"k": 2, "expert_weight_bits": bits, "block_size": 32, "weights_prepacked": 0, **SWIGLU}
    matches(
        "QMoE", quantized_inputs(bits, 32, zero_points, np.float16), compare=roughly, constant=range(2, 8), **options
    )


@pytest.mark.parametrize(
    ("kind", "block", "dtype"), [("fp4", 32, ml_dtypes.float8_e8m0fnu), ("nvfp4", 16, ml_dtypes.float8_e4m3fn)]
)
def test_qmoe_with_floats_of_4_bits(kind, block, dtype):
    inputs = [*quantized_inputs(4, block), None, None, *Values().scales(2, EXPERTS) * 30]
    for at in (2, 5):
        weights, scales = inputs[at : at + 2]
        inputs[at : at + 2] = weights.reshape(EXPERTS, -1, weights.shape[1] // 2), scales.astype(dtype)
    options = {"k": 2, "quant_type": kind, "block_size": block, "weights_prepacked": 1, **SWIGLU}
    matches("QMoE", inputs, compare=roughly, constant=range(2, 17), **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"use_sparse_mixer": 1}, errors.NotImplemented, "use_sparse_mixer"),
        ({"weights_prepacked": 1}, errors.NotImplemented, "weights_prepacked=1"),
        ({"quant_type": "fp8"}, errors.NotImplemented, "'fp8'"),
        ({"expert_weight_bits": 5}, errors.InvalidGraph, "2, 3, 4 or 8 bits"),
        ({"expert_weight_bits": 8}, errors.InvalidArgument, "Gemm"),
        ({"k": EXPERTS + 1}, errors.InvalidGraph, "k is 6"),
        ({"swiglu_fusion": 0}, errors.InvalidGraph, "swiglu_fusion"),
    ],
)
def test_other_forms_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        run("QMoE", quantized_inputs(), **SWIGLU | options)


def bnb4_inputs(depth, columns, block, rows=None):
    v, count = Values(), depth * columns
    return [v.floats(2, 3, rows or depth), v.integers(np.uint8, -(-count // 2)), v.scales(-(-count // block))]


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("depth", "columns", "block"), [(64, 4, 32), (13, 7, 16), (3, 2, 64)])
def test_matmul_bnb4(quant_type, depth, columns, block):
    options = {"K": depth, "N": columns, "block_size": block, "quant_type": quant_type}
    matches("MatMulBnb4", bnb4_inputs(depth, columns, block), constant=[1, 2], **options)
    a, *weights = bnb4_inputs(depth, columns, block, columns)  # onnxruntime's own transB=0 is wrong on a CPU
    (transposed,) = run("MatMulBnb4", [np.eye(depth, dtype=np.float32), *weights], **options)
    close(run("MatMulBnb4", [a, *weights], transB=0, **options), [a @ transposed.T])


LARGE = {
    "MatMulBnb4": lambda: (bnb4_inputs(1001, 8501, 64), {"K": 1001, "N": 8501, "block_size": 64, "quant_type": 1}),
    "QMoE": lambda: (quantized_inputs(block=32, hidden=512, inner=1024), {"k": 2, "block_size": 32, **CLIPPED}),
}


@pytest.mark.parametrize("op_type", LARGE)
def test_large_weights_stay_packed(op_type):
    inputs, options = LARGE[op_type]()
    proto, feeds = support.node_model(op_type, inputs, constant=range(1, 8), **OPTIONS, **options)
    support.run(proto, feeds)  # so that imports are not counted
    tracemalloc.start()
    session = opdock.InferenceSession(proto, providers=["cpu-numpy"])
    got, (held, _) = session.run(None, feeds), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 3 * proto.ByteSize()
    want = support.run_peer(proto, feeds)
    close(got, want)
    close(support.run(proto, feeds, "cpu-jit"), want)
