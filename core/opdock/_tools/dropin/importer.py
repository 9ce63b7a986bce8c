"""Answering `import onnxruntime`. This is imported as every child process starts, so it must stay light."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import opdock
from opdock._tools.dropin import modules
from opdock._tools.dropin.modules import ROOT


class _Importer:
    """The finder and the loader of the stand-in modules.

    The root's path is the folder of the real package, if that is installed, so Python itself finds its tools.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in modules.SERVED and not _is_absent_tool(name):
            return None
        spec = ModuleSpec(name, self, origin=opdock.__file__)  # type: ignore[arg-type]
        spec.submodule_search_locations = _real_folders() if name == ROOT else []
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in modules.SERVED:
            modules.fill(module)
        else:
            from opdock._tools.dropin import absent_tools

            absent_tools.fill(module)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Some libraries ask importlib.metadata whether onnxruntime is installed, or look through all that is."""
        name = getattr(context, "name", None)
        if name.lower() == ROOT if name else getattr(context, "path", sys.path) is sys.path:
            from opdock._tools.dropin.distribution import missing_distributions

            yield from missing_distributions(is_listing=not name)


_IMPORTER = _Importer()


def _real_folders() -> list[str]:
    specs = (PathFinder.find_spec(ROOT, [entry]) for entry in sys.path)
    return next((list(spec.submodule_search_locations or ()) for spec in specs if spec and _is_package(spec)), [])


def _is_package(spec: ModuleSpec) -> bool:
    """The stand-in distribution has a module, and a folder with no `__init__.py`."""
    return bool(spec.loader and spec.submodule_search_locations)


def _is_absent_tool(name: str) -> bool:
    return name.startswith(f"{ROOT}.") and name.split(".")[1] in modules.TOOLS and not _real_folders()


def install_as_onnxruntime() -> None:
    """Make `import onnxruntime` give opdock in this process. Call it before importing whatever uses onnxruntime."""
    if _IMPORTER not in sys.meta_path:
        for name in [name for name in sys.modules if name.partition(".")[0] == ROOT]:
            del sys.modules[name]
        sys.meta_path.insert(0, _IMPORTER)


def environment_for_children() -> dict[str, str]:
    """This process's environment, changed so that every Python started with it installs the stand-in."""
    startup = str(Path(__file__).with_name("startup"))
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", startup)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join([startup, *others])}
