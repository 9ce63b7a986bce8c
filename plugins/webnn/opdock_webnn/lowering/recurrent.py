"""GRU and LSTM. A cell is a sequence of one step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.plugin import Value
from opdock_webnn.api.operands import MLOperand
from opdock_webnn.lowering.emitter import Emitter, Term, lowers

_DIRECTIONS = {"forward": "forward", "backward": "reverse", "both": "bidirectional"}
_ONNX_GATES = {3: "zrn", 4: "iofg"}


@lowers("gru", "lstm", widen=True)
def sequence(
    g: Emitter,
    input: MLOperand,
    steps: int,
    direction: str,
    initial_hidden_state: MLOperand | None,
    initial_cell_state: MLOperand | None = None,
    **options: Any,
) -> list[Value]:
    shape = g.result.shape
    initial = [initial_hidden_state or g.full(shape, 0), initial_cell_state or g.full(shape, 0)]
    every, *last = _recur(g, input, steps, direction, initial, **options)
    return [*last, every]


@lowers("gru_cell", "lstm_cell", widen=True)
def cell(
    g: Emitter, input: MLOperand, hidden_state: MLOperand, cell_state: MLOperand | None = None, **options: Any
) -> list[Value]:
    def lifted(item: Any) -> Any:
        return g("Unsqueeze", item, [0]) if isinstance(item, MLOperand) else item

    options = {name: lifted(item) for name, item in options.items()}
    _, *last = _recur(g, lifted(input), 1, "forward", [lifted(hidden_state), lifted(cell_state)], **options)
    return [g("Squeeze", state, [0]) for state in last]


def _recur(
    g: Emitter,
    x: Term,
    steps: int,
    direction: str,
    initial: Sequence[Term],
    *,
    weight: Term,
    recurrent_weight: Term,
    bias: Term,
    recurrent_bias: Term,
    hidden_size: int,
    layout: str,
    activations: Sequence[str],
    peephole_weight: Term = None,
    reset_after: bool = False,
    return_sequence: bool = False,
) -> list[Value]:
    """All hidden states, and then the last of each state."""
    directions, gates = 1 + (direction == "both"), _ONNX_GATES[len(layout)]
    rows = np.arange(len(gates) * hidden_size).reshape(len(gates), -1)[[layout.index(gate) for gate in gates]].ravel()
    zeros = g.full([directions, len(rows)], 0)
    w, r, *biases = (
        term if layout == gates else g("Gather", term, rows, axis=1)
        for term in (weight, recurrent_weight, bias or zeros, recurrent_bias or zeros)
    )
    functions = tuple(name.title() for name in activations)
    if peephole_weight is not None:
        parameters = w, r, g("Add", *biases), peephole_weight, *initial
        runs = [
            _peeping_lstm(g, x, range(steps)[:: -1 if lane or direction == "backward" else 1], functions, *each)
            for lane in range(directions)
            for each in [[g("Gather", term, np.array(lane)) for term in parameters]]
        ]
        return [g("Concat", *parts, axis=-3) for parts in zip(*runs)]
    inputs = x, w, r, g("Concat", *biases, axis=1), None
    options = {"hidden_size": hidden_size, "direction": _DIRECTIONS[direction], "activations": functions * directions}
    if len(gates) == 3:
        return g.several(2, "GRU", *inputs, initial[0], linear_before_reset=int(bool(reset_after)), **options)
    return g.several(3, "LSTM", *inputs, *initial, **options)


def _peeping_lstm(g: Emitter, x: Term, times: range, functions: Sequence[str], *parameters: Value) -> list[Value]:
    """One direction, spelled out: WebNN's output gate peeps at the old cell state, and ONNX's at the new one."""
    (gate, candidate, squash), (w, r, bias, peepholes, hidden, cell) = functions, parameters
    peeps, every = g.several(3, "Split", peepholes, num_outputs=3), {}
    for time in times:
        sums = g("Gemm", hidden, r, g("Gemm", g("Gather", x, np.array(time)), w, bias, transB=1), transB=1)
        *gated, fresh = g.several(4, "Split", sums, axis=1, num_outputs=4)
        let_in, let_out, keep = (g(gate, g("Add", each, g("Mul", peep, cell))) for each, peep in zip(gated, peeps))
        cell = g("Add", g("Mul", keep, cell), g("Mul", let_in, g(candidate, fresh)))
        hidden = g("Mul", let_out, g(squash, cell))
        every[time] = g("Unsqueeze", hidden, [0, 1])
    ordered = g("Concat", *(every[time] for time in sorted(every)), axis=0)
    return [ordered, g("Unsqueeze", hidden, [0]), g("Unsqueeze", cell, [0])]
