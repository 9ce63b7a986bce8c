"""The core checks what an executable gives and raises."""

import numpy as np
import pytest

import opdock
from opdock.errors import EPFail, RuntimeException
from opdock.plugin import Executable, Launch, Provider
from support import model
from support.fake_providers import CountingDevice, install, plugin

NETWORK = model("g (float[n, 2] x) => (y) { [first] a = Neg(x) [second] y = Relu(a) }")
X = {"x": np.ones((3, 2), np.float32)}


@pytest.fixture(params=["run", "launches"])
def session(request, monkeypatch):
    """Opens a session whose executable calls a function, through either of its methods."""

    def opened(function, proto=NETWORK, **members):
        def launches(self, inputs, context):
            yield Launch("all")
            return function(*inputs)

        method = launches if request.param == "launches" else lambda self, inputs, context: function(*inputs)
        executable = type("Engine", (Executable,), {request.param: method})()
        methods = {"check": lambda self, node: None, "compile": lambda self, graph: executable}
        install(monkeypatch, plugin({"mine": type("Mine", (Provider,), methods | members)}))
        return opdock.InferenceSession(proto, providers=["mine"], fallback=False)

    return opened


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: [x.astype(np.int8)], r"mine gave int8\[3,2\] for 'y', the result of node 'second' \(Relu\)"),
        (lambda x: [x[:, :1]], r"float32\[3,1\].*must be float32\[3,2\]"),
        (lambda x: [x[:2]], r"float32\[2,2\].*must be float32\[3,2\]"),
        (lambda x: [x.ravel()], r"float32\[6\]"),
        (lambda x: [x.tolist()], "gave a list.*as a NumPy array"),
        (lambda x: [x, x], "gave 2 results for nodes 'first'"),
        (lambda x: x, "must give a list of 1"),
        (lambda x: None, "gave nothing"),
    ],
)
def test_a_wrong_result_is_the_providers_failure(session, function, message):
    with pytest.raises(EPFail, match=message):
        session(function).run(None, X)
    with pytest.raises(EPFail, match=message):
        list(session(function).steps(X))


def test_a_result_must_be_on_the_providers_device(session):
    with pytest.raises(EPFail, match="as a tensor of its device"):
        session(lambda x: [x.array], device=CountingDevice()).run(None, X)


def test_a_scalar_of_numpys_becomes_a_tensor(session):
    total = model("g (float[n, 2] x) => (y) { y = ReduceSum<keepdims = 0>(x) }")
    assert type(session(lambda x: [x.sum()], total).run(None, X)[0]) is np.ndarray


def test_an_engines_exception_names_the_provider_and_the_nodes(session):
    def fail(x):
        raise OSError("the device is gone\ncode 7")

    with pytest.raises(RuntimeException) as raised:
        session(fail).run(None, X)
    assert str(raised.value) == (
        "mine failed to run nodes 'first' (Neg), 'second' (Relu) on float32[3,2]: OSError: the device is gone\ncode 7"
    )
    assert isinstance(raised.value.__cause__, OSError)


@pytest.mark.parametrize(("result", "message"), [(None, "must give an Executable"), (Executable(), "run or launches")])
def test_compiling_must_give_something_that_runs(session, result, message):
    with pytest.raises(EPFail, match=message):
        session(abs, compile=lambda self, graph: result)


def test_a_check_that_answers_true_is_told_what_to_answer(session):
    with pytest.raises(opdock.errors.NotImplemented, match="its check returned True, and must return None to accept"):
        session(abs, check=lambda self, node: True)
