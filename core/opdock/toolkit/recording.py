"""For providers that fuse kernels, record a run from its shapes, and replay it. docs/recording.md explains it."""

from opdock._record.images import per_channel
from opdock._record.operator_set import ELEMENTS, FLOATS, INTEGERS, NUMBERS, SINGLE, OperatorSet
from opdock._record.phases import Phases
from opdock._record.products import Heads, begin_matmul
from opdock._record.provider import RecordingProvider
from opdock._record.recorder import Recorder, Recording
from opdock._record.tails import Formula, Output, Tail, apply_formulas
from opdock._record.tensors import Buffer, Tensor, broadcast_shapes, ceil_div, coalesce, round_up
from opdock._record.trace import Source, Trace
from opdock._record.weights import Packing, WeightStore
from opdock._record.winograd import winograd_scales

__all__ = [
    "ELEMENTS",
    "FLOATS",
    "INTEGERS",
    "NUMBERS",
    "SINGLE",
    "Buffer",
    "Formula",
    "Heads",
    "OperatorSet",
    "Output",
    "Packing",
    "Phases",
    "Recorder",
    "Recording",
    "RecordingProvider",
    "Source",
    "Tail",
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
