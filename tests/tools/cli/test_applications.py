"""The commands on what applications have: changing shapes, decoders, and providers with options or static shapes."""

import json
import re
import shlex
from argparse import ArgumentTypeError
from pathlib import Path

import numpy as np
import onnx
import pytest

from opdock._tools.cli.arguments import provider_list
from opdock.plugin import Executable, KernelProvider, KernelSet, Launch, Provider
from support import model, python
from support.fake_providers import install, plugin

RELU = "g (float[n, ?] x) => (y) { y = Relu(x) }"
DECODER = """g (float[b, s, 2] embeds, float[b, 1, p, 2] past_key) => (y, present_key) <int64[1] one = {1}> {
    key = Unsqueeze(embeds, one)  present_key = Concat<axis = 2>(past_key, key)  y = Neg(embeds) }"""
BENCH, PROFILE = ["bench", "--seconds", "0", "--no-onnxruntime"], ["profile", "--runs", "1"]


@pytest.fixture
def command(cli):
    def command(text, name, *arguments, providers="cpu-numpy"):
        onnx.save(model(text), "model.onnx")
        return cli(name, "model.onnx", "--providers", providers, *arguments)

    return command


class Rectifying(Executable):
    def launches(self, inputs, context):
        yield Launch("engine", ())
        return [np.maximum(inputs[0], 0)]


class Static(Provider):
    def check(self, node):
        is_static = node.op_type == "Relu" and all(isinstance(dim, int) for dim in node.inputs[0].shape)
        return None if is_static else "it needs static shapes"

    def compile(self, graph):
        return Rectifying()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a, b", [("a", {}), ("b", {})]),
        ("a:device=1,b", [("a", {"device": "1"}), ("b", {})]),
        ("a:x=1:y=true,b:z=", [("a", {"x": "1", "y": "true"}), ("b", {"z": ""})]),
        ("a:x=1,y=2", [("a", {"x": "1", "y": "2"})]),
        (r"a:folder=C:\cache:flags=-DN=2", [("a", {"folder": r"C:\cache", "flags": "-DN=2"})]),
    ],
)
def test_a_providers_options_follow_its_name_and_stay_text(text, expected):
    assert provider_list(text) == expected


@pytest.mark.parametrize("text", ["a:device", "device=1", ":device=1", "a:x=1:x=2"])
def test_options_of_another_form_are_refused(text):
    with pytest.raises(ArgumentTypeError):
        provider_list(text)


@pytest.mark.parametrize("arguments", [["run"], ["explain"], PROFILE, ["compare"]], ids=lambda each: each[0])
def test_options_reach_the_provider(arguments, command, monkeypatch):
    seen, kernels = [], KernelSet(opsets={"": 21})
    kernels.kernel("Relu")(lambda x: np.maximum(x, 0))
    create = lambda context: seen.append(dict(context.options)) or KernelProvider(context)  # noqa: E731
    install(monkeypatch, plugin({"mine": create}, {"mine": kernels}))
    assert command(RELU, *arguments, providers="mine:device=1")[0] == 0
    assert seen == [{"device": "1"}]


def test_a_benchmarks_side_is_named_with_its_options_and_counts_its_fallbacks(command):
    status, shown, _ = command(RELU.replace("Relu", "NonZero"), *BENCH, providers="cpu-jit:winograd=false")
    assert (status, shown.splitlines()[0].split()[-1]) == (0, "cpu-jit:winograd=false")
    assert re.search(r"nodes that fell back +1\n", shown)


@pytest.mark.parametrize("size", ["n=4", "x=4x3"])
def test_sizes_are_fixed_for_a_provider_that_takes_only_static_shapes(size, command, monkeypatch):
    install(monkeypatch, plugin({"static": Static}))
    assert "1 node fell back" in command(RELU, "run", providers="static")[1]
    assert "Ran on static (1 node).\n" in command(RELU, "run", "--size", size, providers="static")[1]
    explained, profiled, compared = (
        json.loads(command(RELU, *arguments, "--size", size, "--json", providers="static")[1])
        for arguments in (["explain"], PROFILE, ["compare"])
    )
    assert [each["fixed_shapes"] for each in (explained, profiled, compared)] == [True] * 3
    assert (explained["fallbacks"], compared["nodes_by_provider"]) == ([], {"static": 1})
    assert [step["provider"] for step in profiled["steps"]] == ["static"]


def test_a_plan_for_one_fixed_shape_is_not_used_for_another(command, monkeypatch):
    install(monkeypatch, plugin({"static": Static}))
    for rows in 4, 5:
        assert f"float32[{rows},3]" in command(RELU, "run", "--size", f"x={rows}x3", providers="static")[1]


def test_shapes_stay_free_where_fixing_them_gains_nothing(command, monkeypatch):
    install(monkeypatch, plugin({"static": Static}))
    shown = command(RELU.replace("Relu", "Neg"), "explain", "--size", "n=4", "--json", providers="static")[1]
    assert json.loads(shown)["fixed_shapes"] is False


def test_bench_times_each_combination_of_sizes_in_turn(command):
    text = "g (float[n, m] x) => (y) { y = Relu(x) }"
    (side,) = json.loads(command(text, *BENCH, "--size", "n=2,3", "--size", "m=4,5", "--json")[1])["sides"]
    assert [case["inputs"]["x"] for case in side["cases"]] == [f"float32[{n},{m}]" for n in (2, 3) for m in (4, 5)]
    assert side["runs"] == 40


def test_profile_times_each_shape_and_gives_the_steps_of_the_last(command):
    _, shown, _ = command(RELU, *PROFILE, "--size", "x=1x2,3x4")
    assert re.match(r"x=1x2: latency .*\nx=3x4: latency .*\nThe rest is of the last run: x=3x4\.", shown)
    assert "float32[3,4] -> float32[3,4]" in shown


def test_only_the_commands_that_time_take_several_sizes(command, capsys):
    with pytest.raises(SystemExit):
        command(RELU, "run", "--size", "n=1,2")
    assert "only bench and profile" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [BENCH, PROFILE], ids=lambda each: each[0])
def test_a_decoders_loop_is_timed_in_tokens_a_second(arguments, command):
    status, shown, _ = command(DECODER, *arguments, "--tokens", "3", "--size", "s=4")
    assert status == 0
    assert re.search(r"prompt, tokens/s +[\d,.]+\ndecoding, tokens/s +[\d,.]+\n", shown)


def test_tokens_need_a_decoder_and_a_decoder_suggests_them(command):
    assert "only for a decoder" in command(RELU, *PROFILE, "--tokens", "3")[2]
    assert "--tokens" in command(DECODER, *PROFILE)[2]


@pytest.mark.parametrize("arguments", [["run"], PROFILE, BENCH, ["compare"]], ids=lambda each: each[0])
def test_a_failure_on_guessed_sizes_says_which_size_to_give(arguments, command):
    text = DECODER.replace("p, 2] past_key", "p, head_size] past_key")
    status, shown, complaint = command(text, *arguments)
    advice = re.search("may need others: (--size head_size=)16,", shown + complaint)
    assert (status, bool(advice)) == (1, True)
    assert command(text, *arguments, *shlex.split(advice[1] + "2"))[0] == 0


@pytest.mark.parametrize(("last", "fallen"), [("Neg", 0), ("NonZero", 1)])
def test_run_and_explain_agree_on_what_fell_back(last, fallen, command):
    text = f"g (float[n, m] x) => (y, count) {{ count = Size(x)  a = Relu(x)  y = {last}(a) }}"
    ran, explained = (command(text, name, providers="cpu-jit")[1] for name in ("run", "explain"))
    assert f"Ran on cpu-jit ({2 - fallen} node" in ran
    assert re.search(rf"cpu-jit +1 partition +{2 - fallen} node", explained)
    assert ("cpu-numpy" in ran, "1 node fell back" in ran, "Fallbacks: 1 node" in explained) == (bool(fallen),) * 3


def test_a_warm_run_on_given_inputs_imports_no_onnx(tmp_path):
    onnx.save(model(RELU), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.float32([[-1, 2]]))
    arguments = ["-X", "importtime", "-m", "opdock", "run", "model.onnx", "--input", "x.npy", "--output", "y.npz"]
    cold, warm = (python(*arguments, cwd=tmp_path) for _ in range(2))
    assert warm.stdout == cold.stdout == "y: float32[1,2] 0 2\nRan on cpu-jit (1 node).\n"
    assert not {"onnx", "ml_dtypes", "numpy.random"} & {line.split()[-1] for line in warm.stderr.splitlines()}
    assert Path(tmp_path, "y.npz").exists()
