"""A provider declares its options, and the core checks and converts them."""

import json
from dataclasses import dataclass, make_dataclass
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest

import opdock
from opdock._tools.cli import main
from opdock.errors import InvalidArgument
from opdock.plugin import KernelProvider, ProviderSpec, hookimpl
from support import model
from support.fake_providers import install

RELU = model("g (float[2] x) => (float[2] y) { y = Relu(x) }")


@dataclass
class Options:
    cores: Annotated[int, "How many to use"] = 1
    share: float | None = None
    precision: Literal["f32", "f16"] = "f32"
    fast: bool = False
    _hidden: str = ""


def declaring(monkeypatch, options=Options):
    seen = []

    def create(context):
        seen.append(context.options)
        return KernelProvider(context)

    offer = hookimpl(lambda: [ProviderSpec("mine", create, options=options)])
    return install(monkeypatch, SimpleNamespace(OPDOCK_API=2, opdock_providers=offer)), seen


def test_text_is_converted_and_none_leaves_the_default(monkeypatch):
    _, seen = declaring(monkeypatch)
    opdock.InferenceSession(RELU, providers=[("mine", {"cores": "4", "share": "0.5", "fast": "1", "precision": None})])
    assert seen == [{"cores": 4, "share": 0.5, "fast": True}]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"core": 1}, r"no option 'core'. It has cores, share, precision, fast\. Did you mean cores\?"),
        ({"cores": 1.5}, "option cores is 1.5, and must be an integer"),
        ({"precision": "f8"}, "must be one of f32, f16"),
        ({"fast": "maybe"}, "must be true or false"),
    ],
)
def test_a_wrong_option_is_an_error(monkeypatch, given, message):
    declaring(monkeypatch)
    with pytest.raises(InvalidArgument, match=message):
        opdock.InferenceSession(RELU, providers=[("mine", given)])


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        (dict, "as a dataclass"),
        (make_dataclass("Options", [("size", int)]), "size needs a default"),
        (make_dataclass("Options", [("sizes", tuple, ())]), "must be a bool, int"),
    ],
)
def test_a_faulty_declaration_is_the_plugins_failure(monkeypatch, declaration, message):
    plugins, _ = declaring(monkeypatch, declaration)
    assert "mine" not in plugins.providers
    assert message in plugins.failures[0].reason


def test_the_command_lists_them(monkeypatch, capsys):
    declaring(monkeypatch)
    main(["providers"])
    assert "mine cores an integer 1 How many to use" in " ".join(capsys.readouterr().out.split())
    main(["providers", "--json"])
    options = json.loads(capsys.readouterr().out)[-1]["options"]
    assert [each["name"] for each in options] == ["cores", "share", "precision", "fast"]
