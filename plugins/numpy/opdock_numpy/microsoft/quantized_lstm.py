"""An LSTM with 8-bit weights, which also rounds whatever it multiplies them with to 8 bits."""

from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock_numpy.microsoft import DOMAIN
from opdock_numpy.nn.recurrent import lstm
from opdock_numpy.quantization.linear import dequantize_linear, dynamic_quantize_linear
from opdock_numpy.registry import kernel


@kernel("DynamicQuantizeLSTM", domain=DOMAIN, uses_blas=True)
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
