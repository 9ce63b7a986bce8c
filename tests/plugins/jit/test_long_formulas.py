"""However long a formula is, it is a few short routines."""

import numpy as np
import pytest

from opdock.errors import InvalidArgument
from opdock_jit.codegen.compiler import Compiler
from opdock_jit.routines.elementwise import Elementwise
from support import assert_same, count_calls, model, node_model, run


@pytest.fixture
def routines_of(monkeypatch):
    """Runs a model, checks its result, and gives the elementwise routines that it needs."""
    calls = count_calls(monkeypatch, Compiler, "compile")

    def routines(proto, feeds):
        assert_same(run(proto, feeds, "cpu-jit"), run(proto, feeds), rtol=0, atol=0)
        found = {routine for _, routines, *_ in calls for routine in routines if isinstance(routine, Elementwise)}
        assert max(len(formula.leaves) for routine in found for formula in routine.formulas) <= 12
        return found

    return routines


def noise(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [np.asarray(10 * rng.standard_normal(shape), dtype) for shape in shapes]


@pytest.mark.parametrize(("op_type", "count"), [("Sum", 2000), ("Mean", 300), ("Max", 300), ("Min", 300)])
def test_the_pieces_of_a_node_with_many_inputs_share_a_routine(op_type, count, routines_of):
    inputs = noise(*[(19,)] * count)
    inputs[100][3] = np.nan
    assert len(routines_of(*node_model(op_type, inputs))) <= 2 + (op_type == "Mean")


def test_scalars_among_many_inputs_need_no_routines_of_their_own(routines_of):
    shapes = [(), (), (5,), (3, 1), (2, 1, 1)]
    inputs = noise(*(shapes[at] for at in np.random.default_rng(0).integers(0, len(shapes), 100)))
    assert len(routines_of(*node_model("Sum", inputs))) == 1


@pytest.mark.parametrize(
    ("op_type", "dtype", "shape"),
    [("Mean", np.float16, (7,)), ("Mean", np.float64, ()), ("Max", np.int64, (7,)), ("Sum", np.float32, (0, 2))],
)
def test_many_inputs_keep_their_type_and_shape(op_type, dtype, shape):
    proto, feeds = node_model(op_type, noise(*[shape] * 13, dtype=dtype), constant=(0, 5))
    assert_same(run(proto, feeds, "cpu-jit"), run(proto, feeds), rtol=0, atol=0)


@pytest.mark.parametrize("form", ["chain", "tree"])
def test_the_pieces_of_many_binary_nodes_share_routines(form, routines_of):
    feeds = {f"x{at}": x for at, x in enumerate(noise(*[(19,)] * 300))}
    waiting, lines = list(feeds), []
    while len(waiting) > 1:
        lines.append(f"v{len(waiting)} = Add({waiting.pop(0)}, {waiting.pop(0)})")
        waiting.insert(0 if form == "chain" else len(waiting), f"v{len(waiting) + 2}")
    inputs = ", ".join(f"float[N] {name}" for name in feeds)
    assert len(routines_of(model(f"g ({inputs}) => (float[N] v2) {{ {' '.join(lines)} }}"), feeds)) <= 4


def test_one_misfit_among_many_inputs_is_blamed_on_their_node():
    feeds = {f"x{at}": x for at, x in enumerate(noise(*[(19,)] * 20, (4,)))}
    inputs = ", ".join(f"float[] {name}" for name in feeds)
    proto = model(f'g ({inputs}) => (float[] y) {{ ["votes"] s = Sum({", ".join(feeds)}) y = Relu(s) }}')
    with pytest.raises(InvalidArgument, match=r"'votes' \(Sum\) failed on float32\[19\]"):
        run(proto, feeds, "cpu-jit")
