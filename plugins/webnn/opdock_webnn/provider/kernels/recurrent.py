"""GRU and LSTM."""

from collections.abc import Sequence
from typing import Any

from opdock.plugin import Node
from opdock_webnn import MLOperand
from opdock_webnn.provider.kernels.registry import kernel
from opdock_webnn.provider.translator import Translator

_DIRECTIONS = {"forward": "forward", "reverse": "backward", "bidirectional": "both"}


def _is_plain(node: Node) -> str | None:
    activations, half = node.attributes.get("activations", ()), 2 if node.op_type == "GRU" else 3
    lacking = {
        "sequence_lens": node.input(4) is not None,
        "peepholes as ONNX defines them": node.input(7) is not None,
        "clip": "clip" in node.attributes,
        "input_forget": node.attributes.get("input_forget"),
        "activations but Relu, Sigmoid and Tanh": {name.lower() for name in activations} - {"relu", "sigmoid", "tanh"},
        "other activations for the second direction": activations[half:] not in ((), activations[:half]),
    }
    return next((f"WebNN has no {what}" for what, is_used in lacking.items() if is_used), None)


@kernel("GRU", since=7, where=_is_plain)
@kernel("LSTM", since=7, where=_is_plain)
def recur(
    b: Translator,
    x: MLOperand,
    w: MLOperand,
    r: MLOperand,
    biases: MLOperand | None = None,
    _: None = None,
    *states: MLOperand | None,
    direction: str,
    layout: int = 0,
    linear_before_reset: int = 0,
    activations: Sequence[str] = (),
    node: Node,
) -> list[MLOperand]:
    def swapped(operand: MLOperand) -> MLOperand:
        return b.transpose(operand, permutation=(1, 0, 2)) if layout else operand

    is_gru, x = node.op_type == "GRU", swapped(x)
    options: dict[str, Any] = {"direction": _DIRECTIONS[direction], "return_sequence": True}
    options.update(zip(("initial_hidden_state", "initial_cell_state"), (each and swapped(each) for each in states)))
    if biases is not None:
        options["bias"], options["recurrent_bias"] = b.split(biases, 2, axis=1)
    if activations:
        options["activations"] = [name.lower() for name in activations[: 2 if is_gru else 3]]
    if is_gru:
        *last, every = b.gru(x, w, r, x.shape[0], r.shape[-1], reset_after=bool(linear_before_reset), **options)
    else:
        *last, every = b.lstm(x, w, r, x.shape[0], r.shape[-1], **options)
    return [b.transpose(every, permutation=(2, 0, 1, 3)) if layout else every, *map(swapped, last)]
