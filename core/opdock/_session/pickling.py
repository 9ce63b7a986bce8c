"""What sessions and their options share in being pickled and copied. A subclass's attributes travel as its state."""

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

_Copied = TypeVar("_Copied")


def reduced(original: Any, base: type, record: Mapping[str, Any]) -> tuple[Any, ...]:
    from opdock._session.restoring import restore

    return restore, (record, None if type(original) is base else type(original)), original.__getstate__()


def with_state_of(original: Any, twin: _Copied, memo: dict[int, Any] | None) -> _Copied:
    """Finish a copy, which is deep if there is a `memo`."""
    state = original.__getstate__()
    if memo is not None:
        memo[id(original)] = twin
        state = copy.deepcopy(state, memo)
    twin.__setstate__(state)  # type: ignore[attr-defined]
    return twin
