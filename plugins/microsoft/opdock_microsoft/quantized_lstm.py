"""An LSTM with 8-bit weights, which also rounds whatever it multiplies them with to 8 bits."""

from collections.abc import Sequence

from opdock.plugin import Value
from opdock_microsoft.body import Body
from opdock_microsoft.declaration import operator
from opdock_microsoft.type_groups import BYTES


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
    x: Value,
    w: Value,
    r: Value,
    *others: Value | None,
    direction: str = "forward",
    input_forget: int = 0,
    hidden_size: int | None = None,
    clip: float | None = None,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] | None = None,
    activation_beta: Sequence[float] | None = None,
) -> list[Value]:
    """LSTM cannot round its state at each step, so this comes close to cpu-numpy's kernel without being equal."""
    *optional, w_scale, w_zero, r_scale, r_zero = others

    def weights(quantized: Value, scale: Value | None, zero: Value | None) -> Value:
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
