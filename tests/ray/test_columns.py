"""What one actor does with a batch, and what the driver refuses."""

import numpy as np
import onnx
import pytest

import opdock
import support
from opdock import errors

pytest.importorskip("ray.data")

import pyarrow as pa
import ray
from ray.data.block import BlockAccessor

from opdock.ray import predict

pytestmark = pytest.mark.usefixtures("cluster")


def negate(kind):
    return support.model(f"g ({kind} x) => ({kind} y) {{ y = Neg(x) }}")


@pytest.fixture
def one_batch(monkeypatch):
    """`predict`, with the actor's class run in this process, which saves the seconds that an actor takes to start."""

    def map_here(dataset, actor, *, fn_constructor_args, batch_format, **options):
        (batch,) = dataset.iter_batches(batch_size=None, batch_format=batch_format)
        return actor(*fn_constructor_args)(batch)

    monkeypatch.setattr(ray.data.Dataset, "map_batches", map_here)
    return lambda columns, *args, **kwargs: predict(dataset_of(columns), *args, **kwargs)


def dataset_of(columns):
    return ray.data.from_blocks([pa.table(columns)])


def values(table, column="y"):
    return BlockAccessor.for_block(table).to_numpy()[column]


@pytest.mark.parametrize(
    ("kind", "column", "expected"),
    [
        ("float[n]", [1.5, 2.0], np.float32([-1.5, -2])),
        ("float[n]", [1, None], np.float32([-1, np.nan])),
        ("float[n,1]", [1, 2], np.float32([[-1], [-2]])),
        ("int32[n,2]", [[1, 2], [3, 4]], np.int32([[-1, -2], [-3, -4]])),
        ("int32[n,2]", pa.array([[1, 2]], pa.list_(pa.int8(), 2)), np.int32([[-1, -2]])),
        ("float[n,2,1]", [[[1], [2]], [[3], [4]]], np.float32([[[-1], [-2]], [[-3], [-4]]])),
        ("float16[n,1]", [1, 2], np.float16([[-1], [-2]])),
        ("bfloat16[n]", [1, 2], np.float32([-1, -2])),
        ("int64[1,2]", [[1, 2], [3, 4], [5, 6]], np.int64([[-1, -2], [-3, -4], [-5, -6]])),
        ("int64[2]", [1, 2, 3, 4, 5], np.int64([-1, -2, -3, -4, -5])),
        ("int64[8]", [1, 2, 3], np.int64([-1, -2, -3])),
    ],
)
def test_a_column_is_fitted_to_its_input(one_batch, kind, column, expected):
    support.assert_same(values(one_batch({"x": column}, negate(kind))), expected)


def test_rows_of_different_lengths_keep_their_order_and_are_not_padded(one_batch):
    model = support.model("g (float[n,k] x) => (float[n,k] y) { y = Softmax(x) }")
    rows = [[1, 2], [3], [5, 4], [6, 7, 8]]
    alone = [support.run(model, {"x": [row]})[0][0] for row in rows]
    support.assert_same(list(values(one_batch({"x": rows}, model))), alone)


def test_inputs_and_outputs_are_renamed_and_intermediate_values_can_be_asked_for(one_batch):
    model = support.model("g (float[n,3] a, float[n,1] b) => (float[n,3] y) { sum = Add(a, b) y = Neg(sum) }")
    columns = {"pair": [[1, 2]], "third": [3.0], "b": [10], "y": ["kept"]}
    result = one_batch(columns, model, inputs={"a": ["pair", "third"]}, outputs={"sum": "total"}, keep=["y"])
    assert result.column_names == ["y", "total"]
    assert (values(result).tolist(), values(result, "total").tolist()) == (["kept"], [[11, 12, 13]])


def test_kept_columns_keep_their_types_and_nulls(one_batch):
    table = pa.table(
        {
            "x": [1.0, 2.0],
            "count": [2**62 + 1, None],
            "when": pa.array([0, None], pa.timestamp("s", "UTC")),
            "tags": [{"a": [1]}, None],
        }
    )
    assert one_batch(table, negate("float[n]")).drop_columns("y") == table


@pytest.mark.parametrize(("kind", "expected"), [("string[n]", ["aa", "éé"]), ("string[n,1]", [["aa"], ["éé"]])])
def test_text_goes_in_and_out(one_batch, kind, expected):
    model = support.model(f"g ({kind} x) => ({kind} y) {{ y = StringConcat(x, x) }}")
    assert [np.asarray(row).tolist() for row in values(one_batch({"x": ["a", "é"]}, model))] == expected


@pytest.mark.parametrize("batch", ["n", "1"])
def test_a_classifiers_maps_become_a_struct(one_batch, batch):
    text = f"""g (float[{batch},2] x) => (seq(map(int64, float)) y) {{
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 7]>(x)
    }}"""
    result = one_batch({"x": [[0.25, 0.75], [1, 0]]}, support.model(text, ai_onnx_ml=1))
    assert result["y"].to_pylist() == [{"3": 0.25, "7": 0.75}, {"3": 1, "7": 0}]


@pytest.mark.parametrize(
    ("kind", "column", "message"),
    [
        ("int32[n]", [1.5], "Column 'x', for the input 'x', holds 1.5"),
        ("int8[n]", [300], "holds 300"),
        ("int64[n]", [1, None], "Column 'x', for the input 'x', has nulls"),
        ("float[n,1]", [[1.0], None], "has nulls"),
        ("int64[n,2]", [[1, None]], "has nulls"),
        ("float[n,2,1]", [[[1], None]], "has nulls"),
        ("float[n]", ["one"], "not made of real numbers"),
        ("float[n,2,2]", [[[1], [2, 3]]], "ragged"),
        ("float[n,3]", [[1, 2]], r"Input 'x' \(from 'x'\) is float32\[1,2\].*Axis 1 must have size 3"),
    ],
)
def test_a_column_that_does_not_fit_is_named(one_batch, kind, column, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        one_batch({"x": column}, negate(kind))


def test_an_output_without_rows_is_refused(one_batch):
    model = support.model("g (float[n] x) => (float[1] y) { y = ReduceSum(x) }")
    with pytest.raises(errors.InvalidArgument, match=r"'y' is float32\[1\] for a batch of 2"):
        one_batch({"x": [1.0, 2.0]}, model)


def test_an_empty_dataset_gives_an_empty_one():
    assert predict(ray.data.from_items([]), negate("float[n]")).take_all() == []


@pytest.mark.parametrize(("settings", "threads"), [({"num_cpus": 0.5}, 1), ({"num_cpus": 2.5}, 2)])
def test_threads_follow_the_cpus_unless_the_options_set_them(monkeypatch, settings, threads):
    def threads_given(dataset, actor, *, fn_constructor_args, **options):
        return actor(*fn_constructor_args)._session.get_session_options().intra_op_num_threads

    monkeypatch.setattr(ray.data.Dataset, "map_batches", threads_given)
    dataset, options = dataset_of({"x": [1.0]}), opdock.SessionOptions()
    assert predict(dataset, negate("float[n]"), options, **settings) == threads
    assert options.intra_op_num_threads == 0
    assert predict(dataset, negate("float[n]"), opdock.SessionOptions(intra_op_num_threads=5), **settings) == 5


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dataset": [1.0]}, errors.InvalidArgument, "must be a ray.data.Dataset"),
        ({"model": "absent.onnx"}, errors.NoSuchFile, "absent.onnx"),
        ({"model": b"<html>"}, errors.InvalidProtobuf, "HTML"),
        ({"model": b"<html>", "providers": ["probe"]}, errors.InvalidProtobuf, "HTML"),
        ({"model": negate("float")}, errors.InvalidArgument, "batch axis"),
        (
            {"model": support.model("g (float[n] x) => (float[n] y) { y = com.acme.Odd(x) }", com_acme=1)},
            errors.NotImplemented,
            "com.acme.Odd",
        ),
        (
            {"model": support.model("g (float[2] x, float[1] label) => (float[2] y) { y = Add(x, label) }")},
            errors.InvalidArgument,
            "first axis of every input",
        ),
        ({"providers": ["cpu-jti"]}, errors.InvalidArgument, "Did you mean 'cpu-jit'"),
        ({"providers": ["probe", "cpu-jti"]}, errors.InvalidArgument, "Did you mean 'cpu-jit'"),
        ({"providers": ["cpu-jit"], "provider_options": [{"fast": 1}]}, errors.InvalidArgument, "no option 'fast'"),
        ({"providers": ["probe", ("cpu-jit", {"fast": 1})]}, errors.InvalidArgument, "no option 'fast'"),
        ({"sess_options": opdock.SessionOptions(enable_profiling=True)}, errors.InvalidArgument, "enable_profiling"),
        ({"inputs": {"x": "labels"}}, errors.InvalidArgument, "no column 'labels' .* Did you mean 'label'"),
        ({"inputs": {"z": "x"}}, errors.InvalidArgument, "no input 'z'"),
        ({"inputs": ["x"]}, errors.InvalidArgument, "inputs must be a dict"),
        ({"outputs": ["z"]}, errors.InvalidArgument, "no output 'z'"),
        ({"outputs": "y"}, errors.InvalidArgument, "outputs must be a list"),
        ({"outputs": []}, errors.InvalidArgument, "outputs is empty"),
        ({"outputs": {"y": "label"}}, errors.InvalidArgument, "two columns 'label'"),
        ({"keep": ["other"]}, errors.InvalidArgument, "no column 'other' to keep"),
        ({"batch_size": 0}, errors.InvalidArgument, "batch_size"),
        ({"num_cpus": -1}, errors.InvalidArgument, "num_cpus"),
    ],
)
def test_a_mistake_is_raised_on_the_driver_before_anything_runs(arguments, error, message):
    with pytest.raises(error, match=message):
        predict(**{"dataset": dataset_of({"x": [1.0], "label": [0]}), "model": negate("float[n]"), **arguments})


def test_missing_external_data_is_raised_on_the_driver(tmp_path):
    model = support.model("g (float[n] x) => (float[n] y) { y = Add(x, w) }", constants={"w": np.float32([1])})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    (tmp_path / "w.bin").unlink()
    with pytest.raises(errors.NoSuchFile, match=r"w\.bin"):
        predict(dataset_of({"x": [1.0]}), tmp_path / "m.onnx")
