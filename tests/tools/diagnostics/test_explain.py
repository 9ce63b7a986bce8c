import numpy as np
import onnx
import pytest

from opdock._tools.cli import main
from opdock.diagnostics import explain
from opdock.errors import InvalidArgument, ProviderUnavailable
from support import model
from support.fake_providers import CountingDevice, claiming

MIXED = model(
    """g (float[n, 4] x) => (float[n, 8] y) {
        unused = Neg(x)  twice = Add(w, w)
        a = MatMul(x, twice)  b = Sin(a)  c = Cos(b)  y = Relu(c) }""",
    constants={"w": np.ones((4, 8), np.float32)},
)


def test_it_gives_the_passes_the_partitions_and_the_fallbacks(on_gpu):
    result = explain(MIXED, on_gpu)
    assert (result.nodes_loaded, result.removed) == (6, {"dropping dead nodes": 1, "folding constants": 1})
    assert [(each.provider, each.operators) for each in result.partitions] == [
        ("fake", {"MatMul": 1}),
        ("cpu-numpy", {"Sin": 1, "Cos": 1}),
        ("fake", {"Relu": 1}),
    ]
    (fallback,) = result.fallbacks
    assert (fallback.provider, fallback.reason, len(fallback.nodes)) == ("cpu-numpy", "fake: not mine", 2)


def test_transfers_and_memory_follow_the_given_sizes(on_gpu):
    result = explain(MIXED, on_gpu, sizes={"n": 10})
    assert [(each.value, each.target, each.bytes) for each in result.transfers] == [
        ("x", "gpu", 160),
        ("a", "host", 320),
        ("c", "gpu", 320),
        ("y", "host", 320),
    ]
    assert {each.device: each.value_bytes for each in result.memory} == {"gpu": 640, "host": 640}


def test_weights_are_counted_and_a_size_that_depends_on_data_is_left_out():
    text = "g (float[100] x) => (int64[1, k] y) { a = Add(x, w)  y = NonZero(a) }"
    result = explain(model(text, constants={"w": np.ones(100, np.float32)}), ["cpu-numpy"])
    (host,) = result.memory
    assert (host.weight_bytes, host.value_bytes, host.unsized_values, result.transfers) == (400, 800, 1, ())


def test_shape_arithmetic_is_no_fallback(offer):
    text = "g (float[n] x, float[m] z) => (float[m] y) { s = Shape(z)  y = Expand(x, s) }"
    result = explain(model(text), offer(claiming({"Expand"})))
    assert (result.shape_nodes, result.fallbacks) == (1, ())


def test_six_thousand_nodes_with_many_reasons_fit_a_screen(offer, tmp_path, capsys):
    class Fussy(claiming({"Relu"}, CountingDevice("gpu"))):
        def check(self, node):
            return None if node.op_type == "Relu" else f"{node.name} is {'very ' * 40}unwelcome"

    body = " ".join(f"v{at + 1} = {'Sin' if at % 20 == 0 else 'Relu'}(v{at})" for at in range(6000))
    onnx.save(model(f"g (float[4] v0) => (float[4] v6000) {{ {body} }}"), tmp_path / "m.onnx")
    assert main(["explain", str(tmp_path / "m.onnx"), "--providers", *offer(Fussy)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "Fallbacks: 300 nodes, for 300 reasons" in lines
    assert len(lines) <= 35
    assert max(map(len, lines)) <= 120


def test_a_provider_that_is_named_must_be_usable(offer):
    with pytest.raises(ProviderUnavailable, match="a_missing_driver"):
        explain(MIXED, offer(lambda context: __import__("a_missing_driver")))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"batch": 2}, r"no dimension or input 'batch'. Its inputs are 'x' float32\[n,4\]"),
        ({"x": (2, 5)}, r"cannot be \[2, 5\]"),
        ({"n": -1}, "cannot be -1"),
        ({"n": "2"}, "cannot be '2'"),
    ],
)
def test_a_wrong_size_is_refused(sizes, message):
    with pytest.raises(InvalidArgument, match=message):
        explain(MIXED, ["cpu-numpy"], sizes=sizes)


def test_it_names_a_size_that_is_fixed_and_the_node_that_needs_that(tmp_path, capsys):
    pytest.importorskip("llvmlite")
    proto = model(
        """g (float[2, N] x, float[M] other) => (float[] y) {
            n = Shape <start = 1> (x)  real = Cast <to = 1> (n)  [root] side = Sqrt(real)  whole = Cast <to = 7> (side)
            square = Concat <axis = 0> (whole, whole, rest)  r = Reshape(x, square)  m = ReduceMax(other)  y = Add(r, m)
        }""",
        constants={"rest": [-1]},
    )
    (partition,) = explain(proto, sizes={"N": 9, "M": 5}).partitions
    assert [(each.value, each.axis, each.size, each.node) for each in partition.specializations] == [
        ("x", 1, 9, "root")
    ]
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    assert main(["explain", str(tmp_path / "m.onnx")]) == 0
    assert "#0  x  axis 1 is 16  for node root" in capsys.readouterr().out
