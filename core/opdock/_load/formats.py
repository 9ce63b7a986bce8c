"""Saying what a file is, when it is not an ONNX model."""

import re

LFS_POINTER = rb"version https://git-lfs"
_EXPORT = "Export the model to ONNX first"
_SIGNATURES = {
    rb"\Z": "empty",
    LFS_POINTER: "a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|\?xml|!--)": (
        "an HTML page. Download the raw file, not the page that shows it"
    ),
    rb"\x1f\x8b": "compressed with gzip. Decompress it first",
    rb"PK\x03\x04.*(data\.pkl|constants\.pkl|\.format_version)": f"a PyTorch checkpoint. {_EXPORT}",
    rb"PK\x03\x04": "a zip archive, as a PyTorch checkpoint is. Unpack it, or export the model to ONNX",
    rb"\x80[\x02-\x05]": f"a Python pickle, such as an old PyTorch checkpoint. {_EXPORT}",
    rb".{4}\0{4}\{": f"a safetensors checkpoint, which has weights but no graph. {_EXPORT}",
    rb"GGUF": f"a GGUF file. {_EXPORT}",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model. {_EXPORT}",
    rb".{4}TFL3": f"a TensorFlow Lite model. {_EXPORT}",
    rb".{4}ORTM": "in onnxruntime's own .ort format. Use the .onnx file that it was made from",
    rb".{257}ustar": "a tar archive. Unpack it first",
    rb'\s*\{\s*"': "JSON, not a binary ONNX model",
    rb"\x08[\x01-\x7f]|\x08\Z": "truncated or damaged: it starts like an ONNX model, but is incomplete",
}


def describe_non_model(data: bytes) -> str:
    """What completes the sentence "The file is ..."."""
    head = data[:1024]
    found = (what for signature, what in _SIGNATURES.items() if re.match(signature, head, re.DOTALL))
    return next(found, "not an ONNX model")
