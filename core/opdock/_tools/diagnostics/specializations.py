"""The sizes that a partition's recording fixes, found without running it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opdock._contract.executable import CompileFailure, RunContext, Specialization
from opdock._ir.types import TensorType
from opdock._plan.account import Compiled
from opdock._tools.diagnostics.inputs import ModelInputs
from opdock._tools.diagnostics.sizes import is_concrete
from opdock.errors import OpdockError

_MOST_READ = 64
"""The elements of an input whose contents may matter."""


def specializations(
    partition: Compiled, types: Mapping[str, TensorType], inputs: ModelInputs
) -> tuple[Specialization, ...]:
    """None are found if only a run shows its inputs' shapes, or if the model refuses those of `types`.

    It raises `CompileFailure` where a run would.
    """
    kinds: list[Any] = [value.type if is_concrete(value.type) else types.get(value.name) for value in partition.inputs]
    if None not in kinds:
        shapes: Any = {name: types[name].shape for name in inputs.required if name in types}
        try:
            arrays = [np.broadcast_to(np.ones((), kind.dtype), kind.shape) for kind in kinds]
            for at, value in enumerate(partition.inputs):
                if value.name in shapes and arrays[at].size <= _MOST_READ:
                    arrays[at] = inputs.generated(value.name, shapes, np.random.default_rng(0))
            partition.executable.prepare(arrays, RunContext())
        except CompileFailure:
            raise
        except (OpdockError, ValueError):  # NumPy has no array of every shape
            pass
    return tuple(partition.executable.recordings.specializations)
