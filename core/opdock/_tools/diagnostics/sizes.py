"""The sizes that a model's values have for given shapes of its inputs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from opdock._ir.types import TensorType
from opdock._session.planner import Planner


def fits(shape: Sequence[Any], kind: TensorType) -> bool:
    """Whether a tensor of the type could have this shape."""
    dims = shape if kind.shape is None else kind.shape
    return len(dims) == len(shape) and all(dim == size for dim, size in zip(dims, shape) if isinstance(dim, int))


def is_concrete(kind: object) -> bool:
    return isinstance(kind, TensorType) and kind.shape is not None and all(isinstance(dim, int) for dim in kind.shape)


def concrete_types(
    planner: Planner, shapes: Mapping[str, tuple[int, ...]], overridden: Collection[str] = ()
) -> dict[str, TensorType]:
    """By name, the values whose every size follows from these shapes of the inputs."""
    types = {
        name: TensorType(kind.dtype, shapes[name])
        for name, kind in planner.description.inputs.items()
        if isinstance(kind, TensorType) and name in shapes
    }
    if all(kind == planner.description.inputs[name] for name, kind in types.items()):
        return types  # the plan's own values already say all that can be known
    model = planner.loader.load(overridden)
    graph, values = model.graph, list(model.values.values())
    graph.declared_inputs = tuple(
        types.get(value.name, kind) for value, kind in zip(graph.inputs, graph.declared_inputs)
    )
    planner.loader.simplify(model)
    values += (value for node in graph.walk() for value in node.results)
    return {
        value.name: value.type for value in values if isinstance(value.type, TensorType) and is_concrete(value.type)
    }
