"""Tree ensembles and the pipelines around them, against cpu-numpy and between guard zones."""

import gc
import tracemalloc
from statistics import NormalDist

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import opdock
from opdock import errors
from opdock_jit.codegen.compiler import Compiler
from opdock_jit.executable import JitExecutable
from support import assert_same, count_calls, model, node_model, run
from support.guard_zones import run_each_guarded

LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def ml_model(op_type, x, opset=3, **attributes):
    """It takes any number of rows."""
    outputs = 1 + op_type.endswith("Classifier")
    proto, _ = node_model(op_type, [x], outputs=outputs, opset=opset, domain="ai.onnx.ml", **attributes)
    proto.graph.input[0].type.tensor_type.shape.dim[0].Clear()
    return proto


def assert_agrees(monkeypatch, proto, *batches, rtol=0, atol=0):
    stream = [{"x0": x} for x in batches]
    reference = opdock.InferenceSession(proto, providers=["cpu-numpy"])
    for feeds, got in zip(stream, run_each_guarded(monkeypatch, proto, stream), strict=True):
        assert_same(got, reference.run(None, feeds), rtol, atol)


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


def grown(prefix, trees, branches, features=5, targets=(0,), seed=0):
    """Unbalanced trees in the older encoding. Each leaf votes for all of `targets`, in sixteenths."""
    rng, size = np.random.default_rng(seed), 2 * branches + 1
    children = np.zeros((trees, size), np.int64)
    for row in children:
        leaves = [0]
        for first in range(1, size, 2):
            row[leaves.pop(-min(rng.geometric(0.1), len(leaves)))] = first
            leaves += first, first + 1
    children, (tree_ids, ids) = children.ravel(), np.divmod(np.arange(trees * size), size)
    voters = np.flatnonzero(children == 0).repeat(len(targets))
    columns = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": ids,
        "nodes_modes": np.where(children, "BRANCH_LEQ", "LEAF"),
        "nodes_featureids": rng.integers(0, features, len(ids)),
        "nodes_values": rng.standard_normal(len(ids)),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(ids)),
        "nodes_truenodeids": children,
        "nodes_falsenodeids": children + (children > 0),
        f"{prefix}_treeids": tree_ids[voters],
        f"{prefix}_nodeids": ids[voters],
        f"{prefix}_ids": np.resize(targets, len(voters)),
        f"{prefix}_weights": rng.integers(-16, 17, len(voters)) / 16,
    }
    return {name: column.tolist() for name, column in columns.items()}


def rows(count, features=5, dtype=np.float32):
    x = np.random.default_rng(count).standard_normal((count, features)).astype(dtype)
    x[1::3, 1] = np.nan
    return x


def edge_values(dtype):
    limits = np.finfo(dtype)
    sizes = np.array([0, limits.smallest_subnormal, 0.1, 1, 2**24, limits.max, np.inf], dtype)
    with np.errstate(all="ignore"):
        sizes = np.concatenate([sizes, np.nextafter(sizes, dtype(0)), np.nextafter(sizes, dtype(np.inf))])
    return np.concatenate([sizes, -sizes, np.array([np.nan, -np.nan], dtype)])


@pytest.mark.parametrize("stored", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_every_mode_is_exact_at_every_edge(monkeypatch, dtype, stored):
    """One stump, with a target of its own, for each mode, threshold and way of a missing value."""
    modes, thresholds, missing = (each.ravel() for each in np.meshgrid(MODES, edge_values(stored), [0, 1]))
    count = len(modes)
    trees, ids = np.divmod(np.arange(3 * count), 3)
    if np.dtype(dtype).kind == "f":
        with np.errstate(all="ignore"):
            x = np.append(edge_values(dtype), edge_values(np.float32).astype(dtype))
    else:
        x = np.array(
            [0, 1, -1, 2**24 - 1, 2**24, 2**24 + 1, -(2**24) - 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype
        )
    proto = ml_model(
        "TreeEnsembleRegressor",
        x := x[:, None],
        n_targets=count,
        nodes_treeids=trees,
        nodes_nodeids=ids,
        nodes_modes=np.where(ids, "LEAF", modes[trees]).tolist(),
        nodes_featureids=ids * 0,
        nodes_values_as_tensor=tensor(thresholds[trees], stored),
        nodes_missing_value_tracks_true=missing[trees],
        nodes_truenodeids=(ids == 0) * 1,
        nodes_falsenodeids=(ids == 0) * 2,
        target_treeids=range(count),
        target_nodeids=[1] * count,
        target_ids=range(count),
        target_weights=[1.0] * count,
    )
    assert_agrees(monkeypatch, proto, x)


def branch_list(x, if_true, if_false, weights, roots=(0,), **attributes):
    """A TreeEnsemble whose children are given as numbers of branches, or as complements of those of leaves."""
    for side, children in ("true", np.array(if_true)), ("false", np.array(if_false)):
        attributes[f"nodes_{side}nodeids"] = np.where(children < 0, ~children, children)
        attributes[f"nodes_{side}leafs"] = (children < 0) * 1
    zeros = [0] * len(if_true)
    usual = {"nodes_featureids": zeros, "nodes_splits": tensor(zeros, x.dtype), "nodes_modes": tensor(zeros, np.uint8)}
    usual |= {"n_targets": 1, "leaf_targetids": [0] * len(weights), "leaf_weights": tensor(weights, x.dtype)}
    return ml_model("TreeEnsemble", x, 5, tree_roots=roots, **usual | attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("missing", [0, 1])
def test_sets_of_any_size(monkeypatch, dtype, missing):
    sets = [[], [3], [0, -0.0, 3, 3], [np.inf, -np.inf], np.random.default_rng(0).integers(-300, 300, 200)]
    x = np.append(np.arange(-301, 301, 0.5), [np.nan, np.inf, -np.inf, -0.0]).astype(dtype)[:, None]
    proto = branch_list(
        *(x, ~np.arange(5), [~5] * 5, [1, 2, 4, 8, 16, 0], range(5)),
        nodes_modes=tensor([MEMBER] * 5, np.uint8),
        nodes_missing_value_tracks_true=[missing] * 5,
        membership_values=tensor([member for each in sets for member in (*each, np.nan)], dtype),
    )
    want = sum(2**at * (np.isin(x, each) | (np.isnan(x) & bool(missing))) for at, each in enumerate(sets))
    assert_same(run_each_guarded(monkeypatch, proto, [{"x0": x}])[0], [want.astype(dtype)], 0, 0)


def test_trees_may_share_branches_and_leave_others_unused(monkeypatch):
    x = np.arange(-2, 9, dtype=np.float32)[:, None]
    proto = branch_list(
        *(x, [~0, 0, 0, 2, 1], [~1, 2, ~2, ~0, 3], [1, 10, 100], [2, 1, 0, 1]),
        nodes_splits=tensor([1, 5, 6, 0, 0], np.float32),
        nodes_modes=tensor([EQ, LT, NEQ, LEQ, GT], np.uint8),
    )
    assert_agrees(monkeypatch, proto, x, x[:1])


def test_a_tree_that_is_one_long_chain(monkeypatch):
    x, depth = np.arange(-1, 700, 7, dtype=np.float32)[:, None], 600
    if_false = [*range(1, depth), ~depth]
    proto = branch_list(x, ~np.arange(depth), if_false, range(depth + 1), nodes_splits=tensor(range(depth), np.float32))
    assert_same(run_each_guarded(monkeypatch, proto, [{"x0": x}])[0], [x.clip(0, depth)], 0, 0)


def test_a_tree_too_wide_for_short_records(monkeypatch):
    x, count = rows(50), 2**17 - 1
    children = 2 * np.arange(count) + [[1], [2]]
    rng = np.random.default_rng(0)
    proto = branch_list(
        *(x, *np.where(children < count, children, ~(children - count)), np.arange(count + 1)),
        nodes_splits=tensor(rng.standard_normal(count), np.float32),
        nodes_featureids=rng.integers(0, 5, count),
    )
    assert_agrees(monkeypatch, proto, x)


def test_more_features_than_short_records_can_name(monkeypatch):
    x = rows(19, 20_000)
    assert_agrees(monkeypatch, ml_model("TreeEnsembleRegressor", x, **grown("target", 100, 120, 20_000)), x)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(
    ("count", "voted"), [(1, [0]), (5, range(5)), (300, [7, 299]), (2, [1, 1])], ids=["one", "all", "few", "twice"]
)
def test_any_number_of_rows_and_form_of_votes(monkeypatch, aggregate, count, voted):
    attributes = grown("target", 11, 40, targets=voted) | {"n_targets": count, "base_values": [0.5] * count}
    proto = ml_model("TreeEnsembleRegressor", rows(1), aggregate_function=aggregate, **attributes)
    assert_agrees(monkeypatch, proto, *map(rows, [21, 0, 1, 2, 8, 9, 1500]))


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
@pytest.mark.parametrize(("classes", "voted"), [(2, [0]), (2, [1]), (2, [0, 1]), (40, range(40))])
@pytest.mark.parametrize("is_positive", [False, True])
def test_a_classifiers_conventions(monkeypatch, transform, classes, voted, is_positive):
    attributes = grown("class", 4, 9, targets=voted) | {"classlabels_int64s": range(50, 50 - classes, -1)}
    if is_positive:
        attributes["class_weights"] = np.abs(attributes["class_weights"]) / 4
    proto = ml_model("TreeEnsembleClassifier", rows(1), post_transform=transform, **attributes)
    assert_agrees(monkeypatch, proto, rows(70), rows(1), rtol=2e-6, atol=1e-7)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-6), (np.float64, 1e-13)])
def test_probit_is_accurate_from_tail_to_tail(dtype, rtol):
    tail = np.geomspace(max(float(np.finfo(dtype).smallest_subnormal), 1e-300), 0.5, 200)
    inside = np.concatenate([tail, np.linspace(0.01, 0.99, 99), 1 - np.geomspace(1e-7, 0.5, 50)]).astype(dtype)
    p = np.append(inside, np.array([0, 1, -0.5, 1.5], dtype))
    x, leaves = np.zeros((1, 1), dtype), ~np.arange(len(p))
    targets = {"n_targets": len(p), "leaf_targetids": range(len(p))}
    proto = branch_list(x, leaves, leaves, p, range(len(p)), post_transform=4, **targets)
    want = [*map(NormalDist().inv_cdf, inside.tolist()), -np.inf, np.inf, np.nan, np.nan]
    np.testing.assert_allclose(run(proto, {"x0": x}, "cpu-jit")[0][0], want, rtol)


@pytest.mark.parametrize("transform", [1, 2, 3])
def test_float64_keeps_its_digits_through_a_transform(monkeypatch, transform):
    x, weights = rows(9, dtype=np.float64), [0.1, -300.3, 0.7, 1 / 3]
    targets = {"n_targets": 3, "leaf_targetids": [0, 0, 1, 1]}
    proto = branch_list(x, [~0, ~2], [~1, ~3], weights, [0, 1], post_transform=transform, **targets)
    assert_agrees(monkeypatch, proto, x, rtol=1e-14)


def test_thousands_of_votes_add_up_to_the_nearest_float32():
    x, weight = rows(9), np.float32(0.1)
    (y,) = run(branch_list(x, [~0], [~0], [weight], [0] * 20_000), {"x0": x}, "cpu-jit")
    assert (y == np.float32(20_000 * float(weight))).all()


def test_a_rows_bits_depend_on_neither_its_batch_nor_the_threads():
    attributes, x, results = grown("target", 50, 20), rows(1003), []
    attributes["target_weights"] = np.random.default_rng(0).standard_normal(len(attributes["target_weights"])) ** 9
    for threads in 1, 3:
        options = opdock.SessionOptions()
        options.intra_op_num_threads = threads
        session = opdock.InferenceSession(ml_model("TreeEnsembleRegressor", x, **attributes), options, ["cpu-jit"])
        for parts in 1, 7, 1003:
            results.append(np.concatenate([session.run(None, {"x0": part})[0] for part in np.array_split(x, parts)]))
        assert session.recordings().count == 2
        assert not session.recordings().specializations
    assert len({each.tobytes() for each in results}) == 1


def test_another_forest_compiles_nothing(monkeypatch):
    run(ml_model("TreeEnsembleRegressor", rows(9), **grown("target", 3, 4)), {"x0": rows(9)}, "cpu-jit")
    linked, x = count_calls(monkeypatch, Compiler, "_unless_cached"), rows(30, 8)
    run(ml_model("TreeEnsembleRegressor", x, **grown("target", 20, 50, 8, seed=1)), {"x0": x}, "cpu-jit")
    assert not linked


def test_a_session_keeps_no_list_of_the_nodes():
    data = ml_model("TreeEnsembleRegressor", rows(1), **grown("target", 20, 500)).SerializeToString()
    run(data, {"x0": rows(1)}, "cpu-jit")
    tracemalloc.start()
    try:
        session = opdock.InferenceSession(data, providers=["cpu-jit"])
        session.run(None, {"x0": rows(1)})
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < len(data) + 20 * 20_000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [3, 0, 0]}, "tree 0 has no node 3"),
        ({"nodes_truenodeids": [-(2**63), 0, 0]}, "tree 0 has no node -9"),
        ({"target_treeids": [0, 2**62]}, "has no node"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature id is -1"),
        ({"nodes_featureids": [5, 0, 0]}, "has 5 features; the trees read 6"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"target_ids": [0, 1]}, "target is 1"),
        ({"n_targets": -1}, "number of targets is -1"),
        ({"post_transform": "CUBE"}, "CUBE"),
    ],
)
def test_malformed_trees_are_refused(changes, message):
    proto = ml_model("TreeEnsembleRegressor", rows(3), **grown("target", 1, 1) | {"n_targets": 1} | changes)
    with pytest.raises(errors.OpdockError, match=message):
        run(proto, {"x0": rows(3)}, "cpu-jit")


def pipeline(classifier, labels):
    proto = model(
        """g (float[N, 5] x) => (label, maps) {
            filled = ai.onnx.ml.Imputer<imputed_value_floats = [0.5], replaced_value_float = nan>(x)
            scaled = ai.onnx.ml.Scaler<offset = [1.0, 0.0, -1.0, 0.5, 0.0], scale = [0.5]>(filled)
            shares = ai.onnx.ml.Normalizer<norm = "L1">(scores)
        }""",
        ai_onnx_ml=3,
    )
    is_text, shared = isinstance(labels[0], str), {"domain": "ai.onnx.ml"}
    named = {"classlabels_strings" if is_text else "classlabels_int64s": labels}
    if classifier == "LinearClassifier":
        attributes = {"coefficients": np.sin(np.arange(15.0)), "intercepts": [0.0, 0.25, -0.25]}
        attributes |= named if is_text else {"classlabels_ints": labels}
    else:
        attributes = grown("class", 5, 9, targets=range(3)) | named
    node = helper.make_node(
        classifier, ["scaled"], ["label", "scores"], post_transform="SOFTMAX", **shared, **attributes
    )
    proto.graph.node.insert(2, node)
    proto.graph.node.append(helper.make_node("ZipMap", ["shares"], ["maps"], **shared, **named))
    return proto


@pytest.mark.parametrize("labels", [[7, 3, 5], ["fig", "date", "plum"]], ids=["numbers", "text"])
@pytest.mark.parametrize("classifier", ["LinearClassifier", "TreeEnsembleClassifier"])
def test_a_pipeline_is_one_native_call(monkeypatch, tmp_path, classifier, labels):
    proto, options = pipeline(classifier, labels), opdock.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "simplified.onnx")
    session = opdock.InferenceSession(proto, options)
    assert {row.op_type for row in session.placement() if row.provider != "cpu-jit"} <= {"ZipMap", "Gather"}
    plain = opdock.SessionOptions()
    plain.graph_optimization_level = opdock.GraphOptimizationLevel.ORT_DISABLE_ALL
    reference = opdock.InferenceSession(proto, plain, ["cpu-numpy"])
    saved = opdock.InferenceSession(onnx.load(options.optimized_model_filepath), plain, ["cpu-numpy"])
    calls = count_calls(monkeypatch, JitExecutable, "_play")
    for count in 1, 40:
        want_labels, want_maps = reference.run(None, {"x": rows(count)})
        for got_labels, got_maps in (each.run(None, {"x": rows(count)}) for each in (session, saved)):
            assert (got_labels.tolist(), got_labels.dtype) == (want_labels.tolist(), want_labels.dtype)
            assert got_maps == [pytest.approx(each, abs=1e-6) for each in want_maps]
    assert len(calls) == 2


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer_at_the_ends_of_float32(monkeypatch, norm):
    x = np.array([[3e38, -3e38], [3e-30, 4e-30], [0, 0], [np.inf, 1], [np.nan, 1], [-1, -2]], np.float32)
    assert_agrees(monkeypatch, ml_model("Normalizer", x, norm=norm), x, rtol=1e-6)


def test_label_encoder_finds_nan_and_the_last_of_equal_keys(monkeypatch):
    x = np.array([[np.nan, 1, 2, -0.0, np.inf, -5, 1.5]], np.float32)
    proto = ml_model("LabelEncoder", x, keys_floats=[1.0, np.nan, 2.0, 1.0, 0.0, np.nan], values_int64s=range(6))
    assert run_each_guarded(monkeypatch, proto, [{"x0": x}])[0][0].tolist() == [[5, 3, 2, 4, -1, -1, -1]]


def test_one_hot_encoder_refuses_an_unknown_category():
    proto = ml_model("OneHotEncoder", np.zeros(2, np.int64), cats_int64s=[4, 2, 4], zeros=0)
    assert run(proto, {"x0": np.array([4, 2])}, "cpu-jit")[0].tolist() == [[0, 0, 1], [0, 1, 0]]
    with pytest.raises(errors.InvalidArgument, match="not among the categories"):
        run(proto, {"x0": np.array([4, 3])}, "cpu-jit")
