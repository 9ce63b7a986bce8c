"""onnxruntime's tools where they are not installed. Libraries import them at their top, and seldom use them."""

from abc import ABCMeta
from types import ModuleType
from typing import Any

from opdock._session.environment import API_VERSION
from opdock._tools.dropin.modules import ROOT


class _Absent(ABCMeta):
    """What a module may do to a name as it is imported: annotate with it, subclass it, and read its members."""

    _path: str

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _member(cls, cls._path, name)

    def keys(cls) -> list[str]:
        """optimum lists the registries of operators."""
        return []

    def _refuse(cls, *args: Any, **kwargs: Any) -> Any:
        raise ModuleNotFoundError(
            f"{cls._path} is one of onnxruntime's own tools, which opdock does not have. "
            f"Get them with `pip install onnxruntime==={API_VERSION}`, which replaces the stand-in if you have it, "
            "and start this program with `opdock exec`.",
            name=cls._path,
        )

    __call__ = __getitem__ = __iter__ = __contains__ = _refuse


def _member(owner: object, path: str, name: str) -> _Absent:
    member = _Absent(name, (), {"_path": f"{path}.{name}", "__module__": path})
    setattr(owner, name, member)
    return member


def fill(module: ModuleType) -> None:
    def find(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return _member(module, module.__name__, name)

    vars(module)["__getattr__"] = find
    if module.__name__ == f"{ROOT}.transformers.io_binding_helper":
        from opdock._tools.dropin.type_helper import TypeHelper

        vars(module)["TypeHelper"] = TypeHelper
