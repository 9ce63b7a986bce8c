"""Arithmetic, logic, activations and conversions."""

from opdock_webnn.api.operands import MLOperand, Number, cast_number
from opdock_webnn.api.operators.checks import broadcast, finite, like, require, same_type, shaped
from opdock_webnn.api.recording import Recorder, operators


@operators
class Elementwise(Recorder):
    def _arithmetic(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """Element by element, on two operands of one type, which broadcast."""
        same_type(a, b)
        return like(a, broadcast(a.shape, b.shape))

    add = sub = mul = div = max = min = pow = _arithmetic
    logical_and = logical_or = logical_xor = _arithmetic

    def _comparison(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """0 or 1 as uint8, from two operands of one type, which broadcast."""
        return MLOperand("uint8", self._arithmetic(a, b).shape)

    equal = not_equal = greater = greater_or_equal = lesser = lesser_or_equal = _comparison

    def _predicate(self, a: MLOperand, *, label: str = "") -> MLOperand:
        """0 or 1 as uint8, for each element."""
        return MLOperand("uint8", a.shape)

    logical_not = is_nan = is_infinite = _predicate

    def _unary(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The function of each element."""
        return like(input)

    abs = ceil = cos = erf = exp = floor = identity = log = neg = reciprocal = round_even = sign = sin = _unary
    sqrt = tan = gelu = hard_swish = relu = sigmoid = softplus = softsign = tanh = _unary

    def elu(self, input: MLOperand, *, alpha: float = 1.0, label: str = "") -> MLOperand:
        finite(alpha=alpha)
        return like(input)

    def leaky_relu(self, input: MLOperand, *, alpha: float = 0.01, label: str = "") -> MLOperand:
        finite(alpha=alpha)
        return like(input)

    def hard_sigmoid(self, input: MLOperand, *, alpha: float = 0.2, beta: float = 0.5, label: str = "") -> MLOperand:
        finite(alpha=alpha, beta=beta)
        return like(input)

    def linear(self, input: MLOperand, *, alpha: float = 1.0, beta: float = 0.0, label: str = "") -> MLOperand:
        finite(alpha=alpha, beta=beta)
        return like(input)

    def prelu(self, input: MLOperand, slope: MLOperand, *, label: str = "") -> MLOperand:
        return self._arithmetic(input, slope)

    def clamp(
        self, input: MLOperand, *, min_value: Number | None = None, max_value: Number | None = None, label: str = ""
    ) -> MLOperand:
        bounds = [cast_number(bound, input.data_type) for bound in (min_value, max_value) if bound is not None]
        require(len(bounds) < 2 or not bounds[0] > bounds[1], f"min_value {min_value} exceeds max_value {max_value}")
        return like(input)

    def cast(self, input: MLOperand, data_type: str, *, label: str = "") -> MLOperand:
        return MLOperand(data_type, input.shape)

    def where(
        self, condition: MLOperand, true_value: MLOperand, false_value: MLOperand, *, label: str = ""
    ) -> MLOperand:
        same_type(true_value, false_value)
        return like(true_value, broadcast(condition.shape, true_value.shape, false_value.shape))

    def quantize_linear(
        self, input: MLOperand, scale: MLOperand, zero_point: MLOperand, *, label: str = ""
    ) -> MLOperand:
        """`scale` and `zero_point` have the input's rank, and each of their elements serves a block of it."""
        same_type(input, scale)
        _check_blocks(input, scale, zero_point)
        return like(zero_point, input.shape)

    def dequantize_linear(
        self, input: MLOperand, scale: MLOperand, zero_point: MLOperand, *, label: str = ""
    ) -> MLOperand:
        """`scale` and `zero_point` have the input's rank, and each of their elements serves a block of it."""
        same_type(input, zero_point)
        _check_blocks(input, scale, zero_point)
        return like(scale, input.shape)


def _check_blocks(input: MLOperand, scale: MLOperand, zero_point: MLOperand) -> None:
    shaped(scale.shape, zero_point=zero_point)
    require(
        scale.rank == input.rank and not any(size % blocks for size, blocks in zip(input.shape, scale.shape)),
        f"the scale {scale} must have the rank of the input {input}, and sizes that divide its sizes",
    )
