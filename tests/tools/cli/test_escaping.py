"""No string of a model reaches a terminal raw, by any way."""

import logging
import pickle

import onnx
import pytest

from opdock import errors
from support import model

HOSTILE, ESCAPED = "\x1b[2J\x9b\u202e\r\nforged", r"\x1b[2J\x9b\u202e\r\nforged"
TEXT = """g (float[DIMENSION, 2] INPUT) => (OUTPUT) {
    [NODE] VALUE = Neg(INPUT)  OUTPUT = Gelu<approximate = "tanh">(VALUE) }"""


def poisoned(message, word):
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                poisoned(item, word)
        elif value in (word, word.encode()):
            setattr(message, field.name, value + (HOSTILE if isinstance(value, str) else HOSTILE.encode()))
        elif field.name in ("input", "output"):
            value[:] = [name + HOSTILE * (name == word) for name in value]
    return message


@pytest.mark.parametrize("word", ["DIMENSION", "INPUT", "OUTPUT", "NODE", "VALUE", "Neg", "approximate", "tanh"])
def test_no_command_prints_a_models_string_raw(word, cli, monkeypatch):
    monkeypatch.setattr("opdock._tools.diagnostics.peak._least_seconds", lambda *_: 1.0)  # measuring is slow
    onnx.save(poisoned(model(TEXT), word), "model.onnx")
    commands = [["run"], ["run", "--size=q=1"], ["explain", "--all"], ["profile", "--runs=1", "--all"], ["compare"]]
    shown = "".join("".join(cli(*each, "model.onnx", "--providers=cpu-numpy")[1:]) for each in commands)
    assert ESCAPED in shown or word == "VALUE"
    assert all(line.isprintable() and not line.startswith("forged") for line in shown.split("\n"))


@pytest.mark.parametrize("kind", [errors.InvalidGraph, errors.InvalidArgument, errors.NoSuchFile])
def test_an_error_escapes_its_text_once(kind):
    error = kind(f"é {HOSTILE}")
    assert str(error) == str(kind(str(error))) == str(pickle.loads(pickle.dumps(error))) == f"é {ESCAPED}"


def test_each_argument_of_an_error_is_a_line():
    assert str(errors.Fail("first", f"  {HOSTILE}")) == f"first\n  {ESCAPED}"


def test_a_log_line_is_escaped(caplog):
    logging.getLogger("opdock").warning("100%% of %s", HOSTILE)
    assert caplog.messages == [f"100% of {ESCAPED}"]
