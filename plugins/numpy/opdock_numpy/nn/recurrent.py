"""RNN, GRU and LSTM. They share one loop, and differ in the step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit import choose
from opdock_numpy.elementwise.activations import elu, hard_sigmoid, leaky_relu, relu, softplus, softsign
from opdock_numpy.nn.linear import matmul
from opdock_numpy.registry import arithmetic
from opdock_numpy.special import sigmoid

Activation = Callable[[Array], Array]
Step = Callable[..., tuple[Array, ...]]
"""From a time step's projected input and the states, the next states. The first of them is the output."""
Cell = Callable[[int, Array, Array, Sequence[Activation]], tuple[Array, Step]]
"""From a direction's index, transposed R, bias pair and activations: the bias of the projection, and the step."""

# Each function, with the defaults of its alpha and beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], dict[str, float]]] = {
    "relu": (relu, {}),
    "tanh": (np.tanh, {}),
    "sigmoid": (sigmoid, {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "leakyrelu": (leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: np.where(x >= alpha, x, 0), {"alpha": 1.0}),  # the operator has >
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
    "hardsigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (elu, {"alpha": 1.0}),
    "softsign": (softsign, {}),
    "softplus": (softplus, {}),
}
# "foward" is how the first version of GRU spells its default.
_BACKWARDS = {"forward": [False], "foward": [False], "reverse": [True], "bidirectional": [False, True]}


@arithmetic("RNN", uses_blas=True)
def rnn(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    def cell(_: int, recurrence: Array, biases: Array, functions: Sequence[Activation]) -> tuple[Array, Step]:
        return biases.sum(0), lambda projected, h: (functions[0](projected + h @ recurrence),)

    return _run(cell, 1, ["Tanh"], x, w, r, bias, lengths, [initial_h], **attributes)


@arithmetic("GRU", uses_blas=True)
def gru(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    def cell(_: int, recurrence: Array, biases: Array, functions: Sequence[Activation]) -> tuple[Array, Step]:
        (f, g), size = functions, len(recurrence)
        to_gates, to_candidate = recurrence[:, : 2 * size], recurrence[:, 2 * size :]
        inner = biases[1, 2 * size :]

        def step(projected: Array, h: Array) -> tuple[Array]:
            gates = f(projected[:, : 2 * size] + h @ to_gates)
            update, reset = gates[:, :size], gates[:, size:]
            recalled = reset * (h @ to_candidate + inner) if linear_before_reset else (reset * h) @ to_candidate + inner
            return ((1 - update) * g(projected[:, 2 * size :] + recalled) + update * h,)

        return biases[0] + np.pad(biases[1, : 2 * size], (0, size)), step

    return _run(cell, 3, ["Sigmoid", "Tanh"], x, w, r, bias, lengths, [initial_h], **attributes)


@arithmetic("LSTM", uses_blas=True)
def lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    def cell(index: int, recurrence: Array, biases: Array, functions: Sequence[Activation]) -> tuple[Array, Step]:
        (f, g, squash), size = functions, len(recurrence)
        peeps = None if peepholes is None else peepholes[index].reshape(3, 1, size)

        def step(projected: Array, h: Array, c: Array) -> tuple[Array, Array]:
            sums = (projected + h @ recurrence).reshape(len(h), 4, size).swapaxes(0, 1)
            admit, emit, retain = f(sums[:3] if peeps is None else sums[:3] + peeps * c)
            c = (1 - admit if input_forget else retain) * c + admit * g(sums[3])
            if peeps is not None:  # the output gate looks at the new cell
                emit = f(sums[1] + peeps[1] * c)
            return emit * squash(c), c

        return biases.sum(0), step

    return _run(cell, 4, ["Sigmoid", "Tanh", "Tanh"], x, w, r, bias, lengths, [initial_h, initial_c], **attributes)


def _run(
    cell: Cell,
    gates: int,
    default_activations: list[str],
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    lengths: Array | None,
    initial: Sequence[Array | None],
    *,
    direction: str = "forward",
    layout: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    directions = choose(_BACKWARDS, direction, "direction")
    if x.ndim != 3 or r.ndim != 3:
        raise ValueError("X and R must have rank 3")
    if layout:
        x, initial = x.swapaxes(0, 1), [state if state is None else state.swapaxes(0, 1) for state in initial]
    (steps, batch, features), count = x.shape, len(directions)
    size = attributes.get("hidden_size") or r.shape[2]
    w, r = _shaped("W", w, (count, gates * size, features)), _shaped("R", r, (count, gates * size, size))
    biases = _shaped("B", bias, (count, 2 * gates * size), x).reshape(count, 2, gates * size)
    states = [_shaped("an initial state", state, (count, batch, size), x).copy() for state in initial]
    if lengths is None:
        lengths = np.full(batch, steps)
    else:
        for state in states:  # the standard is silent on a sequence of length 0; onnxruntime gives zeros
            state[:, _shaped("sequence_lens", lengths, (batch,)) == 0] = 0
    if ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"sequence_lens must be from 0 to {steps}")
    each = len(default_activations)
    functions = _activations(attributes.pop("activations", None) or default_activations * count, **attributes)
    if len(functions) < each * count:
        raise ValueError(f"expected {each * count} activations")
    y = np.zeros((steps, count, batch, size), x.dtype)
    for index, backwards in enumerate(directions):
        offset, step = cell(index, r[index].T, biases[index], functions[index * each : (index + 1) * each])
        _scan(step, matmul(x, w[index].T) + offset, lengths, backwards, [state[index] for state in states], y[:, index])
    return (y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)) if layout else (y, *states)


def _scan(step: Step, projected: Array, lengths: Array, backwards: bool, states: list[Array], y: Array) -> None:
    """Fill `y` and update `states`. A sequence sits out the time steps beyond its length."""
    times, shortest = range(lengths.max(initial=0)), lengths.min(initial=len(y))
    for time in reversed(times) if backwards else times:
        active = slice(None) if time < shortest else lengths > time
        updated = step(projected[time, active], *(state[active] for state in states))
        y[time, active] = updated[0]
        for state, value in zip(states, updated):
            state[active] = value


def _shaped(name: str, value: Array | None, shape: tuple[int, ...], like: Array | None = None) -> Array:
    if value is None:
        return np.zeros(shape, None if like is None else like.dtype)
    if value.shape != shape:
        raise ValueError(f"{name} has the shape {list(value.shape)}; expected {list(shape)}")
    return value


def _activations(
    names: Sequence[str],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    **_: Any,
) -> list[Activation]:
    supplies = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}

    def bind(name: str) -> Activation:
        function, defaults = choose(_ACTIVATIONS, name.lower(), "an activation")
        arguments = {key: next(supplies[key], default) for key, default in defaults.items()}
        return lambda x: function(x if clip is None else x.clip(-clip, clip), **arguments)

    return [bind(name) for name in names]
