"""Sequences and optionals."""

import numpy as np
import onnx
import pytest

import support
from opdock.errors import InvalidArgument
from opdock.plugin import dtype_to_onnx

TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128 object"


def run(body, x):
    kind = onnx.TensorProto.DataType.Name(dtype_to_onnx(x.dtype)).lower()
    return support.run(support.model(f"g ({kind}[] x) => (y) {{ {body} }}"), {"x": x})[0]


@pytest.mark.parametrize("dtype", TYPES.split())
@pytest.mark.parametrize("shape", [(3,), (3, 0), (3, 2)])
def test_every_type_goes_through_a_sequence_and_an_optional(dtype, shape):
    x = np.arange(np.prod(shape)).reshape(shape)
    x = x.astype(str if dtype == "object" else dtype).astype(dtype)
    body = """
        zero = Constant<value_int=0>()
        parts = SplitToSequence<keepdims=0>(x)
        first = SequenceAt(parts, zero)
        rest = SequenceErase(parts, zero)
        rotated = SequenceInsert(rest, first)
        maybe = Optional(rotated)
        surely = OptionalGetElement(maybe)
        y = ConcatFromSequence<axis=0, new_axis=1>(surely)
    """
    support.assert_same(run(body, x), np.roll(x, -1, 0))


def test_inserting_and_erasing_leave_the_original_sequence_alone():
    body = """
        one = SequenceConstruct(x)
        two = SequenceInsert(one, x)
        none = SequenceErase(one)
        a = SequenceLength(none) b = SequenceLength(one) c = SequenceLength(two)
        lengths = SequenceConstruct(a, b, c)
        y = ConcatFromSequence<axis=0, new_axis=1>(lengths)
    """
    assert run(body, np.zeros(1)).tolist() == [0, 1, 2]


def test_a_scalar_split_leaves_a_smaller_last_part():
    parts = run("two = Constant<value_int=2>() y = SplitToSequence(x, two)", np.arange(5))
    assert [part.tolist() for part in parts] == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s = SequenceConstruct(x) y = SequenceAt(s, x)", "position 2 is out of range"),
        ("s = SequenceConstruct(x) y = SequenceInsert(s, x, x)", "position 2 is out of range"),
        ("s = SequenceEmpty() y = SequenceErase(s)", "sequence of 0"),
        ("o = Optional<type=float[1]>() y = OptionalGetElement(o)", "optional is empty"),
    ],
)
def test_an_element_that_is_not_there_is_an_error(body, message):
    with pytest.raises(InvalidArgument, match=message):
        run(body, np.array(2))
