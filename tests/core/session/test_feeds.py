"""Feeds as people pass them, and outputs that are the caller's own."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from opdock import InferenceSession, OrtValue
from opdock.errors import InvalidArgument
from support import assert_same, model

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


class Foreign:
    """Another library's tensor, which speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__ = OrtValue.ortvalue_from_numpy(array).__dlpack__


def echo(kind, feed):
    return InferenceSession(model(f"echo ({kind} x) => ({kind} y) {{ y = Identity(x) }}")).run(None, {"x": feed})[0]


@pytest.mark.parametrize(
    "feed",
    [
        MATRIX.tolist(),
        ((0, 1, 2), range(3, 6)),
        list(MATRIX),
        np.asfortranarray(MATRIX),
        MATRIX.repeat(2, 1)[:, ::2],
        MATRIX[::-1].copy()[::-1],
        np.frombuffer(MATRIX.tobytes(), np.float32).reshape(2, 3),
        np.frombuffer(b"\0" + MATRIX.tobytes(), np.float32, offset=1).reshape(2, 3),
        MATRIX.astype(">f4"),
        np.ma.array(MATRIX),
        Foreign(MATRIX),
        OrtValue.ortvalue_from_numpy(MATRIX),
    ],
    ids=[
        *("lists", "tuples", "rows", "fortran", "strided", "reversed", "read-only", "unaligned", "big-endian"),
        *("subclass", "dlpack", "ortvalue"),
    ],
)
def test_a_matrix_can_be_fed_in_any_form(session_of, feed):
    weights = np.arange(12, dtype=np.float32).reshape(3, 4)
    session = session_of("g (float[N,3] x) => (float[N,4] y) { y = MatMul(x, w) }", constants={"w": weights})
    for given in (feed, MATRIX, feed):  # the last finds its shape remembered
        assert_same(session.run(None, {"x": given}), [MATRIX @ weights])


@pytest.mark.parametrize(
    ("kind", "feed", "want"),
    [
        ("float", 0.5, np.float32(0.5)),
        ("float", np.float64(0.5), np.float32(0.5)),
        ("int64", np.int32(16000), np.int64(16000)),
        ("int64", np.int64([7]), np.int64(7)),
        ("bool", True, np.True_),
        ("int32[N]", [1.0, 2.0], np.int32([1, 2])),
        ("int64[N]", [], np.int64([])),
        ("int64[N]", [2**63 - 1], np.int64([2**63 - 1])),
        ("uint64[N]", [2**64 - 1], np.uint64([2**64 - 1])),
        ("float[N]", [np.inf, 10**20], np.float32([np.inf, 1e20])),
        ("bfloat16[N]", [1.5], np.array([1.5], ml_dtypes.bfloat16)),
        ("bfloat16[N]", np.array([1.5], ml_dtypes.bfloat16), np.array([1.5], ml_dtypes.bfloat16)),
        ("bfloat16[N]", Foreign(np.array([1.5], ml_dtypes.bfloat16)), np.array([1.5], ml_dtypes.bfloat16)),
        ("string", "é", np.array("é", object)),
        ("string[N]", np.array(["a", "é"]), np.array(["a", "é"], object)),
        ("string[N]", ["a", "é".encode()], np.array(["a", "é"], object)),
        ("seq(float[N])", [[1], MATRIX[0]], [np.float32([1]), MATRIX[0]]),
        ("optional(float[1])", [1], np.float32([1])),
    ],
)
def test_a_feed_takes_the_models_type(kind, feed, want):
    assert_same(echo(kind, feed), want)


def test_an_optional_input_may_be_left_out():
    session = InferenceSession(model("g (optional(float[1]) x) => (bool y) { y = OptionalHasElement(x) }"))
    assert [session.run(None, feeds)[0].item() for feeds in ({}, {"x": None}, {"x": [1]})] == [False, False, True]


def test_a_map_is_fed_as_a_dict():
    text = 'g (map(string,float) x) => (float[1,2] y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a","b"]>(x) }'
    session = InferenceSession(model(text, ai_onnx_ml=1))
    for feed in ({"b": 2}, [{"b": 2.0}]):
        assert session.run(None, {"x": feed})[0].tolist() == [[0, 2]]


def test_sizes_of_a_sequences_items_are_not_taken_on_trust():
    text = "g (seq(float[2]) x) => (int64[1] y) <int64 first = {0}> { item = SequenceAt(x, first)\ny = Shape(item) }"
    assert InferenceSession(model(text)).run(None, {"x": [[1, 2, 3]]})[0] == 3


@pytest.mark.parametrize(
    ("kind", "feed", "message"),
    [
        ("int64[N]", [1, 2.5], r"holds 2.5; the model takes int64\[N\]. Round it"),
        ("int64", 0.5, "holds 0.5.*Round it"),
        ("int64[N]", [np.nan], "holds nan"),
        ("uint8[N]", [256], "holds 256.*outside its range"),
        ("uint64[N]", [-1], "holds -1.*outside its range"),
        ("int64[N]", [2**63], "outside its range"),
        ("int64[N]", [2**70], "outside its range"),
        ("float16[N]", [1e6], "outside its range"),
        ("bool[N]", [2], "holds 2"),
        ("float[N,M]", [[1], [1, 2]], "ragged"),
        ("float[N]", ["1"], "Pass numbers"),
        ("float[N]", [None], "Pass numbers"),
        ("string[N]", [1], "Pass strings"),
        ("float[N,3]", np.zeros((1, 3)), r'is float64\[1,3\]; the model takes float32\[N,3\]. .*\.astype\("float32"\)'),
        ("int64[N]", np.int32([1]), r'\.astype\("int64"\)'),
        ("float[N]", Foreign(np.int32([1])), r'\.astype\("float32"\)'),
        ("float[N,3]", MATRIX[0], r"rank 2, not 1.*\[None\]"),
        ("float", MATRIX, "rank 0, not 2"),
        ("float[N,4]", MATRIX, "Axis 1 must have size 4, not 3"),
        ("float[N]", None, "is None"),
        ("float[N]", {}, "of type dict"),
        ("seq(float[N])", MATRIX, "Pass a list"),
        ("seq(float[N])", [MATRIX[0], np.zeros(1)], "at item 1, is float64"),
    ],
)
def test_a_wrong_feed_is_refused_with_its_name_and_the_fix(kind, feed, message):
    with pytest.raises(InvalidArgument, match=f"^Input 'x'.*{message}"):
        echo(kind, feed)


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {"input_id": [1], "mask": [1]}, "no input 'input_id'. Did you mean 'input_ids'"),
        (None, {"input_ids": [1], "mask": [1], "zzz": [1]}, "no input 'zzz'. Its inputs are: 'input_ids', 'mask'"),
        (None, {"input_ids": [1]}, "lack the input 'mask'"),
        (None, [[1], [1]], "must be a dict"),
        (None, None, "must be a dict"),
        (["logit"], {"input_ids": [1], "mask": [1]}, "no output 'logit'. Did you mean 'logits'"),
        ("logits", {"input_ids": [1], "mask": [1]}, r"must be a list, such as \['logits'\]"),
        ([0], {"input_ids": [1], "mask": [1]}, "must be a str"),
    ],
)
def test_a_wrong_name_is_refused_and_the_next_run_works(names, feeds, message):
    text = "g (int64[N] input_ids, int64[N] mask) => (int64[N] logits) { logits = Mul(input_ids, mask) }"
    session, good = InferenceSession(model(text)), {"input_ids": np.int64([2]), "mask": np.int64([3])}
    assert session.run(None, good)[0] == 6
    with pytest.raises(InvalidArgument, match=message):
        session.run(names, feeds)
    assert session.run(None, good)[0] == 6


@pytest.mark.parametrize("feed", [MATRIX.copy(), np.stack([MATRIX, MATRIX])[1]], ids=["owner", "view"])
def test_outputs_share_memory_with_nothing(session_of, feed):
    session = session_of(
        """g (float[2,3] x) => (x, w, same, flat, turned, fresh, twin, reshaped, listed) <int64[1] all = {-1}> {
            same = Identity(x)
            flat = Reshape(x, all)
            turned = Transpose(x)
            fresh = Neg(x)
            twin = Identity(fresh)
            reshaped = Reshape(fresh, all)
            listed = SequenceConstruct(x, fresh, fresh, w)
        }""",
        constants={"w": MATRIX},
    )
    names = [output.name for output in session.get_outputs()]
    arrays = [feed]
    for asked in (None, None, ["fresh", *names]):
        *tensors, listed = session.run(asked, {"x": feed})
        arrays += tensors + listed
    assert all(array.flags.writeable and array.flags.c_contiguous for array in arrays)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
    assert_same(feed, MATRIX)


@pytest.mark.parametrize(("kind", "feed"), [("uint64[2]", [1, 2**63 + 5]), ("int64[2]", [1.0, 2**60 + 1])])
def test_large_integers_in_a_list_are_not_rounded(kind, feed):
    assert echo(kind, feed).tolist() == feed


@pytest.mark.parametrize("feed", [[0, -(2**63) - 1], [1.0, 2**63], [0.5, 2**60], [np.nan, 2**60], [0, np.inf]])
def test_a_list_with_a_large_number_is_refused_unless_all_of_it_fits(feed):
    with pytest.raises(InvalidArgument, match="Input 'x' holds"):
        echo("int64[2]", feed)


@pytest.mark.parametrize(
    ("declared", "shape", "advice"),
    [("n, 1", (4,), "[:, None]"), ("n, 3", (3,), "[None]"), ("n, 1, 5", (2, 5), "[:, None]"), ("n, 3", (4,), None)],
)
def test_an_axis_is_advised_only_where_it_makes_the_input_fit(declared, shape, advice):
    session = InferenceSession(model(f"g (float[{declared}] x) => (y) {{ y = Neg(x) }}"))
    with pytest.raises(InvalidArgument) as refusal:
        session.run(None, {"x": np.zeros(shape, np.float32)})
    assert str(refusal.value).endswith(f"add one with {advice}." if advice else "not 1.")
