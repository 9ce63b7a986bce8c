"""SmolLM2-135M-Instruct as optimum exports it, beside onnxruntime. `tox -e decoder` makes the export."""

import io
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import opdock
from support.manual import ROOT

if "OPDOCK_DECODER" not in os.environ:
    pytest.skip("OPDOCK_DECODER names no folder with the export", allow_module_level=True)

import onnxruntime
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

FOLDER = Path(os.environ["OPDOCK_DECODER"])
CHAT = runpy.run_path(str(ROOT / "examples" / "chat.py"))["main"].__globals__


def chat(runtime, monkeypatch, capsys):
    monkeypatch.setitem(CHAT, "ort", runtime)
    monkeypatch.setitem(CHAT, "LONGEST_ANSWER", 40)
    monkeypatch.setattr(sys, "argv", ["chat.py", str(FOLDER / "model.onnx"), str(FOLDER / "tokenizer.json")])
    monkeypatch.setattr(sys, "stdin", io.StringIO("What is the capital of France?\nWhy is the sky blue?\n"))
    CHAT["main"]()
    return capsys.readouterr().out


def test_greedy_text_is_onnxruntimes(monkeypatch, capsys):
    text = chat(opdock, monkeypatch, capsys)
    assert "Paris" in text
    assert text == chat(onnxruntime, monkeypatch, capsys)


def logits(runtime, path, monkeypatch):
    """After a prompt, and after each of some more tokens."""
    monkeypatch.setitem(CHAT, "ort", runtime)
    ids = CHAT["Tokenizer"].from_file(str(FOLDER / "tokenizer.json")).compile().encode(CHAT["__doc__"]).ids[:64]
    decoder = CHAT["Decoder"](str(path))
    return np.array([decoder.read(ids[:32]), *(decoder.read([each]) for each in ids[32:])])


def test_4_bit_logits_are_as_close_to_the_unrounded_ones_as_onnxruntimes_and_repeat_exactly(tmp_path, monkeypatch):
    quantizer = MatMulNBitsQuantizer(
        onnx.load(FOLDER / "model.onnx"), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    onnx.save(proto := quantizer.model.model, rounded := tmp_path / "rounded.onnx")
    for attribute in (each for node in proto.graph.node for each in node.attribute if each.name == "accuracy_level"):
        attribute.i = 1
    onnx.save(proto, unrounded := tmp_path / "unrounded.onnx")
    expected = logits(onnxruntime, unrounded, monkeypatch)
    ours, again, theirs = (logits(runtime, rounded, monkeypatch) for runtime in (opdock, opdock, onnxruntime))
    np.testing.assert_array_equal(ours, again)
    np.testing.assert_allclose(logits(opdock, unrounded, monkeypatch), expected, atol=2e-3)
    our_error, their_error = (np.sqrt(np.mean((each - expected) ** 2)) for each in (ours, theirs))
    print(f"RMS errors: {our_error:.4f} and onnxruntime's {their_error:.4f}")
    assert our_error <= 1.2 * their_error or their_error < 1e-3  # on some processors onnxruntime stays in float32
