"""What this plugin's bodies are built with."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opdock import errors
from opdock.plugin import BodyBuilder, Graph, Node, Operand, TensorType, Value, dtype_to_onnx
from opdock.toolkit import is_narrow_float

FLOAT, INT32, INT64 = (dtype_to_onnx(np.dtype(name)) for name in ("float32", "int32", "int64"))


class Body(BodyBuilder):
    """With `widen`, the body computes in float32 where the node has narrower floats, and rounds once."""

    def __init__(self, node: Node, opset: int, *, widen: bool) -> None:
        super().__init__(node, {"": opset})
        self._rules: dict[Value | None, str] = {}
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

    def as_a_model(self, build: Callable[[], Sequence[Value | None]]) -> list[Value | None]:
        """The node's outputs, from a Loop of one trip.

        A body's own nodes must all suit one provider. A subgraph's are simplified, and each goes where it runs best.
        """
        wanted = [at for at, output in enumerate(self.node.outputs) if output is not None]

        def trip(number: Value, going: Value) -> list[Value]:
            results = build()
            return [going, *(self.Identity(results[at]) for at in wanted)]

        stacks = dict(zip(wanted, self.several("Loop", len(wanted), 1, body=self.subgraph(trip, 2))))
        return [self.Squeeze(stacks[at], [0]) if at in stacks else None for at in range(len(self.node.outputs))]

    def shaped(self, x: Operand, *sizes: Operand) -> Value:
        """Reshape to sizes that are vectors. A 0 is a size like any other."""
        return self.Reshape(x, self.Concat(*sizes, axis=0), allowzero=1)

    def repeated(self, x: Value, times: Operand, axis: int, rank: int) -> Value:
        """Each item along an axis, so many times in a row."""
        spread = self.Expand(self.Unsqueeze(x, [axis + 1]), self.Concat(times, [1] * (rank - axis - 1), axis=0))
        length = self.Mul(self.size(x, axis), times)
        return self.shaped(spread, self.Shape(x, end=axis), length, self.Shape(x, start=axis + 1))

    def checked(self, number: Value, condition: Value, rule: str) -> Value:
        """A vector of one element, unchanged. Unless the condition holds, a node that is named for the rule fails."""
        result = self.Gather(number, self.Where(condition, 0, 1))
        self._rules[result] = rule
        return result

    def unsupported(self, what: str) -> errors.NotImplemented:
        return errors.NotImplemented(f"The {self.node} has {what}, which opdock cannot run.")

    def graph(self, *results: Value | None) -> Graph:
        graph = super().graph(*(result and self._narrowed(result, index) for index, result in enumerate(results)))
        for node in graph.walk() if self._rules else ():
            if rule := self._rules.get(node.outputs[0]):
                node.name = f"{self.node.name}: {rule}"
        return graph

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
