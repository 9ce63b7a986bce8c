"""Any byte of a bool but 0 is true. Pillow's mode "1", for one, gives 255."""

import numpy as np
import pytest
from onnx import TensorProto

from support import assert_same

BYTES = np.uint8([0, 255, 2, 1, 128, 0] * 7)
ODD, OTHER = BYTES.view(bool), np.roll(BYTES, 1).view(bool)
NUMBERS = np.arange(len(BYTES), dtype=np.float32)
HEADS = np.sin(NUMBERS).reshape(1, 1, -1, 1)
TARGETS = "FLOAT", "FLOAT16", "BFLOAT16", "FLOAT8E4M3FN", "INT4", "UINT8", "INT64", "STRING"


def proper(x):
    return x.view(np.uint8) != 0 if x.dtype == bool else x


@pytest.mark.parametrize("is_constant", [False, True], ids=["fed", "constant"])
@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Not", [ODD], {}),
        *((op_type, [ODD, OTHER], {}) for op_type in ("And", "Or", "Xor", "Equal")),
        *(("Cast", [ODD], {"to": getattr(TensorProto, name)}) for name in TARGETS),
        ("BitCast", [ODD], {"to": TensorProto.UINT8, "opset": 26}),
        ("Where", [ODD, NUMBERS, -NUMBERS], {}),
        ("Compress", [NUMBERS, ODD], {}),
        ("NonZero", [ODD], {}),
        ("Unique", [ODD], {}),
        ("Unique", [ODD.reshape(-1, 1)], {"axis": 0}),
        ("ReduceMin", [ODD[1:5]], {}),
        ("ReduceMax", [ODD], {}),
        ("Attention", [HEADS, HEADS, HEADS, ODD], {"opset": 23}),
    ],
)
def test_an_operator_reads_any_true_byte_as_true(run_node, op_type, inputs, attributes, is_constant):
    constant = [index for index, x in enumerate(inputs) if is_constant and x.dtype == bool]
    want = run_node(op_type, *map(proper, inputs), constant=constant, **attributes)
    assert_same(run_node(op_type, *inputs, constant=constant, **attributes), want, rtol=0, atol=0)
