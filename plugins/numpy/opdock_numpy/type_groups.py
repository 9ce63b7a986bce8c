"""Groups of type names, for the declarations of kernels that take only some of an operator's types."""

from opdock.toolkit import recording

IEEE_FLOATS, SINGLE, INTEGERS = recording.FLOATS, recording.AS_FLOAT32, recording.INTEGERS
FLOATS, SINGLE_OR_HALF = ("bfloat16", *IEEE_FLOATS), ("bfloat16", *SINGLE)
BYTES = ("int8", "uint8")
ORIGINAL_TYPES = (*IEEE_FLOATS, *INTEGERS, "bool", "string", "complex64", "complex128")
"""All that ONNX had before bfloat16."""
