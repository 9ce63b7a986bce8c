"""Saying what a file is, when it is not an ONNX model."""

import re

LARGEST_MODEL = 2**31 - 1
HEAD_SIZE = 1024
LFS_POINTER = rb"version https://git-lfs"
_EXPORT = "Export the model to ONNX first"
_SIGNATURES = {
    rb"\Z": "empty",
    # This starts with a length, which may look like one of the short signatures below.
    rb".{4}\0{4}\{": f"a safetensors checkpoint, which has weights but no graph. {_EXPORT}",
    LFS_POINTER: "a Git LFS pointer, not the file itself. Fetch that with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|\?xml|!--)": (
        "an HTML page. Download the raw file, not the page that shows it"
    ),
    rb"\x1f\x8b": "compressed with gzip. Decompress it first",
    rb"PK\x03\x04.*(data\.pkl|constants\.pkl|\.format_version)": f"a PyTorch checkpoint. {_EXPORT}",
    rb"PK\x03\x04": "a zip archive, as a PyTorch checkpoint is. Unpack it, or export the model to ONNX",
    rb"\x80[\x02-\x05]": f"a Python pickle, such as an old PyTorch checkpoint. {_EXPORT}",
    rb"GGUF": f"a GGUF file. {_EXPORT}",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model. {_EXPORT}",
    rb".{4}TFL3": f"a TensorFlow Lite model. {_EXPORT}",
    rb".{4}ORTM": "in onnxruntime's own .ort format. Use the .onnx file that it was made from",
    rb".{257}ustar": "a tar archive. Unpack it first",
    rb'\s*\{\s*"': "JSON, not a binary ONNX model",
}


def describe_non_model(head: bytes, size: int) -> str:
    """What completes the sentence "The file is ...", from its first `HEAD_SIZE` bytes."""
    found = (what for signature, what in _SIGNATURES.items() if re.match(signature, head, re.DOTALL))
    if not head.startswith(b"\x08"):  # a model starts with its IR version
        return next(found, "not an ONNX model")
    if size > LARGEST_MODEL:
        return next(found, "larger than the 2 GiB that protobuf allows. Save it with external data")
    return next(found, "truncated or damaged: it starts like an ONNX model, but is incomplete")
