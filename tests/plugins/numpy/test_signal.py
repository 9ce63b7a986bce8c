"""Fourier transforms, windows, image decoding and optimiser steps."""

import io
import sys
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import support
from opdock import errors
from support.peer_nodes import Values, assert_matches_peer, run_node

close = partial(support.assert_same, atol=1e-4)


def by_definition(signal, length, sign):
    """The transform along the last axis, as a product with its matrix."""
    signal = signal[..., :length]
    spectrum = signal @ np.exp(sign * 2j * np.pi * np.outer(range(signal.shape[-1]), range(length)) / length)
    return spectrum / length if sign > 0 else spectrum


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize("length", [None, 4, 9])
@pytest.mark.parametrize(("parts", "inverse", "onesided"), [(1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0), (1, 1, 0)])
def test_dft_follows_its_definition(opset, length, parts, inverse, onesided):
    x, size = Values().floats(2, 6, 3, parts, dtype=np.float64), length or 6
    inputs, axis = ([x, length], {"axis": -3}) if opset == 17 else ([x, length, -3], {})
    (y,) = run_node("DFT", inputs, opset=opset, inverse=inverse, onesided=onesided, **axis)
    want = by_definition((x @ [1, 1j][:parts]).mT, size, 1 if inverse else -1).mT
    np.testing.assert_allclose(y @ [1, 1j], want[:, : size // 2 + 1] if onesided else want, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_one_sided_dft_round_trip(dtype):
    x = Values().floats(2, 7, 1, dtype=dtype)
    (spectrum,) = run_node("DFT", [x], onesided=1)
    support.assert_same(run_node("DFT", [spectrum, 7], onesided=1, inverse=1), [x], atol=0.02)


@pytest.mark.parametrize(("shape", "onesided"), [((2, 50, 1), 1), ((2, 50, 1), 0), ((1, 50, 2), 0), ((2, 50), 1)])
@pytest.mark.parametrize("windowed", [False, True])
def test_stft(shape, onesided, windowed):
    x, window = Values().floats(*shape), Values(1).floats(16) if windowed else None
    (y,) = run_node("STFT", [x, 5, window, 16], onesided=onesided)
    signal = x if x.ndim == 2 else x @ [1, 1j][: shape[2]]
    frames = np.stack([signal[:, start : start + 16] for start in range(0, 35, 5)], axis=1)
    want = by_definition(frames * (window if windowed else 1), 16, -1)
    np.testing.assert_allclose(y @ [1, 1j], want[..., :9] if onesided else want, atol=1e-4)


@pytest.mark.parametrize("op_type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(op_type, periodic):
    assert_matches_peer(op_type, [np.int32(11)], periodic=periodic, output_datatype=11)


@pytest.mark.parametrize("sizes", [(8, 16, 8000), (80, 400, 16000), (40, 512, 22050)])
def test_mel_weight_matrix(sizes):
    assert_matches_peer("MelWeightMatrix", [*sizes, np.float32(20), np.float32(3900)], compare=close)


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("DFT", [np.zeros((1, 4, 3), np.float32)], "last axis"),
        ("DFT", [np.zeros((1, 4, 1), np.float32), 0], "dft_length is 0"),
        ("STFT", [np.zeros((1, 4, 1), np.float32), 0, None, 2], "frame_step is 0"),
        ("STFT", [np.zeros((1, 4, 1), np.float32), 1, None, 5], "does not fit"),
        ("HannWindow", [-1], "negative"),
        ("MelWeightMatrix", [4, 16, 8000, np.float32(0), np.float32(8000)], "half of the sample rate"),
    ],
)
def test_senseless_arguments_are_refused(op_type, inputs, message):
    with pytest.raises(errors.OpdockError, match=message):
        run_node(op_type, inputs)


def encoded(pixels, kind="PNG"):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind)
    return np.frombuffer(stream.getvalue(), np.uint8)


def test_images_lose_their_alpha_and_their_low_bytes():
    pixels = Values().integers(np.uint8, 3, 4, 4)
    support.assert_same(run_node("ImageDecoder", [encoded(pixels)], pixel_format="BGR"), [pixels[..., 2::-1]])
    deep = encoded(pixels[..., 0].astype(np.uint16) * 257)
    support.assert_same(run_node("ImageDecoder", [deep], pixel_format="Grayscale"), [pixels[..., :1]])


def test_a_stream_that_is_no_standard_image_gives_an_empty_one():
    pixels = Values().integers(np.uint8, 9, 9, 3)
    for stream in (encoded(pixels)[:90], encoded(pixels, "GIF"), np.zeros(0, np.uint8)):
        assert run_node("ImageDecoder", [stream])[0].shape == (0, 0, 3)


def test_missing_pillow_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(errors.OpdockError, match="extra `image`"):
        run_node("ImageDecoder", [np.zeros(1, np.uint8)])


def test_adam_corrects_its_bias_for_each_parameter():
    """After the correction, a first step has the length of the rate whatever the gradient."""
    x, zero = np.ones(2), np.zeros(2)
    inputs = [np.float64(0.1), 1, x, 2 * x, np.array([5.0, -3.0]), np.array([-7.0, 9.0]), *[zero] * 4]
    got = run_node("Adam", inputs, outputs=6, domain="ai.onnx.preview.training", opset=1, epsilon=0.0)
    support.assert_same(got[:2], [np.array([0.9, 1.1]), np.array([2.1, 1.9])])
