"""Every kernel against cpu-numpy: on odd shapes, between guard zones, at each vector width."""

import os
import zlib

import numpy as np
import onnx
import pytest

from guard_zones import run_guarded
from jit_cases import GENERATORS, Draw
from opdock_jit.operators.registry import all_kernels
from support import assert_same, run

CASES = int(os.environ.get("OPDOCK_SWEEP_CASES", 8))


def test_every_kernel_has_cases():
    assert {kernel.op_type for kernel in all_kernels()} <= set(GENERATORS)


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("op_type", sorted(GENERATORS))
def test_kernel_agrees_with_numpy(op_type, width, monkeypatch):
    heavy = any(part in op_type for part in ("Conv", "MatMul", "Attention"))
    for case in range(CASES * (3 if heavy else 1)):
        draw = Draw([zlib.crc32(op_type.encode()), width, case])
        model, feeds = GENERATORS[op_type](op_type, draw)
        if draw.one(0, 1):
            feeds = behind_transposes(model, feeds, draw)
        wanted = run(model, feeds)
        got = run_guarded(monkeypatch, model, feeds, threads=draw.one(1, 2, 3), vector_width=width)
        for one, other in zip(got, wanted, strict=True):
            tolerance = 2e-3 if other.dtype == np.float16 else 2e-5
            largest = np.abs(other[np.isfinite(other)].astype(float)).max(initial=0) if heavy else 1
            assert_same(one, other, rtol=tolerance, atol=tolerance * largest)


def behind_transposes(model, feeds, draw):
    """Feed each tensor with its axes shuffled and transpose it back, so that the kernel sees other strides."""
    shuffled = dict(feeds)
    for info in model.graph.input:
        value = feeds[info.name]
        if value.ndim > 1:
            order = draw.one([0, *range(2, value.ndim), 1], draw.rng.permutation(value.ndim))
            name, info.name = info.name, f"shuffled_{info.name}"
            info.type.tensor_type.ClearField("shape")
            model.graph.node.insert(
                0, onnx.helper.make_node("Transpose", [info.name], [name], perm=np.argsort(order).tolist())
            )
            shuffled[info.name] = shuffled.pop(name).transpose(order).copy()
    return shuffled
