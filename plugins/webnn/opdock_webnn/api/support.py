"""The types and ranks that this implementation takes, in the form of `opSupportLimits()`."""

import re
from collections.abc import Collection
from functools import cache
from typing import Any

from opdock_webnn.api.operands import DATA_TYPES, FLOATS, MOST_ELEMENTS

_MOST_RANK = 16
_ACRONYMS = {"gather_nd": "gatherND", "scatter_nd": "scatterND", "is_nan": "isNaN"}


@cache
def standard_name(name: str) -> str:
    """The standard's spelling of a method, an argument or an option."""
    return _ACRONYMS.get(name) or re.sub(r"_(.)", lambda match: match[1].upper(), name)


def _limit(types: Collection[str], least: int = 0, most: int = _MOST_RANK) -> dict[str, Any]:
    return {"dataTypes": list(types), "rankRange": {"min": least, "max": most}}


def _floats(rank: int) -> dict[str, Any]:
    return _limit(FLOATS, rank, rank)


_WIDE = (*FLOATS, "int32", "uint32", "int64", "uint64")
_INDEX_TYPES = ("int32", "uint32", "int64")
_ANY, _VECTORS, _FLOAT, _TRUTH = _limit(DATA_TYPES), _limit(DATA_TYPES, 1), _limit(FLOATS), _limit(["uint8"])
_SIGNED, _QUANTIZED = _limit((*FLOATS, "int32", "int64", "int8")), _limit(("int32", "uint32", "int8", "uint8"))

# Each row: operators, and the limits of their operands and results.
_ROWS: list[tuple[str, dict[str, dict[str, Any]]]] = [
    ("add sub mul div max min pow", {"a b output": _ANY}),
    ("equal notEqual greater greaterOrEqual lesser lesserOrEqual", {"a b": _ANY, "output": _TRUTH}),
    ("logicalAnd logicalOr logicalXor", {"a b output": _TRUTH}),
    ("logicalNot", {"a output": _TRUTH}),
    ("isNaN isInfinite", {"a": _FLOAT, "output": _TRUTH}),
    ("abs neg sign relu", {"input output": _SIGNED}),
    ("prelu", {"input slope output": _SIGNED}),
    ("ceil cos erf exp floor log reciprocal roundEven sin sqrt tan", {"input output": _FLOAT}),
    ("elu gelu hardSigmoid hardSwish leakyRelu linear sigmoid softplus softsign tanh", {"input output": _FLOAT}),
    ("cast clamp expand identity pad reshape reverse slice tile transpose", {"input output": _ANY}),
    ("where", {"condition": _TRUTH, "trueValue falseValue output": _ANY}),
    ("quantizeLinear", {"input scale": _FLOAT, "zeroPoint output": _QUANTIZED}),
    ("dequantizeLinear", {"input zeroPoint": _QUANTIZED, "scale output": _FLOAT}),
    ("argMin argMax", {"input": _VECTORS, "output": _limit(("int32", "int64"))}),
    ("reduceMax reduceMin", {"input output": _ANY}),
    ("reduceL1 reduceProduct reduceSum reduceSumSquare", {"input output": _limit(_WIDE)}),
    ("reduceL2 reduceLogSum reduceLogSumExp reduceMean", {"input output": _FLOAT}),
    ("cumulativeSum", {"input output": _limit(_WIDE, 1)}),
    ("softmax", {"input output": _limit(FLOATS, 1)}),
    ("matmul", {"a b output": _limit(FLOATS, 2)}),
    ("gemm", {"a b output": _floats(2), "c": _limit(FLOATS, 0, 2)}),
    ("conv2d convTranspose2d", {"input filter output": _floats(4), "bias": _floats(1)}),
    ("averagePool2d l2Pool2d", {"input output": _floats(4)}),
    ("maxPool2d resample2d", {"input output": _limit((*FLOATS, "int8", "uint8"), 4, 4)}),
    ("batchNormalization", {"input output": _limit(FLOATS, 1), "mean variance scale bias": _floats(1)}),
    ("instanceNormalization", {"input output": _floats(4), "scale bias": _floats(1)}),
    ("layerNormalization", {"input scale bias output": _FLOAT}),
    ("concat", {"inputs output": _VECTORS}),
    ("split", {"input outputs": _VECTORS}),
    ("triangular", {"input output": _limit(DATA_TYPES, 2)}),
    ("gather", {"input": _VECTORS, "indices": _limit(_INDEX_TYPES), "output": _ANY}),
    ("gatherND", {"input": _VECTORS, "indices": _limit(_INDEX_TYPES, 1), "output": _ANY}),
    ("gatherElements", {"input output": _VECTORS, "indices": _limit(_INDEX_TYPES, 1)}),
    ("scatterElements", {"input updates output": _VECTORS, "indices": _limit(_INDEX_TYPES, 1)}),
    ("scatterND", {"input output": _VECTORS, "indices": _limit(_INDEX_TYPES, 1), "updates": _ANY}),
    ("gru lstm", {"input weight recurrentWeight initialHiddenState output0": _floats(3)}),
    ("gru lstm", {"bias recurrentBias": _floats(2)}),
    ("gru", {"output1": _floats(4)}),
    ("lstm", {"peepholeWeight": _floats(2), "initialCellState output1": _floats(3), "output2": _floats(4)}),
    ("gruCell lstmCell", {"input weight recurrentWeight hiddenState": _floats(2), "bias recurrentBias": _floats(1)}),
    ("gruCell", {"output": _floats(2)}),
    ("lstmCell", {"peepholeWeight": _floats(1), "cellState output0 output1": _floats(2)}),
]


@cache
def own_limits() -> dict[str, Any]:
    limits: dict[str, Any] = {"preferredInputLayout": "nchw", "maxTensorByteLength": 8 * MOST_ELEMENTS}
    limits.update(dict.fromkeys(("input", "constant", "output"), _ANY))
    for operators, operands in _ROWS:
        for name in operators.split():
            limits.setdefault(name, {}).update({key: each for keys, each in operands.items() for key in keys.split()})
    return limits
