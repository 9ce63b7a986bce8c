"""What `--output`, `--html` and `--trace` may replace, and what an archive of outputs holds."""

import io
import json
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import model

NEGATE = "g (float[2] x) => (float[2] y) { y = Neg(x) }"
RUN = ["run", "model.onnx", "--providers", "cpu-numpy"]
PROFILE = ["profile", "model.onnx", "--providers", "cpu-numpy", "--runs", "1"]
WRITERS = pytest.mark.parametrize(
    "writer", [[*RUN, "--output"], [*PROFILE, "--html"], [*PROFILE, "--trace"]], ids=lambda writer: writer[-1]
)


@pytest.fixture(autouse=True)
def saved_model(cli, monkeypatch):
    onnx.save(model(NEGATE), "model.onnx")
    monkeypatch.setattr("opdock._tools.diagnostics.peak._least_seconds", lambda *_: 1.0)  # measuring is slow


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def save_with_outputs(text, *names):
    proto = model(text)
    for output, name in zip(proto.graph.output, names):
        producer = next(node for node in proto.graph.node if node.output[0] == output.name)
        output.name = producer.output[0] = name
    onnx.save(proto, "model.onnx")


@WRITERS
def test_a_users_file_is_refused_before_any_work(writer, cli):
    weights = {"w": np.ones(300, np.float32)}
    proto = model("g (float[300] x) => (y) { y = com.acme.Unknown(x, w) }", constants=weights, com_acme=1)
    onnx.save(proto, "model.onnx", save_as_external_data=True, location="weights")
    np.save("x.npy", weights["w"])
    np.savez("data.npz", labels=[1, 2])
    Path("index.html").write_text("<!doctype html>\n<title>opdock profile</title><script></script></body></html>")
    Path("theirs.json").write_text('[\n{"cat" : "Session","pid" :1,"ph" : "X","name" :"session_initialization"}\n]')
    Path("link").symlink_to("model.onnx")
    Path("hard").hardlink_to("weights")
    before = folder()
    for name in before:
        status, shown, complaint = cli(*writer, name, "--input", "x.npy")
        assert (status, shown, complaint.startswith(f"opdock: {name!r} ")) == (1, "", True)
    assert folder() == before


@WRITERS
def test_a_command_replaces_an_empty_file_and_its_own_output(writer, cli):
    Path("result").touch()
    assert cli(*writer, "result")[0] == 0
    first = Path("result").read_bytes()
    onnx.save(model("g (float[3] x) => (z) { z = Abs(x) }"), "model.onnx")
    assert cli(*writer, "result")[0] == 0
    assert Path("result").read_bytes() not in (first, b"")
    assert folder().keys() == {"model.onnx", "result"}


def test_one_flag_never_takes_the_file_of_another(cli):
    assert "cannot hold both" in cli(*PROFILE, "--html", "a", "--trace", "./a")[2]
    assert cli(*PROFILE, "--html", "page", "--trace", "trace")[0] == 0
    before = folder()
    for arguments in ([*PROFILE, "--html", "trace"], [*PROFILE, "--trace", "page"], [*RUN, "--output", "page"]):
        assert "already exists" in cli(*arguments)[2]
    assert folder() == before
    with pytest.raises(SystemExit):
        cli(*RUN, "--output", "a", "--output", "b")


def test_an_earlier_output_stays_once_it_is_an_input_or_was_added_to(cli):
    cli(*RUN, "--output", "y.npz")
    assert "is an input file" in cli(*RUN, "--input", "y.npz", "--output", "y.npz")[2]
    with zipfile.ZipFile("y.npz", "a") as archive:
        archive.writestr("notes.txt", "mine")
    assert "already exists" in cli(*RUN, "--output", "y.npz")[2]


def test_an_archive_of_expected_outputs_is_not_replaced(cli):
    np.savez("expected.npz", y=np.float32([-1, -2]))
    before = folder()
    assert "already exists" in cli(*RUN, "--output", "expected.npz")[2]
    assert folder() == before


@WRITERS
def test_a_full_disk_leaves_the_earlier_output(writer, cli):
    cli(*writer, "result")
    before, limits = folder(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        status, _, complaint = cli(*writer, "result", "--seed", "1")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, "Cannot write 'result'" in complaint, folder()) == (1, True, before)


def test_outputs_sent_to_standard_output_are_alone_there():
    done = subprocess.run([sys.executable, "-m", "opdock", *RUN, "--output", "/dev/stdout"], capture_output=True)
    assert done.stdout.startswith(b"PK") and b"y: float32[2]" in done.stderr
    assert np.load(io.BytesIO(done.stdout))["y"].shape == (2,)


THREE = "g (float[2] x) => (seq(float) a, b, c) { a = SplitToSequence(x)  b = Neg(x)  c = Abs(x) }"


@pytest.mark.parametrize("names", [("y", "y.1", "z"), ("y", "y.0.npy", "z"), ("y", "z", "z.npy"), ("y", "z\0a", "w")])
def test_names_that_an_archive_would_merge_are_refused(names, cli):
    save_with_outputs(THREE, *names)
    status, _, complaint = cli(*RUN, "--output", "out.npz")
    assert (status, repr(names[1]) in complaint, Path("out.npz").exists()) == (1, True, False)


@pytest.mark.parametrize("names", [("allow_pickle", "a", "A"), ("y", "y.2", "/b/../c/"), ("é", "b.npy", "b.npz")])
def test_odd_names_are_kept(names, cli):
    save_with_outputs(THREE, *names)
    Path("x.json").write_text("[1, -2]")
    assert cli(*RUN, "--input", "x.json", "--output", "out.npz")[0] == 0
    with np.load("out.npz") as saved:
        assert {key: saved[key].tolist() for key in saved} == {
            f"{names[0]}.0": [1],
            f"{names[0]}.1": [-2],
            names[1]: [-1, 2],
            names[2]: [1, 2],
        }


def test_an_empty_sequence_and_an_optional_without_a_value_are_saved(cli):
    text = "g (optional(float[2]) x) => (seq(float) a, optional(float[2]) b) { a = SequenceEmpty()  b = Identity(x) }"
    onnx.save(model(text), "model.onnx")
    assert cli(*RUN, "--output", "out.npz")[0] == 0
    with np.load("out.npz") as saved:
        assert {key: json.loads(saved[key].item()) for key in saved} == {"a": [], "b": None}


def test_a_string_that_an_archive_would_cut_is_refused(cli):
    onnx.save(model("g (string[1] x) => (y) { y = Identity(x) }"), "model.onnx")
    Path("x.json").write_text(json.dumps(["a\0"]))
    assert "ends in NUL" in cli(*RUN, "--input", "x.json", "--output", "out.npz")[2]


def test_an_output_whose_name_is_not_utf8_is_refused(cli):
    proto = model("g (float[2] x) => (QQ) { QQ = Neg(x) }")
    Path("model.onnx").write_bytes(proto.SerializeToString().replace(b"QQ", b"\xff\xfe"))
    assert r"\xff\xfe" in cli(*RUN, "--output", "out.npz")[2]
