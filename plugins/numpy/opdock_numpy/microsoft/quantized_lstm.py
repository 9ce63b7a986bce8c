"""An LSTM with 8-bit weights, which also rounds whatever it multiplies them with to 8 bits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock_numpy.microsoft.body import Body
from opdock_numpy.microsoft.declaration import DOMAIN, operator
from opdock_numpy.nn.recurrent import lstm
from opdock_numpy.quantization.linear import dequantize_linear, dynamic_quantize_linear
from opdock_numpy.registry import kernel
from opdock_numpy.type_groups import BYTES


@operator(
    "DynamicQuantizeLSTM",
    "X: T, W: T2, R: T2, B?: T, sequence_lens?: T1, initial_h?: T, initial_c?: T, P?: T, "
    "W_scale: T, W_zero_point: T2, R_scale: T, R_zero_point: T2",
    "Y?: T, Y_h?: T, Y_c?: T",
    T=("float32",),
    T1=("int32",),
    T2=BYTES,
    exact=False,
)
def float_state_lstm(
    g: Body,
    x: str,
    w: str,
    r: str,
    *others: str | None,
    direction: str = "forward",
    input_forget: int = 0,
    hidden_size: int | None = None,
    clip: float | None = None,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
) -> list[str]:
    """LSTM cannot round its state at each step, so this comes close to the kernel without being equal."""
    *optional, w_scale, w_zero, r_scale, r_zero = others

    def weights(quantized: str, scale: str | None, zero: str | None) -> str:
        scale, zero = (g.Reshape(parameter, [0, -1, 1]) for parameter in (scale, zero))  # by direction, or by gate too
        return g.Mul(g.Sub(g.real(g.Transpose(quantized, perm=[0, 2, 1])), g.real(zero)), scale)

    return g.several(
        "LSTM",
        3,
        g.DequantizeLinear(*g.several("DynamicQuantizeLinear", 3, x)),
        weights(w, w_scale, w_zero),
        weights(r, r_scale, r_zero),
        *optional,
        direction=direction,
        input_forget=input_forget,
        hidden_size=hidden_size,
        clip=clip,
        activations=activations or None,
        activation_alpha=activation_alpha or None,
        activation_beta=activation_beta or None,
    )


@kernel("DynamicQuantizeLSTM", domain=DOMAIN)
def dynamic_quantize_lstm(x: Array, w: Array, r: Array, *others: Any, **attributes: Any) -> tuple[Array, ...]:
    *optional, w_scale, w_zero, r_scale, r_zero = others
    recurrence = _dequantized(r, r_scale, r_zero).view(_RoundsItsFactor)
    return lstm(_rounded(x), _dequantized(w, w_scale, w_zero), recurrence, *optional, **attributes)


class _RoundsItsFactor(np.ndarray[Any, Any]):
    """Recurrent weights that make the ordinary LSTM's `state @ weights` round the state."""

    def __rmatmul__(self, state: Any) -> Any:
        return _rounded(state) @ np.asarray(self)


def _rounded(x: Array) -> Array:
    return dequantize_linear(*dynamic_quantize_linear(x))


def _dequantized(weights: Array, scale: Array, zero_point: Array) -> Array:
    scale, zero_point = (parameter.reshape(len(weights), 1, -1) for parameter in (scale, zero_point))
    return (np.subtract(weights, zero_point, dtype=np.float32) * scale).mT
