"""An operator that a script defines with a decorator. Its schema is read off the function's signature."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from opdock import _plugins
from opdock._contract.kernels import Kernel
from opdock._ir.catalog import Catalog
from opdock._ir.graph import Node, Value
from opdock._ir.schema import Schema
from opdock._ir.types import DType, ValueType, dtype_name
from opdock._session.providers import HOST_PROVIDER
from opdock.errors import PluginError

_Function = TypeVar("_Function", bound=Callable[..., Any])


def custom_op(
    name: str,
    *,
    outputs: Sequence[str] = ("T",),
    infer: Callable[[Node], Sequence[ValueType | None]] | None = None,
    version: int = 1,
) -> Callable[[_Function], _Function]:
    """Make the decorated function an operator of cpu-numpy, for the sessions that this process creates afterwards.

    It takes the inputs as NumPy arrays by position, and the attributes as keyword-only parameters. Those with a
    default are optional. It must not write to its inputs. Equal inputs must give equal results, which may be
    worked out once or shared.

    Args:
        name: the domain and the operator, such as "com.acme.Snake". Defining it again replaces it.
        outputs: each output's type: a name such as "int64", or "T" for that of the first input.
        infer: gives the outputs' types with their shapes, which are otherwise known only in a run.
        version: the first opset of the domain at which this definition holds.
    """
    if not isinstance(name, str) or not name.rpartition(".")[2]:
        raise PluginError('custom_op needs the operator\'s name, as in @opdock.custom_op("com.acme.Snake").')
    if not isinstance(version, int | np.integer):
        raise PluginError(f"The version of {name} must be a whole number, not {version!r}.")
    domain, _, op_type = name.rpartition(".")

    def define(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        if any(each.kind is each.VAR_KEYWORD for each in parameters):
            raise PluginError(f"The function for {name} must name its attributes, and so cannot take **keywords.")
        inputs = [each for each in parameters if each.kind is not each.KEYWORD_ONLY]
        attributes = [each for each in parameters if each.kind is each.KEYWORD_ONLY]
        constraints = [f"T{position or ''}" for position in range(len(inputs))]
        _check_outputs(name, outputs, constraints[:1])
        schema = Schema(
            op_type,
            [f"{each.name}{_mark(each)}: {constraint}" for each, constraint in zip(inputs, constraints)],
            [f"output{position}: {kind}" for position, kind in enumerate(outputs)],
            domain=domain,
            since_version=version,
            types=dict.fromkeys(constraints, _all_types()),
            attributes=dict.fromkeys(each.name for each in attributes),  # Python fills in the defaults
            required=[each.name for each in attributes if each.default is each.empty],
            infer=infer,
        )
        kernel = Kernel(
            function=_adapted(function, len(outputs)),
            op_type=op_type,
            domain=domain,
            since=version,
            until=version,
            uses_blas=True,  # it may
        )
        _plugins.installed().define(schema, HOST_PROVIDER, kernel)
        return function

    return define


def _mark(parameter: inspect.Parameter) -> str:
    if parameter.kind is parameter.VAR_POSITIONAL:
        return "**"
    return "" if parameter.default is parameter.empty else "?"


def _all_types() -> Collection[str]:
    return Catalog().history("", "Identity")[-1].allowed("V")


def _check_outputs(name: str, outputs: Sequence[str], first_input: Sequence[str]) -> None:
    if isinstance(outputs, str) or not outputs or not set(outputs) <= {*first_input, *_all_types()}:
        raise PluginError(
            f'The outputs of {name} are {outputs!r}. Give a list of type names such as "int64", '
            'or "T" for the type of the first input.'
        )


def _adapted(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """The function as a kernel. It may give its `count` outputs in a list, or in any kind of tuple."""

    def kernel(*inputs: Any, node: Node, **attributes: Any) -> tuple[Any, ...]:
        results = function(*inputs, **attributes)
        several = isinstance(results, tuple) or (count > 1 and isinstance(results, list))
        return tuple(map(_checked, results if several else [results], node.outputs))

    kernel.__name__ = getattr(function, "__name__", kernel.__name__)
    return kernel


def _checked(result: Any, value: Value | None) -> Any:
    """The core converts a result to its output's type, which would hide a wrong declaration."""
    if result is None and value is not None:
        raise TypeError(f"it returned None for {value.name!r}")
    if value is None or value.dtype is None:
        return result
    array = np.asarray(result)
    if _kind(array.dtype) != _kind(value.dtype):
        raise TypeError(
            f"it returned {dtype_name(array.dtype)} for {value.name!r}, which is {dtype_name(value.dtype)}. "
            "Name the right type in custom_op's `outputs`"
        )
    return array


def _kind(dtype: DType) -> str:
    return next(kind for kind in ("float", "int", "complex", "bool", "string", "") if kind in dtype_name(dtype))
