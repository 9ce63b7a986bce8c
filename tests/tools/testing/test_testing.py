"""`opdock.testing` notices each way in which a provider can be broken."""

import numpy as np
import pytest

from opdock.errors import InvalidArgument
from opdock.plugin import KernelProvider, KernelSet
from opdock.testing import sweep
from support import python
from support.fake_providers import claiming, install, plugin

pytest_plugins = ["pytester"]


def relu(x):
    return np.maximum(x, 0)


@pytest.fixture
def outcomes(monkeypatch, pytester):
    """Sweeps a provider that has this one kernel for Relu, and gives each test's outcome."""

    def outcomes(kernel, arguments="", where=None, provider=KernelProvider):
        kernels = KernelSet({"": 21})
        kernels.kernel("Relu", since=13, types={"T": ["float32", "int8"]}, where=where)(kernel)
        install(monkeypatch, plugin({"mine": provider}, {"mine": kernels if kernel else None}))
        pytester.makepyfile(f"from opdock.testing import sweep\nTestSweep = sweep('mine', {arguments})")
        reports = pytester.inline_run("--import-mode=importlib").getreports("pytest_runtest_logreport")
        return {
            report.head_line.removeprefix("TestSweep.test").strip("[_]"): report.outcome
            for report in reports
            if report.when == "call"
        }

    return outcomes


def test_it_has_a_test_for_each_declared_version_and_type(outcomes):
    names = ["Relu-13-float32", "Relu-14-float32", "Relu-14-int8", "enough_are_taken"]
    assert outcomes(relu, "at_least=3") == dict.fromkeys(names, "passed")


@pytest.mark.parametrize(
    "kernel",
    [
        pytest.param(lambda x: relu(x) * 1.001, id="inexact"),
        pytest.param(lambda x: relu(x) if x.ndim else relu(x)[None], id="at rank 0"),
        pytest.param(lambda x: relu(x) + 0 * x.max(), id="when empty"),
        pytest.param(lambda x: relu(x) * (max(x.shape, default=0) < 5), id="beyond a tile"),
        pytest.param(lambda x: np.maximum(x, 0, out=x), id="writes to its input"),
    ],
)
def test_a_faulty_kernel_fails(outcomes, kernel):
    assert outcomes(kernel)["Relu-14-float32"] == "failed"


def test_a_tolerance_holds_for_the_tests_that_it_names(outcomes):
    got = outcomes(lambda x: relu(x) * 1.001, "tolerances={'Relu-13-.*': (1e-2, 0)}")
    assert (got["Relu-13-float32"], got["Relu-14-float32"]) == ("passed", "failed")


def test_an_expected_failure_must_fail_and_does_not_count(outcomes):
    got = outcomes(lambda x: relu(x) + (x.dtype == np.int8), "expected_failures={'Relu-14-.*': 'why'}, at_least=2")
    assert list(got.values()) == ["passed", "failed", "skipped", "failed"]


def test_declining_everything_does_not_pass(outcomes):
    assert list(outcomes(relu, where=lambda node: "no").values()) == ["skipped"] * 3 + ["failed"]


def test_a_provider_gets_its_options(outcomes):
    seen = []

    def create(context):
        seen.append(context.options)
        return KernelProvider(context)

    outcomes(relu, "{'size': 4}", provider=create)
    assert seen
    assert all(options == {"size": 4} for options in seen)


def test_a_provider_without_kernels_is_offered_everything(outcomes):
    got = outcomes(None, "only='(Abs|Neg)-13-float32'", provider=claiming(["Neg"]))
    assert got == {"Neg-13-float32": "passed", "enough_are_taken": "passed", "declined": "skipped"}


def test_a_sample_has_every_operator_before_it_repeats_one(outcomes):
    got = outcomes(None, "only='(Abs|Neg|Not)-.*', sample=3", provider=claiming(["Abs", "Neg", "Not"]))
    assert [name.split("-")[0] for name in got] == ["Abs", "Neg", "Not", "enough_are_taken"]


@pytest.mark.parametrize(
    ("provider", "arguments", "message"),
    [
        ("cpu-nunpy", {}, "no provider 'cpu-nunpy' to test"),
        ("cpu-numpy", {"expected_failures": {"Relu": "why"}}, "'Relu' matches no test"),
        ("cpu-numpy", {"only": "Relu-99-.*"}, "matches no test"),
        ("cpu-numpy", {"forms": ["large"]}, "ragged, small"),
    ],
)
def test_a_mistake_in_the_arguments_is_an_error(provider, arguments, message):
    with pytest.raises(InvalidArgument, match=message):
        sweep(provider, **arguments)


def test_the_rest_of_opdock_does_not_import_pytest():
    code = "import sys; from opdock import *; import opdock.plugin, opdock.toolkit; sys.exit('pytest' in sys.modules)"
    python("-c", code)
