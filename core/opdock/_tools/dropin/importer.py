"""Answering `import onnxruntime`. This is imported as every child process starts, so it must stay light."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import opdock

VERSION = "1.32.0"
"""The release of onnxruntime whose API opdock follows."""

_ROOT = "onnxruntime"
_NATIVE = ("onnxruntime.capi.onnxruntime_pybind11_state", "onnxruntime.capi._pybind_state")
_MODULES = (_ROOT, "onnxruntime.capi", "onnxruntime.capi.onnxruntime_inference_collection", *_NATIVE)


class _Importer:
    """The finder and the loader of the stand-in modules."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        is_package = name in _MODULES[:2]
        return ModuleSpec(name, self, origin=opdock.__file__, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names = {name: getattr(opdock, name) for name in opdock.__all__}  # type: ignore[attr-defined]
        if module.__name__ in _NATIVE:
            names.update({name: item for name, item in vars(opdock.errors).items() if isinstance(item, type)})
        vars(module).update(names, __file__=opdock.__file__)
        if module.__name__ == _ROOT:
            vars(module).update(__version__=VERSION, get_version_string=lambda: VERSION)
            for name in _MODULES[1:]:  # onnxruntime imports them itself, and programs rely on it
                importlib.import_module(name)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Some libraries ask importlib.metadata whether onnxruntime is installed."""
        if getattr(context, "name", None) == _ROOT:
            from importlib.metadata import Distribution

            class StandIn(Distribution):
                def read_text(self, filename: str) -> str | None:
                    return f"Name: {_ROOT}\nVersion: {VERSION}\n" if filename == "METADATA" else None

                def locate_file(self, path: Any) -> Any:
                    return path

            yield StandIn()


_IMPORTER = _Importer()


def install_as_onnxruntime() -> None:
    """Make `import onnxruntime` give opdock in this process. Call it before importing whatever uses onnxruntime."""
    if _IMPORTER not in sys.meta_path:
        for name in [name for name in sys.modules if name.partition(".")[0] == _ROOT]:
            del sys.modules[name]
        sys.meta_path.insert(0, _IMPORTER)


def environment_for_children() -> dict[str, str]:
    """This process's environment, changed so that every Python started with it installs the stand-in."""
    startup = str(Path(__file__).with_name("startup"))
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", startup)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join([startup, *others])}
