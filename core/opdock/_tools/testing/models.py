"""One-node models, and the different ways in which a provider can meet their inputs."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from opdock._ir.types import Array, dtype_to_onnx
from opdock._tools.testing.cases.draw import BUILDERS, Draw, operator

Feeds = dict[str, Any]


def node_model(
    op_type: str,
    inputs: Sequence[Any],
    *,
    outputs: int = 1,
    opset: int = 21,
    domain: str = "",
    constant: Collection[int] = (),
    **attributes: Any,
) -> tuple[onnx.ModelProto, Feeds]:
    """A one-node model and its feeds. An input of None is omitted, and the positions in `constant` are initializers."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    arrays = {name: np.asarray(value) for name, value in zip(names, inputs) if name}
    feeds = {name: value for name, value in arrays.items() if names.index(name) not in constant}
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        "one_node",
        [_declared(name, value) for name, value in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in results],
        [onnx.numpy_helper.from_array(value, name) for name, value in arrays.items() if name not in feeds],
    )
    imports = [helper.make_opsetid(*pair) for pair in {"": 21, domain: opset}.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def drawn_model(draw: Draw, constant_share: float = 0) -> tuple[onnx.ModelProto, Feeds]:
    """Each input but the one that is always fed is an initializer with the chance `constant_share`."""
    schema, (inputs, attributes, outputs) = draw.schema, draw.case()
    if "consumed_inputs" in schema.required:
        attributes["consumed_inputs"] = [0]
    fed = BUILDERS[operator(schema)].fed
    constant = [index for index in range(len(inputs)) if index != fed and draw.rng.random() < constant_share]
    return node_model(
        schema.op_type,
        inputs,
        outputs=outputs,
        opset=draw.version,
        domain=schema.domain,
        constant=constant,
        **attributes,
    )


def hide_sizes(declarations: Sequence[onnx.ValueInfoProto]) -> None:
    """Leave only the ranks of these inputs, so that nothing but a run shows their sizes."""
    for declared in declarations:
        for dim in declared.type.tensor_type.shape.dim:
            dim.Clear()


def put_behind_transposes(model: onnx.ModelProto, feeds: Feeds, draw: Draw) -> None:
    """Feed each tensor with its axes shuffled and transpose it back, which a provider may do by strides alone."""
    for declared in model.graph.input:
        name, rank = declared.name, feeds[declared.name].ndim
        if rank > 1:
            order = draw.pick([0, *range(2, rank), 1], draw.rng.permutation(rank))
            shuffled = f"shuffled_{name}"
            feeds[shuffled] = feeds.pop(name).transpose(order).copy()
            declared.CopyFrom(_declared(shuffled, feeds[shuffled]))
            restore = helper.make_node("Transpose", [shuffled], [name], perm=np.argsort(order).tolist())
            model.graph.node.insert(0, restore)


def describe(model: onnx.ModelProto) -> str:
    """The model in ONNX's text syntax, with long constants cut short."""
    return "\n".join(
        line if len(line) < 600 else f"{line[:600]} ..." for line in onnx.printer.to_text(model).splitlines()
    )


def _declared(name: str, value: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype_to_onnx(value.dtype), value.shape)
