"""Inputs that are forgotten, contradicted or damaged."""

import io
import warnings
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import model

SUM = "g (float[n] price, float[n] tax) => (y) { y = Add(price, tax) }"


@pytest.fixture
def command(cli):
    def command(*arguments, name="run", text=SUM):
        onnx.save(model(text), "model.onnx")
        Path("two.json").write_text("[1, 2]")
        return cli(name, "model.onnx", "--providers", "cpu-numpy", *arguments)

    return command


def npy(array=None, **header):
    file = io.BytesIO()
    if header:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, **header})
    else:
        np.save(file, np.arange(500, dtype=np.float32) if array is None else array)
    return file.getvalue()


def npz(*members):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return file.getvalue()


WHOLE = npz(("price.npy", npy()))
BAD_FILES = {
    "huge.npy": (npy(shape=(10**15,)), "4,000,000,000,000,000 bytes, but 0 follow"),
    "endless.npy": (npy(shape=(10**15,), descr="<U0"), "but 0 follow"),
    "short.npy": (npy()[:-4], "2,000 bytes, but 1,996 follow"),
    "double.npy": (npy() * 2, "2,000 bytes, but 4,128 follow"),
    "header.npy": (npy().replace(b"}", b"("), "not that of an .npy file"),
    "pickled.npy": (npy(np.array(["a"], object)), "pickled objects"),
    "damaged.npz": (WHOLE[:60] + b"\xff" * 30 + WHOLE[90:], "entry 'price' is damaged"),
    "huge.npz": (npz(("price.npy", npy(shape=(10**15,)))), "in its entry 'price', the header says"),
    "repeated.npz": (npz(("price.npy", npy()), ("price.npy", npy())), "holds 'price' twice"),
    "text.npz": (npz(("price.txt", "1 2")), "not that of an .npy file"),
    "empty.pb": (b"", "not a TensorProto"),
    "range.json": (b"[-1e999]", "-1e999 is outside the range"),
    "deep.json": (b"[" * 1_000_000, "nested too deeply"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_damaged_file_gets_one_line_that_names_the_cause(name, command):
    data, cause = BAD_FILES[name]
    Path(name).write_bytes(data)
    status, shown, complaint = command("--input", f"price={name}", "--input", "tax=two.json")
    assert (status, shown, complaint.count("\n")) == (1, "", 1)
    assert complaint.startswith(f"opdock: Cannot read {name!r}") and cause in complaint


@pytest.mark.parametrize("name", ["run", "profile", "bench", "compare"])
def test_a_forgotten_input_is_named(name, command):
    status, shown, complaint = command("--input", "price=two.json", name=name)
    assert (status, shown) == (1, "")
    assert complaint.startswith("opdock: The input 'tax' was not given.")


def test_an_optional_input_or_one_with_a_default_may_be_left_out(command):
    text = "g (float[2] x, optional(float[2]) o, float[2] w = {3, 4}) => (y) { y = Add(x, w) }"
    assert command("--input", "x=two.json", text=text)[1].startswith("y: float32[2] 4 6\n")
    assert "'x' was not given" in command("--input", "w=two.json", text=text)[2]


@pytest.mark.parametrize(
    ("argument", "message"),
    [("--input=price=two.json", "given twice"), ("--size=n=3", "contradicts"), ("--size=tax=3", "contradicts")],
)
def test_an_argument_that_would_go_unused_is_refused(argument, message, command):
    status, _, complaint = command("--input", "price=two.json", "--input", "tax=two.json", argument)
    assert (status, message in complaint) == (1, True)


@pytest.mark.parametrize(
    ("kind", "text", "shown"),
    [
        ("int64[1]", "[9007199254740993.0]", "int64[1] 9007199254740993"),
        ("optional(float[1])", "null", "no value"),
        ("seq(float)", "[[1], [2, 3]]", "sequence of 2"),
        ("map(int64, float)", '{"7": 0.5}', "map of 1 {7: 0.5}"),
    ],
)
def test_json_gives_any_kind_of_value(kind, text, shown, command):
    Path("x.json").write_text(text)
    assert command("--input", "x=x.json", text=f"g ({kind} x) => ({kind} x) {{}}")[1].startswith(f"x: {shown}")
