"""Modules whose names are imported when they are first used, so that a process pays only for what it needs."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_names(
    namespace: dict[str, Any], homes: Mapping[str, str]
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__all__`, `__getattr__` and `__dir__`. `homes` has the names that each module of opdock gives."""
    home_of = {name: f"opdock.{home}" for home, names in homes.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        from opdock._interrupts import uninterrupted

        with uninterrupted():  # NumPy and onnx cannot be imported again after half an import
            module = importlib.import_module(home_of[name])
            is_module = home_of[name].endswith(f".{name}") and not hasattr(module, name)
            namespace[name] = module if is_module else getattr(module, name)
        return namespace[name]

    return sorted(home_of), find, lambda: sorted({*home_of, *(name for name in namespace if name.startswith("__"))})
