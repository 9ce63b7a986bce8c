"""GRU and LSTM, over a sequence or for one step."""

from collections.abc import Sequence

from opdock_webnn.api.operands import MLOperand, Sizes, unsigned
from opdock_webnn.api.operators.checks import like, one_of, require, same_type, shaped
from opdock_webnn.api.recording import Recorder, operators

_GRU_LAYOUTS, _LSTM_LAYOUTS = ("zrn", "rzn"), ("iofg", "ifgo")


@operators
class Recurrent(Recorder):
    def gru(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        steps: int,
        hidden_size: int,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        initial_hidden_state: MLOperand | None = None,
        reset_after: bool = True,
        return_sequence: bool = False,
        direction: str = "forward",
        layout: str = "zrn",
        activations: Sequence[str] = ("sigmoid", "tanh"),
        label: str = "",
    ) -> list[MLOperand]:
        """The last hidden state, and then if asked all of them."""
        one_of(_GRU_LAYOUTS, layout=layout)
        weights = weight, recurrent_weight, bias, recurrent_bias, None
        directions = _directions(input, steps, direction)
        state = _state(input, directions, weights, hidden_size, layout, activations, initial_hidden_state)
        return [like(input, shape) for shape in (state, (steps, *state))[: 1 + bool(return_sequence)]]

    def gru_cell(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        hidden_state: MLOperand,
        hidden_size: int,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        reset_after: bool = True,
        layout: str = "zrn",
        activations: Sequence[str] = ("sigmoid", "tanh"),
        label: str = "",
    ) -> MLOperand:
        one_of(_GRU_LAYOUTS, layout=layout)
        weights = weight, recurrent_weight, bias, recurrent_bias, None
        return like(input, _state(input, (), weights, hidden_size, layout, activations, hidden_state))

    def lstm(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        steps: int,
        hidden_size: int,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        peephole_weight: MLOperand | None = None,
        initial_hidden_state: MLOperand | None = None,
        initial_cell_state: MLOperand | None = None,
        return_sequence: bool = False,
        direction: str = "forward",
        layout: str = "iofg",
        activations: Sequence[str] = ("sigmoid", "tanh", "tanh"),
        label: str = "",
    ) -> list[MLOperand]:
        """The last hidden state, the last cell state, and then if asked all hidden states."""
        one_of(_LSTM_LAYOUTS, layout=layout)
        weights = weight, recurrent_weight, bias, recurrent_bias, peephole_weight
        directions, initial = _directions(input, steps, direction), (initial_hidden_state, initial_cell_state)
        state = _state(input, directions, weights, hidden_size, layout, activations, *initial)
        return [like(input, shape) for shape in (state, state, (steps, *state))[: 2 + bool(return_sequence)]]

    def lstm_cell(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        hidden_state: MLOperand,
        cell_state: MLOperand,
        hidden_size: int,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        peephole_weight: MLOperand | None = None,
        layout: str = "iofg",
        activations: Sequence[str] = ("sigmoid", "tanh", "tanh"),
        label: str = "",
    ) -> list[MLOperand]:
        """The next hidden state and cell state."""
        one_of(_LSTM_LAYOUTS, layout=layout)
        weights = weight, recurrent_weight, bias, recurrent_bias, peephole_weight
        state = _state(input, (), weights, hidden_size, layout, activations, hidden_state, cell_state)
        return [like(input, state), like(input, state)]


def _directions(input: MLOperand, steps: int, direction: str) -> Sizes:
    one_of(("forward", "backward", "both"), direction=direction)
    require(unsigned(steps, "steps") == input.shape[0], f"the input {input} does not have {steps} steps")
    return (2 if direction == "both" else 1,)


def _state(
    input: MLOperand,
    directions: Sizes,
    weights: Sequence[MLOperand | None],
    hidden_size: int,
    gates: str,
    activations: Sequence[str],
    *states: MLOperand | None,
) -> Sizes:
    """Checks what all four operators have in common, and returns the shape of a state."""
    same_type(input, *weights, *states)
    count = len(gates) - 1
    require(isinstance(activations, tuple) and len(activations) == count, f"activations needs {count} names")
    for name in activations:
        one_of(("relu", "sigmoid", "tanh"), activation=name)
    weight, recurrent_weight, bias, recurrent_bias, peephole_weight = weights
    batch, features = input.shape[-2:]
    rows = (*directions, len(gates) * unsigned(hidden_size, "hidden_size", 1))
    shaped((*rows, features), weight=weight)
    shaped((*rows, hidden_size), recurrent_weight=recurrent_weight)
    shaped(rows, bias=bias, recurrent_bias=recurrent_bias)
    shaped((*directions, 3 * hidden_size), peephole_weight=peephole_weight)
    shape = (*directions, batch, hidden_size)
    shaped(shape, **dict(zip(("the hidden state", "the cell state"), states)))
    return shape
