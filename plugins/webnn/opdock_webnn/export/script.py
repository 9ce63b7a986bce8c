"""A builder's calls as JavaScript. Names from the model appear only inside string literals."""

import hashlib
import inspect
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from opdock.plugin import Array
from opdock.toolkit.recording import round_up
from opdock_webnn import MLContext, MLGraphBuilder, MLOperand
from opdock_webnn.api.operands import Operation
from opdock_webnn.api.support import standard_name
from opdock_webnn.provider.chromium import ChromiumTranslator
from opdock_webnn.provider.kernels.weights import fits_nibbles, packed_nibbles
from opdock_webnn.provider.translator import QuantizedWeight

_LARGEST_EXACT = 2**53


class Blob:
    """Arrays one after another, little-endian, each aligned for any typed array. Equal bytes are stored once."""

    def __init__(self) -> None:
        self._arrays: dict[int, Array] = {}
        self._offsets: dict[bytes, int] = {}
        self._end = 0

    def add(self, array: Array) -> int:
        """Returns its offset."""
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        offset = self._offsets.setdefault(hashlib.sha256(array.data).digest(), round_up(self._end, 8))
        if offset not in self._arrays:
            self._arrays[offset], self._end = array, offset + array.nbytes
        return offset

    def pieces(self) -> Iterator[bytes | memoryview]:
        end = 0
        for offset, array in self._arrays.items():
            yield bytes(offset - end)
            yield array.data
            end = offset + array.nbytes


class ScriptBuilder(ChromiumTranslator):
    def __init__(self, context: MLContext) -> None:
        super().__init__(context)
        self.bound: dict[str, MLOperand] = {}
        """What stands for each of the model's inputs."""
        self._quantized: dict[MLOperand, QuantizedWeight] = {}

    def fed(self, name: str, like: Array) -> MLOperand:
        """Made only once for each name. A page may feed any byte for true, so the graph makes it 1."""
        if name not in self.bound:
            x = super().fed(name, like)
            if like.dtype == np.bool_:
                x = self.shaped(self.logical_not(self.logical_not(self.shaped(x, [math.prod(x.shape)]))), x.shape)
            self.bound[name] = x
        return self.bound[name]

    def dequantized(self, weight: QuantizedWeight) -> MLOperand:
        """The script has one call of a function for it, which knows int4."""
        y = super().dequantized(weight)
        self._quantized[y] = weight
        return y

    def write(self, outputs: Mapping[str, MLOperand], loader: str, **fields: Any) -> tuple[str, Blob, list[str]]:
        """The module, its weights, and the names of the inputs that it takes.

        `loader` names the template of its `load`, and `fields` are that template's values.
        """
        body, inputs = _Body(), dict[str, MLOperand]()
        # Longer than every output's name, so that it is none of them.
        checks = {"failures".ljust(max(map(len, outputs)) + 1, "_"): self.failures()} if self.checks else {}
        for operand, source in self._needed_for({**outputs, **checks}, self._quantized).items():
            if operand in self._quantized:
                body.quantized(operand, self._quantized[operand])
            elif isinstance(source, str):
                body.declare("input", [operand], f"input(inputs[{len(inputs)}])")
                inputs[source] = operand
            elif not isinstance(source, Operation):
                body.constant(operand, source)
            elif operand not in body.variables:
                body.call(source, next(filter(None, map(self.node_names.get, source.results)), ""))
        named = [f"    [outputs[{at}].name]: {body.variables[each]}," for at, each in enumerate(outputs.values())]
        named += (f"    ...(checked && {{[checks[0].name]: {body.variables[each]}}})," for each in checks.values())
        script = _template("model").substitute(
            loader=_template(loader).substitute({name: _json(value) for name, value in fields.items()}),
            dequantizer=_template("dequantize").substitute() if body.has_quantized else "",
            inputs=_descriptors(inputs),
            outputs=_descriptors(outputs),
            checks=_descriptors(checks),
            complaints=_list(_json(check.complaint) for check in self.checks),
            body="\n".join(body.lines),
            results="\n".join(named),
        )
        return script, body.weights, list(inputs)


class _Body:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.variables: dict[MLOperand, str] = {}
        self.weights = Blob()
        self.has_quantized = False
        self._counts: Counter[str] = Counter()

    def declare(self, kind: str, operands: list[MLOperand], expression: str, is_list: bool = False) -> None:
        for operand in operands:
            self._counts[kind] += 1
            self.variables[operand] = f"{kind}_{self._counts[kind]}"
        names = ", ".join(self.variables[operand] for operand in operands)
        shapes = "" if kind == "constant" else f" // {', '.join(map(str, operands))}"
        self.lines.append(f"  const {f'[{names}]' if is_list else names} = {expression};{shapes}")

    def constant(self, operand: MLOperand, array: Array) -> None:
        if array.ndim:
            arguments = operand.data_type, operand.shape, self.weights.add(array)
            self.declare("constant", [operand], f"weight({', '.join(map(self._literal, arguments))})")
        else:
            self.declare(
                "constant", [operand], f'builder.constant("{operand.data_type}", {self._literal(array.item())})'
            )

    def quantized(self, operand: MLOperand, weight: QuantizedWeight) -> None:
        stored = (
            f"{standard_name(name)}: {self._stored(each)}"
            for name, each in weight._asdict().items()
            if each is not None
        )
        if not self.has_quantized:
            self.lines.insert(0, "  const dequantize = dequantizer(context, builder, weights, expandWeights);")
            self.has_quantized = True
        self.declare("weight", [operand], f"dequantize({{{', '.join(stored)}}})")

    def _stored(self, array: Array) -> str:
        data_type, data = ("int4", packed_nibbles(array.ravel())) if fits_nibbles(array) else (array.dtype.name, array)
        return self._literal((data_type, array.shape, self.weights.add(data)))

    def call(self, operation: Operation, label: str) -> None:
        signature = inspect.signature(getattr(MLGraphBuilder, operation.name))
        arguments, options = [], []
        for name, value in {**operation.arguments, "label": label}.items():
            parameter = signature.parameters[name]
            if parameter.kind is not parameter.KEYWORD_ONLY:
                arguments.append(self._literal(value))
            elif value != parameter.default:
                options.append(f"{standard_name(name)}: {self._literal(value)}")
        arguments += [f"{{{', '.join(options)}}}"] if options else []
        method, is_list = standard_name(operation.name), signature.return_annotation is not MLOperand
        self.declare(method, list(operation.results), f"builder.{method}({', '.join(arguments)})", is_list)

    def _literal(self, value: Any) -> str:
        if isinstance(value, MLOperand):
            return self.variables[value]
        if isinstance(value, tuple):
            return f"[{', '.join(map(self._literal, value))}]"
        if type(value) is int and abs(value) > _LARGEST_EXACT:
            return f"{value}n"
        return _json(value)


def _template(name: str) -> Template:
    return Template((files("opdock_webnn.export") / "page" / f"{name}.js.template").read_text("ascii"))


def _json(value: Any) -> str:
    """JavaScript reads it, infinities included. With no "<", it is also safe to paste into a page."""
    return json.dumps(value).replace("<", "\\u003c")


def _descriptors(operands: Mapping[str, MLOperand]) -> str:
    return _list(
        f'{{name: {_json(name)}, dataType: "{each.data_type}", shape: {list(each.shape)}}}'
        for name, each in operands.items()
    )


def _list(items: Iterable[str]) -> str:
    rows = "".join(f"  {item},\n" for item in items)
    return f"[\n{rows}]" if rows else "[]"
