"""Making a run's results the caller's own."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opdock._contract.device import HOST, DeviceTensor, move
from opdock._ir.types import ValueType
from opdock._session.metadata import type_string
from opdock._session.ort_value import OrtValue, copy_of


def owned(results: Iterable[Any], inputs: Sequence[Any]) -> list[Any]:
    """The results on the host: writeable, C-contiguous, and sharing memory with no input, constant or other result."""
    taken = set(map(id, inputs))
    outputs = []
    for result in results:
        if type(result) is np.ndarray and result.base is None and result.flags.carray and id(result) not in taken:
            taken.add(id(result))
        elif type(result) is list and result and type(result[0]) is dict:  # maps, which are passed on as they are
            result = result.copy()
        else:
            taken.update(id(value.base) for value in inputs if isinstance(value, np.ndarray))
            result = _owned(result, taken)
        outputs.append(result)
    return outputs


def ort_values(
    names: Sequence[str], results: Sequence[Any], inputs: Sequence[Any], types: Mapping[str, ValueType | None]
) -> list[OrtValue]:
    """The results as the caller's own, each left on its device."""
    on_host = iter(owned([result for result in results if not isinstance(result, DeviceTensor)], inputs))
    # A device's tensor may be a view of an input or a weight, and only its provider could tell.
    contents = [copy_of(result) if isinstance(result, DeviceTensor) else next(on_host) for result in results]
    return [OrtValue(item, type_string(kind) if kind else "") for item, kind in zip(contents, map(types.get, names))]


def _owned(result: Any, taken: set[int]) -> Any:
    """`taken` holds the identities of the arrays whose memory is already someone's."""
    if isinstance(result, DeviceTensor):
        result = move(result, HOST)
    if isinstance(result, list):
        return [_owned(item, taken) for item in result]
    if not isinstance(result, np.ndarray):
        return result
    memory = result if result.base is None else result.base
    # A small view is copied too, or it would keep a large intermediate value alive.
    whole = isinstance(memory, np.ndarray) and memory.flags.owndata and memory.nbytes <= 2 * result.nbytes
    if whole and result.flags.carray and id(memory) not in taken:
        taken.add(id(memory))
        return result
    return np.array(result, order="C")
