"""For providers that fuse kernels, record a run from its shapes, and replay it. docs/recording.md explains it."""

from typing import TYPE_CHECKING

from opdock._lazy import lazy_names

_HOMES = {
    "_plan.trips": "Trips",
    "toolkit._operators.families": "families",
    "toolkit._operators.arithmetic": "converted",
    "toolkit._operators.attention": "by_head joined_heads",
    "toolkit._operators.declare": "Primitive",
    "toolkit._recording.epilogues": "Epilogue Formula Output apply_formulas",
    "toolkit._recording.expressions": "Expression erf multiply_add normal_cdf sigmoid",
    "toolkit._recording.images": "per_channel",
    "toolkit._recording.loops": "WholeLoop",
    "toolkit._recording.operator_set": "OperatorSet",
    "toolkit._recording.primitives": "AttentionInputs CallSite Reduction Update",
    "toolkit._recording.provider": "RecordingProvider",
    "toolkit._recording.recorder": "Recorder",
    "toolkit._recording.recording": "Recording Sizes",
    "toolkit._recording.size_arrays": "SizeArray",
    "toolkit._recording.sizes": (
        "Size are_known ceil_div coincide if_less maximum minimum restored_sizes round_up sample saved_sizes"
    ),
    "toolkit._recording.tape": "Opcode",
    "toolkit._recording.tensors": "Buffer Tensor broadcast_shapes coalesce",
    "toolkit._recording.trace": "Normalization Trace",
    "toolkit._recording.type_groups": "AS_FLOAT32 ELEMENTS FLOATS INTEGERS NUMBERS",
    "toolkit._recording.weights": "Convolution Packing WeightStore as_matrices",
    "toolkit._recording.winograd": "winograd",
}

if TYPE_CHECKING:  # which would take __getattr__ to mean that every name exists
    from opdock._plan.trips import Trips as Trips
    from opdock.toolkit._operators import families as families
    from opdock.toolkit._operators.arithmetic import converted as converted
    from opdock.toolkit._operators.attention import by_head as by_head
    from opdock.toolkit._operators.attention import joined_heads as joined_heads
    from opdock.toolkit._operators.declare import Primitive as Primitive
    from opdock.toolkit._recording import winograd as winograd
    from opdock.toolkit._recording.epilogues import Epilogue as Epilogue
    from opdock.toolkit._recording.epilogues import Formula as Formula
    from opdock.toolkit._recording.epilogues import Output as Output
    from opdock.toolkit._recording.epilogues import apply_formulas as apply_formulas
    from opdock.toolkit._recording.expressions import Expression as Expression
    from opdock.toolkit._recording.expressions import erf as erf
    from opdock.toolkit._recording.expressions import multiply_add as multiply_add
    from opdock.toolkit._recording.expressions import normal_cdf as normal_cdf
    from opdock.toolkit._recording.expressions import sigmoid as sigmoid
    from opdock.toolkit._recording.images import per_channel as per_channel
    from opdock.toolkit._recording.loops import WholeLoop as WholeLoop
    from opdock.toolkit._recording.operator_set import OperatorSet as OperatorSet
    from opdock.toolkit._recording.primitives import AttentionInputs as AttentionInputs
    from opdock.toolkit._recording.primitives import CallSite as CallSite
    from opdock.toolkit._recording.primitives import Reduction as Reduction
    from opdock.toolkit._recording.primitives import Update as Update
    from opdock.toolkit._recording.provider import RecordingProvider as RecordingProvider
    from opdock.toolkit._recording.recorder import Recorder as Recorder
    from opdock.toolkit._recording.recording import Recording as Recording
    from opdock.toolkit._recording.recording import Sizes as Sizes
    from opdock.toolkit._recording.size_arrays import SizeArray as SizeArray
    from opdock.toolkit._recording.sizes import Size as Size
    from opdock.toolkit._recording.sizes import are_known as are_known
    from opdock.toolkit._recording.sizes import ceil_div as ceil_div
    from opdock.toolkit._recording.sizes import coincide as coincide
    from opdock.toolkit._recording.sizes import if_less as if_less
    from opdock.toolkit._recording.sizes import maximum as maximum
    from opdock.toolkit._recording.sizes import minimum as minimum
    from opdock.toolkit._recording.sizes import restored_sizes as restored_sizes
    from opdock.toolkit._recording.sizes import round_up as round_up
    from opdock.toolkit._recording.sizes import sample as sample
    from opdock.toolkit._recording.sizes import saved_sizes as saved_sizes
    from opdock.toolkit._recording.tape import Opcode as Opcode
    from opdock.toolkit._recording.tensors import Buffer as Buffer
    from opdock.toolkit._recording.tensors import Tensor as Tensor
    from opdock.toolkit._recording.tensors import broadcast_shapes as broadcast_shapes
    from opdock.toolkit._recording.tensors import coalesce as coalesce
    from opdock.toolkit._recording.trace import Normalization as Normalization
    from opdock.toolkit._recording.trace import Trace as Trace
    from opdock.toolkit._recording.type_groups import AS_FLOAT32 as AS_FLOAT32
    from opdock.toolkit._recording.type_groups import ELEMENTS as ELEMENTS
    from opdock.toolkit._recording.type_groups import FLOATS as FLOATS
    from opdock.toolkit._recording.type_groups import INTEGERS as INTEGERS
    from opdock.toolkit._recording.type_groups import NUMBERS as NUMBERS
    from opdock.toolkit._recording.weights import Convolution as Convolution
    from opdock.toolkit._recording.weights import Packing as Packing
    from opdock.toolkit._recording.weights import WeightStore as WeightStore
    from opdock.toolkit._recording.weights import as_matrices as as_matrices
else:
    __all__, __getattr__, __dir__ = lazy_names(globals(), _HOMES)
