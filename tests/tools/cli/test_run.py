import io
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from opdock._tools.cli import main
from support import model, python
from support.fake_providers import install, plugin
from support.manual import ROOT

DIGITS = ROOT / "examples" / "digits"
PAIR = "g (float[n, 2] x, int32[n, 2] k) => (float[n, 2] y) { f = Cast<to = 1>(k) y = Add(x, f) }"
X, K = np.array([[0.5, 1.5]], np.float32), np.array([[1, 2]], np.int32)


@pytest.fixture
def command(cli):
    """`opdock run` on a graph."""

    def command(*arguments, text=PAIR):
        onnx.save(model(text), "model.onnx")
        return cli("run", "model.onnx", "--providers", "cpu-numpy", *arguments)

    return command


def test_the_example_classifier_reads_its_sample():
    arguments = ["run", DIGITS / "model.onnx", "--input", f"image={DIGITS / 'sample.json'}"]
    shown = python("-m", "opdock", *arguments)
    assert shown.stdout.startswith("digit: int64[1] 7\nprobabilities: float32[1,10] ")
    assert not shown.stderr


def test_help_imports_neither_numpy_nor_onnx():
    shown = python("-X", "importtime", "-m", "opdock", "-h")
    assert "providers" in shown.stdout
    assert not {"numpy", "onnx"} & {line.split()[-1] for line in shown.stderr.splitlines()}


@pytest.mark.parametrize(
    "inputs",
    [["x=x.npy", "k=k.pb"], ["both.npz"], ["x=both.npz", "k=k.json"], ["both.json"], ["x=both.json", "k.pb"]],
)
def test_inputs_come_from_each_kind_of_file(inputs, command):
    np.save("x.npy", X)
    np.savez("both.npz", x=X, k=K)
    onnx.save_tensor(onnx.numpy_helper.from_array(K, "k"), "k.pb")
    Path("k.json").write_text("[[1.0, 2e0]]")
    Path("both.json").write_text(json.dumps({"x": X.tolist(), "k": K.tolist()}))
    assert command(*(f"--input={item}" for item in inputs)) == (
        0,
        "y: float32[1,2] 1.5 3.5\nRan on cpu-numpy (2 nodes).\n",
        "",
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_is_read_as_windows_saves_it(encoding, command):
    Path("in.JSON").write_bytes('{"x": [[0.5, 1.5]],\r\n "k": [[1, 2]]}\r\n'.encode(encoding))
    assert "1.5 3.5" in command("--input", "in.JSON")[1]


def test_on_request_a_missing_input_is_generated_from_the_seed_to_suit_the_others(command):
    np.save("k.npy", np.zeros((3, 2), np.int32))
    first, again, other = (command("--input", "k=k.npy", "--generate-missing", "--seed", seed) for seed in "112")
    assert first == again
    assert first[1] != other[1]
    assert first[1].startswith("y: float32[3,2]")
    assert first[2] == "Input 'x' was not given: generated as float32[3,2] from seed 1.\n"


def test_outputs_of_any_name_and_type_are_saved_without_pickle(command):
    text = """g (float[1, 2] x) => (bfloat16[1, 2] file, string[1, 2] words, seq(float) parts) {
        file = Cast<to = 16>(x) words = Cast<to = 8>(x) parts = SequenceConstruct(x, x) }"""
    np.save("x.npy", X)
    status, shown, _ = command("--input", "x.npy", "--output", "out.npz", text=text)
    assert (status, shown.splitlines()[2]) == (0, "parts: sequence of 2, starting with float32[1,2] 0.5 1.5")
    with np.load("out.npz") as saved:
        numbers = X.tolist()
        expected = {"file": numbers, "words": [["0.5", "1.5"]], "parts.0": numbers, "parts.1": numbers}
        assert {name: array.tolist() for name, array in saved.items()} == expected


@pytest.mark.parametrize(
    ("argument", "contents", "message"),
    [
        ("k=a.json", "[[1.5, 2]]", "holds 1.5; the model takes int32"),
        ("k=a.json", "[[1, 3000000000]]", "holds 3000000000; the model takes int32"),
        ("x=a.json", "[[1e40, 2]]", "holds 1e+40; the model takes float32"),
        ("x=a.json", "[[1, null]]", "for the input 'x', at [0, 1], null is not a value of float32"),
        ("x=a.json", '[["1,5", 2]]', '"1,5" is not a value of float32'),
        ("x=a.json", "[[1, 2], [3]]", "differ in length"),
        ("x=a.json", "[[1, 2],\n]", "line 2"),
        ("x=a.json", "[1, 2]", "float32[n,2]"),
        ("a.json", '{"x": [[1, 2]], "x": [[3, 4]]}', "same key twice"),
        ("a.json", '{"x": [[1, 2]], "K": [[3, 4]]}', "holds ['K']"),
        ("a.json", "[[1, 2]]", "Write NAME=a.json"),
        ("z=a.json", "[[1, 2]]", "no input 'z'. Its inputs are 'x', 'k'"),
        ("x=a.csv", "1,2", "must end in .npy, .npz, .pb or .json"),
        ("x=a.npy", "1,2", "Cannot read 'a.npy'"),
        ("x=a.npz", "", "Cannot read 'a.npz'"),
        ("x=a.pb", "text", "Cannot read 'a.pb'"),
        ("x=a.npy", None, "There is no file 'a.npy'"),
    ],
)
def test_a_bad_input_gets_one_message_that_names_the_cause(argument, contents, message, command):
    if contents is not None:
        Path(argument.rpartition("=")[2]).write_text(contents)
    status, shown, complaint = command("--input", argument, "--generate-missing")
    assert (status, shown) == (1, "")
    assert message in complaint


def test_a_hub_address_downloads_the_model_and_its_external_data(tmp_path, monkeypatch, capsys):
    proto = model("g (float[300] x) => (float[300] y) { y = Add(x, w) }", constants={"w": np.ones(300, np.float32)})
    (tmp_path / "onnx").mkdir()
    onnx.save(proto, tmp_path / "onnx/m.onnx", save_as_external_data=True, location="m.data")
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *call, **_: asked.append(call) or tmp_path / call[1])
    assert main(["run", "hf://owner/repo/onnx/m.onnx"]) == 0
    assert asked == [("owner/repo", "onnx/m.onnx"), ("owner/repo", "onnx/m.data")]
    assert main(["run", "hf://owner/repo"]) == 1
    assert "hf://OWNER/REPO/PATH" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("start", "kind", "revision"),
    [
        ("models/owner/repo", "model", None),
        ("datasets/owner/repo@v1", "dataset", "v1"),
        ("owner/repo@refs/pr/3", None, "refs/pr/3"),
        ("owner/repo@my%2Fbranch", None, "my/branch"),
    ],
)
def test_a_hub_address_may_name_a_kind_and_a_revision(start, kind, revision, tmp_path, monkeypatch):
    onnx.save(model("g (float[2] x) => (float[2] y) { y = Neg(x) }"), path := tmp_path / "m.onnx")
    asked = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *call, **named: asked.append((call, named)) or path)
    assert main(["run", f"hf://{start}/onnx/m.onnx"]) == 0
    assert asked == [(("owner/repo", "onnx/m.onnx"), {"repo_type": kind, "revision": revision})]


def test_providers_says_why_one_is_unusable(monkeypatch, capsys):
    install(monkeypatch, plugin({"gpu": lambda context: __import__("a_missing_driver")}))
    assert main(["providers", "--json"]) == 0
    host, gpu = json.loads(capsys.readouterr().out)
    assert (host["name"], host["device"], host["usable"]) == ("cpu-numpy", "host", True)
    assert (gpu["package"], gpu["usable"]) == ("package0 1.0", False)
    assert "a_missing_driver" in gpu["reason"]


def test_text_that_the_terminal_cannot_encode_is_escaped(command, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", terminal)
    Path("a.json").write_text(json.dumps(["é"]))
    assert command("--input", "a.json", text="g (string[1] x) => (y) { y = Identity(x) }")[0] == 0
    assert terminal.buffer.getvalue().startswith(rb"y: string[1] '\xe9'")
