"""One step of gradient descent. Inputs come grouped by role: all parameters, all gradients, and so on."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opdock.plugin import Array
from opdock_numpy.registry import kernel

training_kernel = partial(kernel, domain="ai.onnx.preview.training")


@training_kernel("Adagrad")
def adagrad(
    rate: Array, count: Array, *tensors: Array, decay_factor: float, epsilon: float, norm_coefficient: float
) -> tuple[Array, ...]:
    step = rate.item() / (1 + count.item() * decay_factor)

    def update(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        squares = squares + gradient * gradient
        return x - step * gradient / (np.sqrt(squares) + epsilon), squares

    return _update_each(update, tensors, roles=3)


@training_kernel("Adam")
def adam(
    rate: Array,
    count: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Array, ...]:
    step, updates = rate.item(), count.item()
    if updates > 0:
        step *= math.sqrt(1 - beta**updates) / (1 - alpha**updates)

    def update(x: Array, gradient: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        return (1 - norm_coefficient_post) * (x - step * mean / (np.sqrt(squares) + epsilon)), mean, squares

    return _update_each(update, tensors, roles=4)


@training_kernel("Momentum")
def momentum(
    rate: Array, count: Array, *tensors: Array, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> tuple[Array, ...]:
    if mode not in ("standard", "nesterov"):
        raise ValueError(f"unknown mode {mode!r}")

    def update(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        gradient = gradient + norm_coefficient * x
        velocity = alpha * velocity + (beta if count.item() > 0 else 1) * gradient
        return x - rate.item() * (gradient + alpha * velocity if mode == "nesterov" else velocity), velocity

    return _update_each(update, tensors, roles=3)


def _update_each(update: Callable[..., tuple[Array, ...]], tensors: Sequence[Array], roles: int) -> tuple[Array, ...]:
    parameters, extra = divmod(len(tensors), roles)
    if extra:
        raise ValueError(f"there are {len(tensors)} tensors after R and T; expected {roles} for each parameter")
    results = [update(*tensors[index::parameters]) for index in range(parameters)]
    return tuple(tensor for role in zip(*results) for tensor in role)
