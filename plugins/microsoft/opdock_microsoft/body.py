"""What this plugin's bodies are built with."""

from collections.abc import Callable, Mapping

import numpy as np

from opdock.plugin import BodyBuilder, Graph, Node, TensorType, Value, dtype_to_onnx
from opdock.toolkit import is_narrow_float

FLOAT, INT64 = dtype_to_onnx(np.dtype(np.float32)), dtype_to_onnx(np.dtype(np.int64))


class Body(BodyBuilder):
    """With `widen`, the body computes in float32 where the node has narrower floats, and rounds once."""

    def __init__(self, node: Node, *, widen: bool) -> None:
        super().__init__(node, {"": 25})
        self._narrow = None
        if widen and is_narrow_float(self.float_type):
            self._narrow, self.float_type = self.float_type, np.dtype(np.float32)
        self.inputs = [value and self._widened(value) for value in node.inputs]

    def plus(self, x: Value, *terms: Value | None) -> Value:
        """Add those of the terms that are given."""
        for term in filter(None, terms):
            x = self.Add(x, term)
        return x

    def by_rank(self, x: Value, what: str, forms: Mapping[int, Callable[[], Value]]) -> Value:
        """The form that suits a value's rank, chosen during the run if inference cannot tell."""
        if x.rank is not None:
            if x.rank not in forms:
                raise ValueError(f"{what} has rank {x.rank}; expected {' or '.join(map(str, forms))}")
            return forms[x.rank]()
        (first, form), *rest = forms.items()
        if not rest:
            return form()
        return self.If(
            self.Equal(self.Size(self.Shape(x)), first),
            then_branch=self.subgraph(lambda: [form()]),
            else_branch=self.subgraph(lambda: [self.by_rank(x, what, dict(rest))]),
        )

    def graph(self, *results: Value | None) -> Graph:
        return super().graph(*(result and self._narrowed(result, index) for index, result in enumerate(results)))

    def _widened(self, value: Value) -> Value:
        if self._narrow is None or value.dtype != self._narrow:
            return value
        wide = self.real(value)
        wide.type = TensorType(self.float_type, value.shape)
        return wide

    def _narrowed(self, result: Value, index: int) -> Value:
        schema = self.node.schema
        if self._narrow is None or schema is None:
            return result
        is_narrow = self._narrow.name in schema.allowed(schema.output_parameters[index].constraint)
        return self.Cast(result, to=dtype_to_onnx(self._narrow)) if is_narrow else result
