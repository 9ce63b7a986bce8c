"""The limits that docs/limits.md states, and the cost of loading and running in memory and in operations."""

import cProfile
import pstats
import re
import struct

import onnx
import pytest

from opdock import InferenceSession
from support import model


def test_expansion_and_nesting_are_limited_far_above_real_models(isolated, provider):
    code = """
        import sys
        from opdock.errors import InvalidGraph

        def calls(depth, width):
            head = '<domain: "own", opset_import: ["": 21, "own": 1]>'
            text = f"g (float[1] x) => (float[1] y) {{ y = own.f{depth}(x) }} {head} f1 (v0) => (y) {{ y = Neg(v0) }}"
            for level in range(2, depth + 1):
                body = " ".join(f"v{at + 1} = own.f{level - 1}(v{at})" for at in range(width))
                text += f" {head} f{level} (v0) => (v{width}) {{ {body} }}"
            return support.model(text, own=1)

        def passed_graphs(depth):
            head = '<domain: "own", opset_import: ["": 21, "own": 1]>'
            twice = "go = Constant<value = bool {1}>() y = If(go) <then_branch: graph = @g, else_branch: graph = @g>"
            leaf = "leaf () => (y) { y = Constant<value_floats = [-1.0]>() }"
            text = f"g (float[1] x) => (y) {{ y = own.f{depth}<g = {leaf}>() }} {head} f0 <g> () => (y) {{ {twice} }}"
            for level in range(depth):
                text += f" {head} f{level + 1} <g> () => (z) {{ z = own.f{level}<g = both () => (y) {{ {twice} }}>() }}"
            return support.model(text, own=1)

        def branches(depth):
            proto = support.model("g (float[1] x) => (float[1] y0) <bool go = {1}> {}")
            graph = proto.graph
            for level in range(depth):
                node = graph.node.add(op_type="If", input=["go"], output=[f"y{level}"])
                graph, other = (node.attribute.add(name=f"{way}_branch", type="GRAPH").g for way in ("then", "else"))
                graph.output.add(name=f"y{level + 1}")
                other.output.add(name="x")
            graph.node.add(op_type="Neg", input=["x"], output=[f"y{depth}"])
            return proto

        def sparse(size):
            proto = support.model("g (float[1] x) => (float[1] y) <int64[1] at = {0}> { y = Gather(w, at) }")
            values, indices = map(onnx.numpy_helper.from_array, (np.float32([-1]), np.int64([0])), ("w", ""))
            proto.graph.sparse_initializer.add(values=values, indices=indices, dims=[size])
            return proto

        def outcome(proto):
            try:
                return opdock.InferenceSession(proto, providers=[sys.argv[1]]).run(None, {"x": [1]})[0].item()
            except InvalidGraph as error:
                return str(error)

        assert outcome(calls(64, 1)) == outcome(branches(30)) == outcome(sparse(2**20)) == -1
        assert outcome(passed_graphs(3)) == -1
        cap_memory(500 << 20)
        exploding = calls(60, 2), calls(8, 30), passed_graphs(50)
        for proto in calls(65, 1), calls(2000, 1), *exploding, branches(500), sparse(2**40):
            print(outcome(proto))
    """
    expected = ["64 deep"] * 2 + ["1,000,000 nodes"] * 3 + ["too deeply", "more than 2 GiB"]
    for line, phrase in zip(isolated(code, provider).splitlines(), expected, strict=True):
        assert phrase in line


def test_a_huge_constant_is_not_folded_at_load_and_fails_its_run_by_name(isolated, provider):
    code = """
        import sys
        text = '''g () => (float y) <int64[2] sizes = {100000, 100000}> {
            huge = ConstantOfShape<value = float[1] {1}>(sizes)
            y = ReduceSum<keepdims = 0>(huge)
        }'''
        session = opdock.InferenceSession(support.model(text), providers=[sys.argv[1]])
        assert memory("VmHWM") < 500 << 20
        cap_memory(1 << 30)
        try:
            session.run(None, {})
        except opdock.errors.Fail as error:
            print(error)
    """
    # A provider that fuses the two nodes runs out of memory in the second.
    failure = r"Node '\w+' (\(ConstantOfShape\) failed on int64\[2\]|\(ReduceSum\) failed on float32\[100000,100000\])"
    assert re.match(failure, isolated(code, provider))


def test_memory_is_flat_over_ever_new_shapes_and_is_given_back(isolated, provider):
    code = """
        import sys
        text = '''g (float[N,M,64] x, int64 at) => (z) {
            a = MatMul(x, w)  b = Softmax(a)  folded = Neg(table)  y = Gather(folded, at)  z = Add(b, y)
        }'''
        constants = {"w": np.ones((64, 64), np.float32), "table": np.ones((1 << 18, 64), np.float32)}
        data = support.model(text, constants=constants).SerializeToString()

        def run(session, shapes):
            for rows, columns in shapes:
                session.run(None, {"x": np.ones((rows, columns, 64), np.float32), "at": 0})
            return memory("VmRSS")

        shapes = [(rows, columns) for rows in range(50, 0, -1) for columns in range(50, 0, -1)]
        run(opdock.InferenceSession(data, providers=[sys.argv[1]]), shapes[:3])
        before = memory("VmRSS")
        session = opdock.InferenceSession(data, providers=[sys.argv[1]])
        warm, after = run(session, shapes[:500]), run(session, shapes[500:])
        del session
        print(warm - before, after - warm, memory("VmRSS") - before)
    """
    held, growth, left = (int(figure) / 2**20 for figure in isolated(code, provider).split())
    assert held > 60
    assert growth < 8
    assert left < 16


def test_over_2_gb_of_external_weights_load_within_one_and_a_half_times_their_size(isolated, provider, tmp_path):
    side, layers = 4096, 33
    chain = " ".join(f"v{layer + 1} = MatMul(v{layer}, w{layer})" for layer in range(layers))
    proto, size = model(f"g (float[1,{side}] v0) => (float[1,{side}] v{layers}) {{ {chain} }}"), 4 * side * side
    with (tmp_path / "weights").open("wb") as file:  # sparse, so that it takes no room
        file.truncate(layers * size)
        for layer in range(layers):
            tensor = proto.graph.initializer.add(name=f"w{layer}", data_type=1, dims=[side] * 2, data_location=1)
            tensor.external_data.add(key="location", value="weights")
            tensor.external_data.add(key="offset", value=str(layer * size))
            file.seek(layer * size)
            file.write(struct.pack("<f", 2 if layer else 3))
    onnx.save(proto, tmp_path / "m.onnx")
    code = """
        import sys
        session = opdock.InferenceSession(sys.argv[2], providers=[sys.argv[1]])
        print(memory("VmHWM"), session.run(None, {"v0": np.ones((1, 4096), np.float32)})[0].sum().item())
    """
    peak, total = map(float, isolated(code, provider, tmp_path / "m.onnx").split())
    assert total == 3 * 2 ** (layers - 1)
    assert layers * size > 2**31
    assert peak < 1.5 * layers * size


@pytest.mark.parametrize(("start", "what"), [(b"\x08\x0a", "larger than the 2 GiB"), (b"GGUF", "a GGUF file")])
def test_a_file_of_over_2_gib_is_refused_without_being_read(isolated, tmp_path, start, what):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.write(start)
        file.truncate(2**31)
    code = """
        import sys
        try:
            opdock.InferenceSession(sys.argv[1], providers=["cpu-numpy"])
        except opdock.errors.InvalidProtobuf as error:
            print(error)
        assert memory("VmHWM") < 500 << 20
    """
    assert what in isolated(code, tmp_path / "m.onnx")


def test_a_models_file_is_not_kept_beside_its_weights(isolated, tmp_path):
    code = """
        import sys
        weights = {f"w{at}": np.full(1 << 22, at, np.float32) for at in range(6)}
        onnx.save(support.model("g (x) => (y) { y = Sum(x, w0, w1, w2, w3, w4, w5) }", constants=weights), sys.argv[1])
    """
    isolated(code, tmp_path / "m.onnx")
    code = """
        import sys
        opdock.InferenceSession(support.model("g (float x) => (y) { y = Neg(x) }"), providers=["cpu-numpy"])
        before = memory("VmRSS")
        session = opdock.InferenceSession(sys.argv[1], providers=["cpu-numpy"])
        print(memory("VmHWM") - before, memory("VmRSS") - before)
    """
    peak, held = (int(figure) / (96 << 20) for figure in isolated(code, tmp_path / "m.onnx").split())
    assert peak < 2.3
    assert held < 1.2


SHAPES = {
    "chain": lambda at: f"v{at + 1} = {('Sin', 'Relu', 'Identity', 'Transpose')[at % 4]}(v{at})",
    "fan": lambda at: f"c{at} = Constant<value_float = {at}.5>() m{at} = Mul(v0, c{at}) v{at + 1} = Add(v{at}, m{at})",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_loading_makes_a_number_of_calls_that_is_linear_in_the_nodes(shape, provider):
    def calls(count):
        body = " ".join(map(SHAPES[shape], range(count)))
        proto = model(f"g (float[N,4] v0) => (float[N,4] v{count}) {{ {body} }}")
        with cProfile.Profile() as profile:
            InferenceSession(proto, providers=[provider])
        return pstats.Stats(profile).total_calls

    calls(10)
    assert calls(1500) < 11 * calls(150)
