"""LSTM and GRU with their usual activations: one product for all inputs, and then the time steps."""

from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple

import numpy as np

from opdock._ir.graph import Node
from opdock._ir.types import Array
from opdock.toolkit._operators.families.binding import using
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.operator_set import OperatorSet
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace
from opdock.toolkit._recording.weights import Packing, WeightStore

Cell = Literal["lstm", "gru", "gru_linear_before_reset"]

_GATES = {"LSTM": 4, "GRU": 3}
_ACTIVATIONS = {"LSTM": ("sigmoid", "tanh", "tanh"), "GRU": ("sigmoid", "tanh")}
_DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}


class Recurrence(NamedTuple):
    pack: Callable[[Any, Array, Array, Array], Any]
    """`(store, gates, candidate, candidate_bias)`: matrices of [direction, unit, column], and [direction, column].

    GRU's candidate is apart from its gates, as it may have to wait for the reset gate. LSTM's has no columns.
    """
    run_steps: Callable[[Any, Cell, Tensor, Any, Tensor, list[Tensor], Tensor, int], None]
    """`(trace, cell, projected, packed, lengths, states, y, first_backward)` fills `y` and updates the states.

    `projected` has the inputs' share of the sums, with the biases. It and `y` are [time, direction, sequence, column].
    Directions from `first_backward` on run backwards. An int32 length beyond the steps must fail the run.
    """


def add_recurrent_layers(operators: OperatorSet, routines: Recurrence) -> None:
    """The set needs the primitive "product"."""
    for op_type in _GATES:
        operators.operator(op_type, since=7, where=_is_plain)(using(routines, RecurrentLayer))


def _is_plain(node: Node) -> str | None:
    get, (w, r, bias) = node.attributes.get, map(node.constant, (1, 2, 3))
    directions, activations = _DIRECTIONS.get(get("direction", ""), 0), tuple(map(str.lower, get("activations", ())))
    if activations not in ((), _ACTIVATIONS[node.op_type] * directions) or "clip" in node.attributes:
        return "its kernel has only the default activations, with no clip"
    if get("input_forget") or node.input(7):
        return "its kernel has no peepholes or coupled gates"
    if w is None or r is None or (bias is None and node.input(3)) or w.ndim != 3 or r.ndim != 3:
        return "its kernel needs constant weights of rank 3"
    rows = (directions, _GATES[node.op_type] * r.shape[2])
    fits = w.shape[:2] == r.shape[:2] == rows and (bias is None or bias.shape == (directions, 2 * rows[1]))
    return None if fits and get("hidden_size", r.shape[2]) == r.shape[2] > 0 else "the weights' shapes do not agree"


def _narrowed(x: Any) -> Any:
    return x.astype("int32")


class RecurrentLayer(Packing):
    routines: Recurrence

    def __init__(self, *, node: Node, direction: str, layout: int = 0, linear_before_reset: int = 0) -> None:
        self._cell: Cell = (
            "lstm" if node.op_type == "LSTM" else "gru_linear_before_reset" if linear_before_reset else "gru"
        )
        self._first_backward, self._batch_first = int(direction != "reverse"), layout

    def pack(self, node: Node, store: WeightStore) -> Collection[int]:
        constants: Any = map(node.constant, (1, 2, 3))
        w, r, bias = constants
        self._directions, rows, self._units = r.shape
        gated = rows if self._cell == "lstm" else 2 * self._units
        bias = np.zeros((self._directions, 2 * rows), np.float32) if bias is None else bias.astype(np.float32)
        outer, inner = bias[:, :rows].copy(), bias[:, rows:]
        outer[:, :gated] += inner[:, :gated]
        matrix = w.reshape(self._directions * rows, w.shape[2]).T
        self._projection, self._bias = (store.matrices(matrix), matrix.shape), Tensor.constant(outer.reshape(-1))
        self._weights = self.routines.pack(store, r[:, :gated].mT, r[:, gated:].mT, inner[:, gated:])
        return 1, 2, 3

    def __call__(self, trace: Trace, x: Tensor, *others: Tensor | None) -> tuple[Tensor, ...]:
        lengths, *initial = (*others[3:], None, None, None)[: 3 if self._cell == "lstm" else 2]
        if x.rank != 3:
            raise ValueError("X must have rank 3")
        swap = (1, 0, 2) if self._batch_first else (0, 1, 2)
        (steps, batch, _), directions, units = x.permuted(swap).shape, self._directions, self._units
        if lengths is not None and lengths.shape != (batch,):
            raise ValueError(f"sequence_lens must have the shape [{batch}]")
        states = [trace.empty((directions, batch, units)) for _ in initial]
        for given, state in zip(initial, states):
            if given is not None and given.shape != state.permuted(swap).shape:
                raise ValueError(f"an initial state must have the shape {list(state.permuted(swap).shape)}")
            trace.copy(Tensor.scalar(0) if given is None else given, state.permuted(swap))
        y = trace.empty((steps, directions, batch, units))
        if steps or lengths is not None:
            projected = trace.matmul(Epilogue().after(np.add, self._bias), x.permuted(swap), *self._projection)
            projected = trace.reshaped(projected, (steps, batch, directions, projected.shape[2] // directions))
            lengths = trace.contiguous(
                lengths or trace.tabulated(_narrowed, trace.ramp(batch, steps, 0), dtype="int32")
            )
            self.routines.run_steps(
                trace,
                self._cell,
                projected.permuted((0, 2, 1, 3)),
                self._weights,
                lengths,
                states,
                y,
                self._first_backward,
            )
        return y.permuted((2, 0, 1, 3)) if self._batch_first else y, *(state.permuted(swap) for state in states)
