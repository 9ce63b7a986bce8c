"""For providers that fuse kernels, record a run from its shapes, and replay it. docs/recording.md explains it."""

from opdock.toolkit._recording.epilogues import Epilogue, Formula, Output, apply_formulas
from opdock.toolkit._recording.images import per_channel
from opdock.toolkit._recording.operator_set import AS_FLOAT32, ELEMENTS, FLOATS, INTEGERS, NUMBERS, OperatorSet
from opdock.toolkit._recording.phases import Phases
from opdock.toolkit._recording.products import AttentionInputs, begin_matmul
from opdock.toolkit._recording.provider import RecordingProvider
from opdock.toolkit._recording.recorder import Recorder, Recording
from opdock.toolkit._recording.tensors import Buffer, Tensor, broadcast_shapes, ceil_div, coalesce, round_up
from opdock.toolkit._recording.trace import CallSite, Trace
from opdock.toolkit._recording.weights import Packing, WeightStore
from opdock.toolkit._recording.winograd import winograd_scales

__all__ = [
    "AS_FLOAT32",
    "ELEMENTS",
    "FLOATS",
    "INTEGERS",
    "NUMBERS",
    "AttentionInputs",
    "Buffer",
    "CallSite",
    "Epilogue",
    "Formula",
    "OperatorSet",
    "Output",
    "Packing",
    "Phases",
    "Recorder",
    "Recording",
    "RecordingProvider",
    "Tensor",
    "Trace",
    "WeightStore",
    "apply_formulas",
    "begin_matmul",
    "broadcast_shapes",
    "ceil_div",
    "coalesce",
    "per_channel",
    "round_up",
    "winograd_scales",
]
