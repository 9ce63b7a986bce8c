"""`opdock kernels`, and the table of operators that is generated from the same registry."""

import json
import os
import runpy
import subprocess
import sys

import pytest

from opdock.plugin import KernelProvider, KernelSet
from support.fake_providers import install, plugin
from support.manual import ROOT


@pytest.fixture
def offer(monkeypatch):
    """Install a provider "toy" with a kernel for each declaration."""

    def offer(*declarations):
        kernels = KernelSet({"": 21, "com.acme": 9})
        for declaration in declarations:
            kernels.kernel(**{"op_type": "Pow", **declaration})(pow)
        install(monkeypatch, plugin({"toy": KernelProvider}, {"toy": kernels}))

    return offer


@pytest.fixture
def command(cli):
    def command(*arguments):
        status, *streams = cli("kernels", *arguments)
        return status, "".join(streams)

    return command


@pytest.fixture
def check(offer, command, tmp_path):
    def check(before, after):
        offer(*before)
        (tmp_path / "saved.json").write_text(command("--json", "--provider", "toy")[1])
        offer(*after)
        return command("--check", tmp_path / "saved.json")

    return check


def test_the_list_gives_versions_and_types(offer, command):
    offer({"since": 12, "types": {"T": ["float32"], "T1": ["int8", "int32"]}}, {"op_type": "Abs"})
    status, text = command("--provider", "toy", "--op", "Pow")
    (row,) = (line.split() for line in text.splitlines()[1:])
    assert (status, row[:4], row[5:]) == (0, ["toy", "Pow", "12-21", "pow"], ["T=float32", "T1=int32,int8"])
    assert "any " in command("--op", "com.microsoft.BiasGelu")[1]


def test_a_fingerprint_ignores_only_the_end_of_the_range(offer, command):
    def fingerprint(**declaration):
        offer(declaration)
        return json.loads(command("--provider", "toy", "--json")[1])["kernels"][0]["fingerprint"]

    assert fingerprint(until=12) == fingerprint(until=21)
    assert (
        len({fingerprint(), fingerprint(since=7), fingerprint(types={"T": ["float32"]}), fingerprint(op_type="Add")})
        == 4
    )


def test_another_process_prints_the_same_list():
    def listed(seed):
        arguments = [sys.executable, "-m", "opdock", "kernels", "--json", "--provider", "cpu-numpy"]
        return subprocess.check_output(arguments, env={**os.environ, "PYTHONHASHSEED": seed})

    first = listed("1")
    assert first == listed("2")
    fingerprints = [int(kernel["fingerprint"], 16) for kernel in json.loads(first)["kernels"]]
    assert len(set(fingerprints)) == len(fingerprints) > 200
    assert max(fingerprints) < 2**64


def test_dividing_a_kernel_loses_nothing(check):
    whole = [{"since": 12, "types": {"T": ["float32", "int32"]}}]
    parts = [{"until": 13}, {"since": 15, "types": {"T": ["float32"]}}, {"since": 15, "types": {"T": ["int32"]}}]
    assert check(whole, parts)[0] == 0


def pairs(base, exponent):
    return {"since": 15, "types": {"T": base, "T1": exponent}}


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [
        ([{"op_type": "Not"}], [], "Not at version 1 T=bool"),
        ([{"op_type": "Not"}], [{"op_type": "Not", "where": lambda node: None}], "Not at version 1 T=bool"),
        (
            [pairs(["float32", "int32"], ["int8", "int16"])],
            [pairs(["float32"], ["int8", "int16"]), pairs(["int32"], ["int8"])],
            "Pow at version 15 T=int32 T1=int16",
        ),
        ([{"domain": "com.acme"}], [{"domain": "com.acme", "until": 4}], "com.acme.Pow at version 5"),
    ],
)
def test_the_check_names_what_is_lost(check, before, after, lost):
    assert check(before, after) == (1, f"toy has lost {lost}\n")


@pytest.mark.parametrize(
    "contents", ["", "[]", '{"format_version": 2}', '{"format_version": 1, "kernels": [{}], "bodies": []}']
)
def test_a_file_that_is_no_list_is_refused(command, tmp_path, contents):
    (tmp_path / "saved.json").write_text(contents)
    status, text = command("--check", tmp_path / "saved.json")
    assert (status, "is not a list from" in text) == (1, True)


@pytest.mark.parametrize("option", ["--provider", "--op"])
def test_an_unknown_name_is_an_error(command, option):
    status, text = command(option, "Nothing")
    assert (status, "Nothing" in text) == (1, True)


def test_the_table_of_operators_is_current():
    pytest.importorskip("llvmlite", reason="the table lists cpu-jit's kernels")
    generator = runpy.run_path(str(ROOT / "docs/generate_operators.py"))
    page = generator["PAGE"].read_text(encoding="utf-8")
    assert page == generator["current_page"](), "run: python docs/generate_operators.py"
