"""The groups of type names that onnxruntime's schemas allow."""

from opdock.toolkit import recording

IEEE_FLOATS, INTEGERS = recording.FLOATS, recording.INTEGERS
FLOATS = ("bfloat16", *IEEE_FLOATS)
FLOAT16_OR_32 = ("float16", "float32")
FLOATS_UP_TO_32 = ("bfloat16", *FLOAT16_OR_32)
BYTES = ("int8", "uint8")
ORIGINAL_TYPES = (*IEEE_FLOATS, *INTEGERS, "bool", "string", "complex64", "complex128")
"""All that ONNX had before bfloat16."""
