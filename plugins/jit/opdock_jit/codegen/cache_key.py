"""The names under which machine code is kept. Each covers all that the code came from."""

import contextlib
import dataclasses
import hashlib
import operator
import sys
from typing import Any

import numpy as np

from opdock.toolkit import fingerprint
from opdock_jit.codegen.routine import Routine
from opdock_jit.codegen.target import Target
from opdock_jit.machine import identity

_HASHED_PACKAGES = "opdock_jit.", "opdock.toolkit.", "numpy."
"""Their code is covered by the toolkit's `fingerprint`."""


class _Unnameable(Exception):
    """A part of a routine has no name that says what it does."""


def key_of_routine(routine: Routine, target: Target) -> str | None:
    """A key that takes no generating. There is none if the routine calls a function from elsewhere."""
    try:
        return fingerprint() and key_of_text(_describe(routine), target)
    except _Unnameable:
        return None


def key_of_text(text: str, target: Target) -> str:
    return hashlib.sha256(f"{identity()} {fingerprint()} {target} {text}".encode()).hexdigest()


def _describe(thing: Any) -> str:
    """Like repr, but the same in every process."""
    if isinstance(thing, tuple):
        return f"({','.join(map(_describe, thing))})"
    if thing is None or isinstance(thing, str | int | float):
        return repr(thing)
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        return _describe((type(thing), *(getattr(thing, item.name) for item in dataclasses.fields(thing))))
    is_ufunc = isinstance(thing, np.ufunc)
    module = "numpy" if is_ufunc else getattr(thing, "__module__", None) or ""
    name = thing.__name__ if is_ufunc else getattr(thing, "__qualname__", "")
    with contextlib.suppress(AttributeError):  # a wrapper, a closure or a lambda does not live under its name
        if f"{module}.".startswith(_HASHED_PACKAGES) and operator.attrgetter(name)(sys.modules[module]) is thing:
            return f"{module}.{name}"
    raise _Unnameable
