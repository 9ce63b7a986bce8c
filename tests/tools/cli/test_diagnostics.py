"""`opdock explain`, `profile`, `bench` and `compare`. What they find is tested in tests/diagnostics."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from opdock.plugin import KernelProvider, KernelSet
from support import model
from support.fake_providers import install, plugin

COMMANDS = [["explain"], ["profile", "--runs", "1"], ["bench", "--seconds", "0", "--no-onnxruntime"], ["compare"]]


@pytest.fixture
def command(cli):
    """Runs a command on a model whose node has a name that would act on a terminal."""
    proto = model(
        "g (float[n, 4] x) => (float[n, 4] y) { a = MatMul(x, w)  y = Relu(a) }", constants={"w": np.eye(4, dtype="f")}
    )
    proto.graph.node[1].name = "relu\x1b[2J"
    onnx.save(proto, "model.onnx")

    def command(name, *arguments, providers="cpu-numpy"):
        return cli(name, "model.onnx", "--providers", providers, *arguments)

    return command


@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda arguments: arguments[0])
def test_json_is_alone_on_standard_output_and_has_a_version(arguments, command):
    status, shown, aside = command(*arguments, "--size", "x=3x4", "--json")
    result = json.loads(shown, parse_constant=pytest.fail)
    assert (status, result["format_version"], result["inputs"]) == (0, 1, {"x": "float32[3,4]"})
    assert "\r" not in aside


@pytest.mark.parametrize(
    ("arguments", "expected"),
    list(zip(COMMANDS, ["Fallbacks: none", "relu\\x1b[2J", "latency: p99", "All are within the tolerance."])),
)
def test_a_terminal_gets_text_and_a_line_of_progress_that_is_erased(arguments, expected, command, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    status, shown, aside = command(*arguments)
    assert (status, expected in shown, "\x1b" in shown) == (0, True, False)
    assert "\rLoading\r" in aside
    assert "\rSimplifying the graph" in aside or arguments[0] == "bench"
    assert aside.split("\r")[-2].isspace()


def test_profile_writes_a_page_and_a_trace(command):
    _, shown, _ = command("profile", "--size", "n=2", "--all", "--html", "page.html", "--trace", "trace.json")
    assert "float32[2,4], float32[4,4] -> float32[2,4]" in shown
    assert '"title":"model.onnx"' in Path("page.html").read_text()
    names = [event["name"] for event in json.loads(Path("trace.json").read_text())]
    assert names[:4] == ["session_initialization", "MatMul_0_kernel_time", "relu\x1b[2J_kernel_time", "model_run"]


def test_compare_fails_when_a_node_is_wrong(command, monkeypatch):
    kernels = KernelSet(opsets={"": 21})
    kernels.kernel("Relu")(lambda x: x + 1)
    install(monkeypatch, plugin({"sloppy": KernelProvider}, {"sloppy": kernels}))
    status, shown, _ = command("compare", providers="sloppy")
    assert status == 1
    assert "Node 'relu\\x1b[2J' (Relu)\nis wrong" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "--size", "m=2"], "no dimension or input 'm'"),
        (["run", "--size", "n=99999999999"], "too large to generate"),
        (["run", "--output", "absent/y.npz"], "no folder 'absent'"),
        (["profile", "--html", "."], "is a folder"),
        (["profile", "--runs", "0"], "runs must be"),
        (["bench", "--seconds", "nan"], "seconds must be"),
        (["bench", "--providers", "cpu-nunpy"], "Did you mean 'cpu-numpy'?"),
        (["compare", "--tolerance", "-1"], "tolerance must be"),
    ],
)
def test_a_bad_argument_gets_one_message(arguments, message, command):
    status, shown, complaint = command(*arguments)
    assert (status, shown) == (1, "")
    assert message in complaint


def test_an_input_whose_name_is_not_utf8_is_refused(command):
    Path("model.onnx").write_bytes(
        model("g (float[2] QQ) => (y) { y = Neg(QQ) }").SerializeToString().replace(b"QQ", b"\xff\xfe")
    )
    assert "is not UTF-8" in command("explain", "--json")[2]


def test_a_file_that_may_not_be_written_is_refused_before_any_work(command, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_: False)  # the superuser may write anywhere
    assert command("run", "--output", "y.npz") == (1, "", "opdock: There is no permission to write 'y.npz'.\n")


def test_the_error_of_a_benchmarks_side_keeps_its_lines(command):
    onnx.save(model("g (float[2] x) => (y) { y = com.acme.Odd(x) }", com_acme=1), "model.onnx")
    status, shown, _ = command(*COMMANDS[2])
    assert (status, shown.splitlines()[-1]) == (1, "  cpu-numpy: no kernel for com.acme.Odd")
