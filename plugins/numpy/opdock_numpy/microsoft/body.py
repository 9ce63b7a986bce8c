"""Writing a function in ONNX's text syntax from Python."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from opdock.plugin import DType, Node, Value, dtype_to_onnx
from opdock.toolkit import is_narrow_float

OPSET = 25
FLOAT, INT64 = dtype_to_onnx(np.dtype(np.float32)), dtype_to_onnx(np.dtype(np.int64))

Operand: TypeAlias = str | int | float | Sequence[int] | None
"""A value's name, a constant (integers are int64, and a float has the body's float type), or an omitted input."""


class Body:
    """The expansion of one node. `g.Add(x, y)` adds a node and returns the name of its result.

    All names are made here and all attributes are checked, so no text of the model's can become syntax.
    With `widen`, the body computes in float32 where the node has narrower floats, and rounds once.
    """

    def __init__(self, node: Node, *, widen: bool) -> None:
        self._node, self._lines, self._numbers = node, list[str](), itertools.count()
        self._formals = [self._name() for _ in node.inputs]
        floats = (value.dtype for value in node.operands if value.dtype is not None)
        self._float = next((dtype for dtype in floats if dtype.kind == "f" or dtype == "bfloat16"), np.dtype("float32"))
        self._narrow = self._float if widen and is_narrow_float(self._float) else None
        self._float = self._float if self._narrow is None else np.dtype(np.float32)
        self.inputs = [value and self._widened(name, value) for name, value in zip(self._formals, node.inputs)]
        self._values = {name: value for name, value in zip(self.inputs, node.inputs) if name and value}

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self._single, op_type)

    def several(self, op_type: str, count: int, *operands: Operand, **attributes: Any) -> list[str]:
        """Add a node with `count` results. An attribute of None is left out."""
        texts = {name: _attribute(value) for name, value in attributes.items() if value is not None}
        return self._add(op_type, count, operands, texts)

    def wants(self, output: int) -> bool:
        return any(self._node.outputs[output : output + 1])

    def dtype(self, name: str) -> DType | None:
        """What inference knows of one of the node's inputs. So are `rank` and `known_size`."""
        return self._values[name].dtype

    def rank(self, name: str) -> int | None:
        return self._values[name].rank if name in self._values else None

    def known_size(self, name: str, axis: int) -> int | None:
        size = self._dim(name, axis)
        return size if isinstance(size, int) else None

    def have_one_size(self, name: str, other: str, axis: int) -> bool:
        """Whether inference has shown two inputs to be equally long on an axis."""
        return self._dim(name, axis) is not None and self._dim(name, axis) == self._dim(other, axis)

    def size(self, name: str, axis: int, parts: int = 1) -> Operand:
        """The size of an axis, or of one of its equal parts, as a vector of one element."""
        known = self.known_size(name, axis)
        if known is not None:
            return [known // parts]
        size = self.Shape(name, start=axis, end=axis + 1 or None)
        return size if parts == 1 else self.Div(size, [parts])

    def count(self, size: Operand) -> str:
        """The numbers from 0 up to a size."""
        return self.Range(0, self.Reshape(size, []), 1)

    def real(self, x: Operand) -> str:
        """A value in the body's float type."""
        return self.Cast(x, to=dtype_to_onnx(self._float))

    def plus(self, x: str, *terms: str | None) -> str:
        """Add those of the terms that are given."""
        for term in filter(None, terms):
            x = self.Add(x, term)
        return x

    def by_rank(self, name: str, what: str, forms: Mapping[int, Callable[[], str]]) -> str:
        """The form that suits a value's rank, chosen during the run if inference cannot tell."""
        rank = self.rank(name)
        if rank is not None:
            if rank not in forms:
                raise ValueError(f"{what} has rank {rank}; expected {' or '.join(map(str, forms))}")
            return forms[rank]()
        (first, form), *rest = forms.items()
        if not rest:
            return form()
        branches = {"then_branch": form, "else_branch": lambda: self.by_rank(name, what, dict(rest))}
        matches = self.Equal(self.Size(self.Shape(name)), first)
        return self._add("If", 1, [matches], {key: self._subgraph(build) for key, build in branches.items()})[0]

    def text(self, results: Sequence[str | None]) -> str:
        """The function. Only the results that the node asks for need be given."""
        outputs = []
        for index, (result, value) in enumerate(zip(results, self._node.outputs)):
            if value is not None and result is None:
                raise ValueError(f"its inputs and attributes do not provide for output {index}")
            outputs.append(result if result and value else self._name())
        if self._narrow is not None:
            outputs = [self._narrowed(name, index) for index, name in enumerate(outputs)]
        signature = f"body ({', '.join(self._formals)}) => ({', '.join(outputs)})"
        return "\n".join([f'<domain: "opdock", opset_import: ["": {OPSET}]>', signature, "{", *self._lines, "}"])

    def _dim(self, name: str, axis: int) -> int | str | None:
        shape = self._values[name].shape if name in self._values else None
        return shape[axis] if shape is not None and -len(shape) <= axis < len(shape) else None

    def _widened(self, name: str, value: Value) -> str:
        return self.real(name) if self._narrow is not None and value.dtype == self._narrow else name

    def _narrowed(self, name: str, index: int) -> str:
        schema = self._node.schema
        assert schema is not None and self._narrow is not None
        is_narrow = self.wants(index) and self._narrow.name in schema.allowed(
            schema.output_parameters[index].constraint
        )
        return self.Cast(name, to=dtype_to_onnx(self._narrow)) if is_narrow else name

    def _single(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        return self.several(op_type, 1, *operands, **attributes)[0]

    def _add(self, op_type: str, count: int, operands: Sequence[Operand], attributes: Mapping[str, str]) -> list[str]:
        arguments = ", ".join(map(self._operand, operands))
        listed = ", ".join(f"{name}{text}" for name, text in attributes.items())
        results = [self._name() for _ in range(count)]
        self._lines.append(f"{', '.join(results)} = {op_type} {f'<{listed}>' if listed else ''} ({arguments})")
        return results

    def _operand(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, str):
            return operand or '""'
        if isinstance(operand, float):
            constant = self.Constant(value_float=operand)
            return constant if self._float == np.float32 else self.real(constant)
        return self.Constant(value_int=operand) if isinstance(operand, int) else self.Constant(value_ints=operand)

    def _subgraph(self, build: Callable[[], str]) -> str:
        outer, self._lines = self._lines, []
        result = self.Identity(build())
        inner, self._lines = self._lines, outer
        return "\n".join([f" = {self._name()} () => ({result}) {{", *inner, "}"])

    def _name(self) -> str:
        return f"v{next(self._numbers)}"


def _attribute(value: Any) -> str:
    """What follows an attribute's name."""
    if isinstance(value, list | tuple):
        kind = {str: "strings", float: "floats"}.get(type(value[0]), "ints") if value else "ints"
        return f": {kind} = [{', '.join(map(_literal, value))}]"
    return f" = {_literal(value)}"


def _literal(value: Any) -> str:
    if isinstance(value, str):
        if not (value.isascii() and value.replace("_", "").replace("...", "").replace("->", "").isalpha()):
            raise ValueError(f"{value!r} is not a value that its attribute can have")
        return f'"{value}"'
    if isinstance(value, float):
        return f"{value:.9e}" if math.isfinite(value) else str(value)
    return f"{value:d}"
