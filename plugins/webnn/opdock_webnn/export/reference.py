"""The results that an export is compared with, and how near to them it must come."""

from pathlib import Path

from opdock import InferenceSession

TOLERANCES = {"float32": 1e-3, "float16": 2e-2}
"""As a share of an output's largest value. Other types must be equal."""

_QUANTIZED_TOLERANCES = dict.fromkeys(("float32", "float16", "int8", "uint8"), 0.1)
"""A sum that differs in its last bit may round to the next step, and the later layers magnify that."""


def reference_session(model: Path) -> InferenceSession:
    """Not on cpu-jit, which rounds activations to 8 bits where a model merely permits it. WebNN never does."""
    return InferenceSession(model, providers=["cpu-numpy"])


def tolerances(reference: InferenceSession) -> dict[str, float]:
    quantizing = "QuantizeLinear", "DynamicQuantize", "QLinear"
    is_quantized = any(row.op_type.startswith(quantizing) for row in reference.placement())
    return _QUANTIZED_TOLERANCES if is_quantized else TOLERANCES
