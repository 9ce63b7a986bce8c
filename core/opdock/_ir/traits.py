"""Facts about standard operators that their schemas do not state."""

from opdock._ir.graph import Graph, Node
from opdock._ir.types import TensorType

LOOPS = frozenset({"Loop", "Scan"})
CONTROL_FLOW = LOOPS | {"If", "SequenceMap"}
TREE_ENSEMBLES = frozenset(f"ai.onnx.ml.TreeEnsemble{kind}" for kind in ("", "Classifier", "Regressor"))
"""Their attributes are their weights."""
SHAPE_READERS = frozenset({"Shape", "Size"})
"""Operators that look at their input's shape and never at its contents."""

_RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
_SHAPE_ARGUMENTS: dict[str, tuple[int, ...]] = {
    **{f"Reduce{name}": (1,) for name in _REDUCTIONS},
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "CumProd", "CumSum", "Expand", "OneHot", "Reshape"), (1,)),
    **dict.fromkeys(("Split", "SplitToSequence", "Squeeze", "TopK", "Trilu", "Unsqueeze", "Upsample"), (1,)),
    **dict.fromkeys(("Col2Im", "DFT", "Tile"), (1, 2)),
    "MaxUnpool": (2,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
}


def shape_arguments(node: Node) -> tuple[int, ...]:
    """The positions of the inputs whose contents give a shape, an axis or a size."""
    return _SHAPE_ARGUMENTS.get(node.operator, ())


def counter_shapes(body: Graph) -> list[tuple[int, ...]]:
    """Of a Loop's trip number and condition. Some exporters declare them as [1], and their bodies rely on it."""
    declared = [*body.declared_inputs, None, None][:2]
    return [(1,) if isinstance(kind, TensorType) and kind.shape == (1,) else () for kind in declared]


def is_deterministic(node: Node) -> bool:
    """Whether equal inputs are known to give equal outputs."""
    if node.schema is None or node.operator in _RANDOM:
        return False
    if node.operator == "Dropout" and node.attributes.get("is_test") == 0:
        return False
    if node.operator == "Dropout" and node.input(2) is not None:
        training = node.constant(2)
        return training is not None and not training.any()
    return all(is_deterministic(inner) for subgraph in node.subgraphs for inner in subgraph.nodes)
