"""A kernel's whole source: one of the files in kernels/, with its parameters and its epilogue written out."""

import re
from functools import cache
from importlib import resources
from string import Template
from typing import Any, NamedTuple

import numpy as np

from opdock.toolkit.recording import Formula, apply_formulas
from opdock_opencl.codegen import functions  # noqa: F401 - it implements what formulas call
from opdock_opencl.codegen.terms import Block, Complaint, Term, c_type


class Parameter(NamedTuple):
    name: str
    kind: str
    """One of "tensor", "integers", "int" and "float"."""
    dtype: str = ""
    length: int = 0
    """A tensor's rank, or the number of integers."""
    is_written: bool = False

    @property
    def fields(self) -> str:
        if self.kind == "tensor":
            return f"int {self.name}_start" + f", {self.name}_strides[{self.length}]" * bool(self.length)
        return f"int {self.name}[{self.length}]" if self.kind == "integers" else f"{self.kind} {self.name}"


class Routine(NamedTuple):
    """All that a program depends on. No size of a tensor is among it."""

    file: str
    defines: tuple[tuple[str, Any], ...]
    lanes: int
    group: int
    parameters: tuple[Parameter, ...]
    """The first is the result, `y`."""
    formulas: tuple[Formula, ...]
    incoming: str
    """The type of the values that the file hands to FINISH, or "" if it has none."""
    complains: bool

    @property
    def epilogue_complaints(self) -> list[Complaint]:
        return _epilogue(self.formulas, self.incoming, self.lanes)[0].complaints if self.formulas else []

    @property
    def argument_dtypes(self) -> list[Any]:
        words = sum(each.length + (each.kind != "integers") for each in self.parameters)
        flag = [None, np.int32] if self._has_flag else []
        return [np.dtype(f"V{4 * words}"), *[None] * len(self._tensors), *flag]

    def source(self) -> str:
        suffix = self.lanes if self.lanes > 1 else ""
        defines = {"LANES": self.lanes, "GROUP": self.group, "SUFFIX": suffix, **dict(self.defines)}
        defines |= {"FIRST_EPILOGUE_CODE": int(self.complains)}
        types = sorted({c_type(tensor.dtype) for tensor in self._tensors})
        return "\n".join(
            [
                *(f"#define {name} {value}" for name, value in defines.items()),
                _read("common.cl"),
                *(Template(_read("half.cl" if name == "half" else "access.cl")).substitute(T=name) for name in types),
                _read("functions.cl"),
                f"typedef struct {{ {' '.join(f'{each.fields};' for each in self.parameters)} }} Arguments;",
                self._finish(),
                _read(self.file).replace("KERNEL {", self._opening()),
            ]
        )

    @property
    def _tensors(self) -> list[Parameter]:
        return [each for each in self.parameters if each.kind == "tensor"]

    @property
    def _has_flag(self) -> bool:
        return self.complains or bool(self.epilogue_complaints)

    def _opening(self) -> str:
        declared = ["const Arguments a"]
        for name, _, dtype, _, is_written in self._tensors:
            is_shared = is_written and name != "y"  # `restrict` would let a compiler move a load across a barrier
            declared.append(
                f"global {'const ' * (not is_written)}{c_type(dtype)} *{'restrict ' * (not is_shared)}{name}"
            )
        declared += ["global int *flag", "const int first_code"] * self._has_flag
        starts = " ".join(f"{tensor.name} += a.{tensor.name}_start;" for tensor in self._tensors)
        return f"kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void run({', '.join(declared)}) {{\n{starts}"

    def _finish(self) -> str:
        """The macro that takes a vector through the epilogue and stores it. With `plain`, it checks no stride."""
        block, result = _epilogue(self.formulas, self.incoming, self.lanes)
        store = f"store_{c_type(self.parameters[0].dtype)}({result}, {_place('y')});"
        incoming = [f"const {block.vector(self.incoming)} incoming = value;"] if self.incoming else []
        lines = [*incoming, "const int valid = count; const bool is_plain = plain;", *block.lines, store]
        return " \\\n    ".join(
            ["#define FINISH_AT(value, count, plain, f0, f1, f2, f3, f4) do {", *lines, "} while (0)"]
        )


@cache
def _epilogue(formulas: tuple[Formula, ...], incoming: str, lanes: int) -> tuple[Block, Term]:
    block, leaves, streams, uniforms = Block(lanes), [], 0, 0
    for dtype, uniform in (leaf for formula in formulas for leaf in formula.leaves):
        if uniform:
            leaves.append(block.value(dtype, f"({block.vector(dtype)})(*uniform{uniforms})"))
            uniforms += 1
        else:
            leaves.append(block.value(dtype, f"load_{c_type(dtype)}({_place(f'leaf{streams}')})"))
            streams += 1
    return block, apply_formulas(formulas, Term(block, "incoming", incoming), leaves)


def _place(name: str) -> str:
    return f"{name} + DOT(a.{name}_strides, f0, f1, f2, f3, f4), a.{name}_strides[4], valid, is_plain"


@cache
def _read(file: str) -> str:
    """Includes are resolved here: a driver would need a path, and the package may be in an archive."""
    text = (resources.files("opdock_opencl") / "kernels" / file).read_text(encoding="ascii")
    return re.sub(r'#include "(.+)"', lambda match: _read(match[1]), text)
