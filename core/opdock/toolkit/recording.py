"""For providers that fuse kernels, record a run from its shapes, and replay it. docs/recording.md explains it."""

from opdock._plan.trips import Trips
from opdock.toolkit._operators import families
from opdock.toolkit._operators.arithmetic import converted
from opdock.toolkit._operators.attention import by_head, joined_heads
from opdock.toolkit._operators.declare import Primitive
from opdock.toolkit._recording import winograd
from opdock.toolkit._recording.epilogues import Epilogue, Formula, Output, apply_formulas
from opdock.toolkit._recording.expressions import Expression, erf, multiply_add, normal_cdf, sigmoid
from opdock.toolkit._recording.images import per_channel
from opdock.toolkit._recording.loops import WholeLoop
from opdock.toolkit._recording.operator_set import OperatorSet
from opdock.toolkit._recording.primitives import AttentionInputs, CallSite, Reduction, Update
from opdock.toolkit._recording.provider import RecordingProvider
from opdock.toolkit._recording.recorder import Recorder
from opdock.toolkit._recording.recording import Recording, Sizes
from opdock.toolkit._recording.size_arrays import SizeArray
from opdock.toolkit._recording.sizes import (
    Size,
    are_known,
    ceil_div,
    coincide,
    if_less,
    maximum,
    minimum,
    round_up,
    sample,
)
from opdock.toolkit._recording.tape import Opcode
from opdock.toolkit._recording.tensors import Buffer, Tensor, broadcast_shapes, coalesce
from opdock.toolkit._recording.trace import Normalization, Trace
from opdock.toolkit._recording.type_groups import AS_FLOAT32, ELEMENTS, FLOATS, INTEGERS, NUMBERS
from opdock.toolkit._recording.weights import Convolution, Packing, WeightStore, as_matrices

__all__ = [
    "AS_FLOAT32",
    "ELEMENTS",
    "FLOATS",
    "INTEGERS",
    "NUMBERS",
    "AttentionInputs",
    "Buffer",
    "CallSite",
    "Convolution",
    "Epilogue",
    "Expression",
    "Formula",
    "Normalization",
    "Opcode",
    "OperatorSet",
    "Output",
    "Packing",
    "Primitive",
    "Recorder",
    "Recording",
    "RecordingProvider",
    "Reduction",
    "Size",
    "SizeArray",
    "Sizes",
    "Tensor",
    "Trace",
    "Trips",
    "Update",
    "WeightStore",
    "WholeLoop",
    "apply_formulas",
    "are_known",
    "as_matrices",
    "broadcast_shapes",
    "by_head",
    "ceil_div",
    "coalesce",
    "coincide",
    "converted",
    "erf",
    "families",
    "if_less",
    "joined_heads",
    "maximum",
    "minimum",
    "multiply_add",
    "normal_cdf",
    "per_channel",
    "round_up",
    "sample",
    "sigmoid",
    "winograd",
]
