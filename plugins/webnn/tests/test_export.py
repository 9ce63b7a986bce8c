"""The export, and with OPDOCK_BROWSER its page in a browser that has WebNN."""

import json
import re

import numpy as np
import onnx
import pytest

import browser
from graphs import numbers
from support import model, node_model, run

HOSTILE = ['"];globalThis.hacked=1;//', "__proto__", "</script><img src=x onerror=hacked=1>", "${hacked=1}`\n\u2028*/"]
WEIGHTS = {"w": numbers(4, 3, 3, 3), "low": np.float32(0), "high": np.float32(6)}
NET = model(
    """g (float[batch,3,8,8] x) => (float[batch,4,8,8] y) {
        [first] convolved = Conv<pads=[1,1,1,1]>(x, w)
        y = Clip(convolved, low, high) }""",
    constants=WEIGHTS,
)
ODDITIES = model(
    """g (float[2] x, bool[2] mask, float[2] unused, int64[2] big) =>
         (float[2] x, float[2] fixed, float[2] y, float[2] twin, bool[2] flipped, int64[1] size, int64[2] more) {
        y = Where(mask, x, fixed)
        twin = Identity(y)
        flipped = Not(mask)
        size = Shape(unused)
        more = Add(big, huge) }""",
    constants={"fixed": np.float32([1, -np.inf]), "huge": np.int64(2**60 + 1)},
)


def hostile_model():
    first, second, total, product = HOSTILE
    nodes = [
        onnx.helper.make_node("Add", [first, second], [total], name=product),
        onnx.helper.make_node("Mul", [first, second], [product], name=total),
    ]
    infos = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in HOSTILE]
    return onnx.helper.make_model(onnx.helper.make_graph(nodes, total, infos[:2], infos[2:]))


def stored(folder, side, shapes):
    entries, data = json.loads((folder / "sample.json").read_text())[side], (folder / "sample.bin").read_bytes()
    return {
        entry["name"]: np.frombuffer(data, np.float32, np.prod(shape), entry["offset"]).reshape(shape)
        for entry, shape in zip(entries, shapes, strict=True)
    }


def test_the_folder_holds_a_readable_module_its_weights_and_opdocks_result(export, tmp_path):
    assert export(NET, "--dim", "batch=2") == 0
    folder = tmp_path / "out"
    script = (folder / "model.js").read_text()
    assert '{name: "x", dataType: "float32", shape: [2, 3, 8, 8]}' in script
    assert 'builder.conv2d(input_1, constant_1, {padding: [1, 1, 1, 1], label: "first"})' in script
    assert "builder.clamp(conv2d_1, {minValue: 0.0, maxValue: 6.0" in script
    assert (folder / "weights.bin").read_bytes() == WEIGHTS["w"].tobytes()
    (expected,) = run(NET, stored(folder, "inputs", [(2, 3, 8, 8)]))
    np.testing.assert_allclose(stored(folder, "outputs", [(2, 4, 8, 8)])["y"], expected, atol=1e-4)


def test_an_input_file_gives_the_sample_and_its_sizes(export, tmp_path):
    np.save(tmp_path / "x.npy", numbers(3, 3, 8, 8))
    assert export(NET, "--input", f"x={tmp_path / 'x.npy'}") == 0
    assert np.array_equal(stored(tmp_path / "out", "inputs", [(3, 3, 8, 8)])["x"], numbers(3, 3, 8, 8))
    assert export(NET, "--input", f"x={tmp_path / 'x.npy'}", "--dim", "batch=2") == 1


def test_a_forgotten_input_is_not_invented(export, tmp_path, capsys):
    proto = model("g (float[2] x, float[2] mask) => (float[2] y) { y = Mul(x, mask) }")
    np.save(tmp_path / "x.npy", numbers(2).astype(">f4"))
    given = "--input", f"x={tmp_path / 'x.npy'}"
    assert export(proto, *given) == 1
    assert "No --input is given for 'mask'" in capsys.readouterr().err
    assert export(proto, *given, "--generate-missing") == 0
    assert np.array_equal(stored(tmp_path / "out", "inputs", [(2,), (2,)])["x"], numbers(2))


def test_errors_and_warnings_escape_the_models_names(export, capsys):
    proto = node_model("Abs", [np.arange(3)])[0]
    proto.graph.node[0].name = "\x1b[2Jnode"
    assert export(proto) == 0
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "\x1b[2Jsize\n"
    assert export(proto) == 1
    message = capsys.readouterr().err
    assert "\x1b" not in message
    assert "[2Jnode" in message
    assert "[2Jsize\\n=N" in message


def test_names_from_the_model_appear_only_in_string_literals(export, tmp_path):
    assert export(hostile_model()) == 0
    script = (tmp_path / "out/model.js").read_text()
    literal = re.compile(r'"(?:[^"\\\n]|\\.)*"')
    assert set(HOSTILE) <= set(map(json.loads, literal.findall(script)))
    code = literal.sub("", script) + "".join(
        (tmp_path / "out" / name).read_text() for name in ("index.html", "check.js")
    )
    assert not re.search("hacked|__proto__", code)


@pytest.mark.parametrize(
    ("proto", "arguments", "complaints"),
    [
        (NET, [], ["--dim batch=N"]),
        (NET, ["--dim", "bach=1"], ["no free dimension 'bach'", "'batch'"]),
        (NET, ["--dim", "batch=1", "--dim", "batch=2"], ["twice for 'batch'"]),
        (NET, ["--input", "x=absent.npy"], ["Cannot read 'absent.npy'"]),
        (NET, ["--input", f"x={__file__}"], ["not a .npy file"]),
        (node_model("Div", [np.ones(99, np.int32)] * 2)[0], [], ["division by zero", "generated", "--input"]),
        (model("g (float[?] x) => (float[?] y) { y = Relu(x) }"), [], ["no name", "--input"]),
        (
            model("g (float[2] x) => (float[2] y) { [one] a = Acos(x) b = Relu(a) [two] y = Asin(b) }"),
            [],
            ["'one' (Acos", "no kernel for Acos", "'two' (Asin", "no kernel for Asin"],
        ),
        (
            model("g (double[2] x) => (double[2] y) { [wide] y = Relu(x) }"),
            [],
            ["'wide' (Relu", "WebNN has no float64"],
        ),
        (
            model("g (float[4] x, int64[2] size) => (float[?,?] y) { [fold] y = Reshape(x, size) }"),
            [],
            ["'fold' (Reshape): WebNN needs 'size' to be constant"],
        ),
        (
            model("""g (bool flag, float[2] x) => (float[2] y) { [fork] y = If(flag) <
                then_branch = a () => (float[2] p) { p = Neg(x) },
                else_branch = b () => (float[2] q) { q = Abs(x) }> }"""),
            [],
            ["'fork' (If): WebNN has no control flow"],
        ),
        (node_model("Abs", [np.arange(3)])[0], ["--limits", "chromium"], ["(Abs", "abs: input is int64"]),
    ],
)
def test_a_refusal_says_why_and_writes_nothing(export, tmp_path, capsys, proto, arguments, complaints):
    assert export(proto, *arguments) == 1
    message = capsys.readouterr().err
    assert all(complaint in message for complaint in complaints), message
    assert not (tmp_path / "out").exists()


def test_what_only_chromium_lacks_is_a_warning(export, capsys):
    assert export(node_model("Abs", [np.arange(3)])[0]) == 0
    assert "abs: input is int64" in capsys.readouterr().err


def test_outputs_that_no_node_computes_are_exported_too(export, tmp_path):
    assert export(ODDITIES) == 0
    sample = json.loads((tmp_path / "out/sample.json").read_text())
    assert {entry["name"] for entry in sample["inputs"]} == {"x", "mask", "big"}
    assert [entry["name"] for entry in sample["outputs"]] == [info.name for info in ODDITIES.graph.output]
    assert f"{2**60 + 1}n" in (tmp_path / "out/model.js").read_text()


def assert_passes(chromium, folder):
    with browser.opened(chromium, folder) as page:
        assert page.inner_text("#verdict").startswith("Passed"), page.inner_text("body")
        assert page.evaluate("globalThis.hacked") is None
        return page.inner_text("tbody")


def mobilenet_v2():
    """Its architecture, with seeded weights."""
    random, lines, weights = np.random.default_rng(0), [], {"low": np.float32(0), "high": np.float32(6)}

    def node(text):
        lines.append(f"v{len(lines)} = {text}")
        return f"v{len(lines) - 1}"

    def conv(x, taken, given, taps=1, stride=1, group=1, clipped=True):
        name, shape = f"w{len(lines)}", (given, taken // group, taps, taps)
        weights[name] = random.standard_normal(shape, np.float32) * np.float32(2 / np.prod(shape[1:])) ** 0.5
        y = node(f"Conv<pads={[taps // 2] * 4}, strides={[stride] * 2}, group={group}>({x}, {name})")
        return node(f"Clip({y}, low, high)") if clipped else y

    x, taken = conv("x", 3, 32, 3, 2), 32
    for given, blocks, stride in (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1):
        for block in range(blocks):
            wide = taken if given == 16 else 6 * taken
            y = conv(x if wide == taken else conv(x, taken, wide), wide, wide, 3, 1 if block else stride, wide)
            y = conv(y, wide, given, clipped=False)
            x, taken = node(f"Add({x}, {y})") if block else y, given
    scores = conv(node(f"GlobalAveragePool({conv(x, taken, 1280)})"), 1280, 1000, clipped=False)
    body = "\n".join([*lines, f"y = Flatten({scores})"])
    return model(f"g (float[1,3,224,224] x) => (float[1,1000] y) {{ {body} }}", constants=weights)


def oddities():
    return ODDITIES


@pytest.mark.parametrize("make", [mobilenet_v2, oddities])
def test_a_model_gives_opdocks_result_in_the_browser(chromium, export, tmp_path, make):
    assert export(make(), "--limits", "chromium") == 0
    assert_passes(chromium, tmp_path / "out")


def test_minilm_gives_opdocks_result_in_the_browser(chromium, export, tmp_path):
    from huggingface_hub import hf_hub_download

    np.save(tmp_path / "ids.npy", np.random.default_rng(0).integers(1000, 20000, (2, 32)))
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    assert (
        export(path, "--limits", "chromium", "--generate-missing", "--input", f"input_ids={tmp_path / 'ids.npy'}") == 0
    )
    assert_passes(chromium, tmp_path / "out")


def test_hostile_names_are_shown_as_text_in_the_browser(chromium, export, tmp_path):
    assert export(hostile_model()) == 0
    assert HOSTILE[2] in assert_passes(chromium, tmp_path / "out")


def test_the_page_notices_a_wrong_result_in_the_browser(chromium, export, tmp_path):
    assert export(NET, "--dim", "batch=1") == 0
    (tmp_path / "out/weights.bin").write_bytes((WEIGHTS["w"] * np.float32(1.01)).tobytes())
    with browser.opened(chromium, tmp_path / "out") as page:
        assert page.inner_text("#verdict") == "Failed: 1 of 1 outputs differ from opdock's"


def test_the_page_names_the_flag_in_a_browser_where_webnn_is_off(chromium, export, tmp_path):
    assert export(NET, "--dim", "batch=1") == 0
    with browser.opened(chromium, tmp_path / "out") as page:
        page.add_init_script("delete Navigator.prototype.ml")
        page.reload()
        verdict = page.wait_for_selector("#verdict[data-state]").inner_text()
    assert "chrome://flags/#web-machine-learning-neural-network" in verdict


def test_a_bad_index_is_an_error_and_any_byte_is_true_in_the_browser(chromium, export, tmp_path):
    proto = model("""g (bool[3] x, int64[1] at) => (float[1] failures) {
        [pick] picked = Gather(x, at)
        failures = Cast<to=1>(picked) }""")
    assert export(proto) == 0
    script = """async (at) => {
        const run = await (await import("./model.js")).load();
        const feeds = {x: Uint8Array.of(0, 0, 200), at: BigInt64Array.of(BigInt(at))};
        return run(feeds).then((results) => Object.values(results).map((each) => each[0]), String); }"""
    with browser.opened(chromium, tmp_path / "out") as page:
        assert page.evaluate(script, -1) == [1]
        for at in 3, -4, 2**32:
            assert re.match(r"RangeError: Node 'pick'.*out of bounds", page.evaluate(script, at))
