"""Arithmetic, logic, activations and conversions. ONNX has bool where WebNN has uint8."""

import math

import numpy as np

from opdock.plugin import Value
from opdock_webnn.api.operands import FLOATS, MLOperand, Number
from opdock_webnn.counterparts import ARITHMETIC, COMPARISONS, LOGIC, UNARY
from opdock_webnn.lowering.emitter import Emitter, lowers

_DIRECT = {**UNARY, **ARITHMETIC, "gelu": "Gelu", "identity": "Identity", "max": "Max", "min": "Min"}
_WITH_OPTIONS = {"elu": "Elu", "leaky_relu": "LeakyRelu", "hard_sigmoid": "HardSigmoid"}
_PREDICATES = {**COMPARISONS, "is_nan": "IsNaN", "is_infinite": "IsInf"}
_LOGIC = {**LOGIC, "logical_not": "Not"}


@lowers(*_DIRECT)
def direct(g: Emitter, **operands: MLOperand) -> Value:
    return g(_DIRECT[g.name], *operands.values())


@lowers(*_WITH_OPTIONS)
def with_options(g: Emitter, input: MLOperand, **options: float) -> Value:
    return g(_WITH_OPTIONS[g.name], input, **{name: g.option(number) for name, number in options.items()})


@lowers(*_PREDICATES)
def predicate(g: Emitter, **operands: MLOperand) -> Value:
    return g.cast(g(_PREDICATES[g.name], *operands.values()), "uint8")


@lowers("not_equal")
def not_equal(g: Emitter, a: MLOperand, b: MLOperand) -> Value:
    return g.cast(g("Not", g("Equal", a, b)), "uint8")


@lowers(*_LOGIC)
def logic(g: Emitter, **operands: MLOperand) -> Value:
    return g.cast(g(_LOGIC[g.name], *(g.cast(operand, "bool") for operand in operands.values())), "uint8")


@lowers("pow")
def power(g: Emitter, a: MLOperand, b: MLOperand) -> Value:
    if a.data_type in (*FLOATS, "int32", "int64"):
        return g("Pow", a, b)
    return g.cast(g("Pow", g.cast(a, "int64"), b), a.data_type)


@lowers("linear", widen=True)
def linear(g: Emitter, input: MLOperand, alpha: float, beta: float) -> Value:
    return g("Add", g("Mul", input, g.option(alpha)), g.option(beta))


@lowers("prelu")
def prelu(g: Emitter, input: MLOperand, slope: MLOperand) -> Value:
    if input.data_type in FLOATS and input.shape == g.result.shape:
        return g("PRelu", input, slope)
    return g("Where", g("Less", input, 0), g("Mul", input, slope), input)


@lowers("clamp", exact=True)
def clamp(g: Emitter, input: MLOperand, min_value: Number | None, max_value: Number | None) -> Value:
    def bound(number: Number | None, otherwise: float) -> Number:
        return otherwise if number is None or number != number else number

    return g("Clip", input, bound(min_value, -math.inf), bound(max_value, math.inf))


@lowers("cast", exact=True)
def cast(g: Emitter, input: MLOperand, data_type: str) -> Value:
    return g.cast(input, data_type)


@lowers("where", exact=True)
def where(g: Emitter, condition: MLOperand, true_value: MLOperand, false_value: MLOperand) -> Value:
    return g("Where", g.cast(condition, "bool"), true_value, false_value)


@lowers("quantize_linear", widen=True)
def quantize(g: Emitter, input: MLOperand, scale: MLOperand, zero_point: MLOperand) -> Value:
    exact, bounds = _exact_float(zero_point), np.iinfo(zero_point.data_type)
    x, step, zero = _in_blocks(g, input, scale, zero_point)
    shifted = g("Add", g.cast(g("Round", g("Div", x, step)), exact), g.cast(zero, exact))
    saturated = g("Clip", shifted, np.array(bounds.min, exact), np.array(bounds.max, exact))
    return g("Reshape", g.cast(saturated, zero_point.data_type), input.shape)


@lowers("dequantize_linear", widen=True)
def dequantize(g: Emitter, input: MLOperand, scale: MLOperand, zero_point: MLOperand) -> Value:
    x, step, zero = (g.cast(term, _exact_float(input)) for term in _in_blocks(g, input, scale, zero_point))
    return g("Reshape", g.cast(g("Mul", g("Sub", x, zero), step), "float32"), input.shape)


def _exact_float(integers: MLOperand) -> str:
    return "float32" if integers.data_type in ("int8", "uint8") else "float64"


def _in_blocks(g: Emitter, input: MLOperand, *parameters: MLOperand) -> list[Value]:
    """The operands with each block on an axis of its own, so that they broadcast in the ordinary way."""
    blocked, spread = [], []
    for size, blocks in zip(input.shape, parameters[0].shape):
        blocked += [size] if blocks in (1, size) else [blocks, size // blocks]
        spread += [blocks] if blocks in (1, size) else [blocks, 1]
    return [g("Reshape", input, blocked), *(g("Reshape", parameter, spread) for parameter in parameters)]
