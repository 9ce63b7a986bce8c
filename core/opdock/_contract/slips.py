"""Mistakes in a plugin's declarations that would otherwise only make it do nothing."""

import inspect
from collections.abc import Collection
from typing import Any

import pluggy

from opdock._contract.options import suggestion
from opdock.errors import PluginError

_ONNX_SPELLINGS = {"float": "float32", "double": "float64"}


def check_hooks(manager: pluggy.PluginManager, plugin: Any) -> None:
    hooks = sorted(vars(manager.hook))
    for name in dir(plugin):
        if (mark := manager.parse_hookimpl_opts(plugin, name)) is not None:
            if (hook := mark.get("specname") or name) not in hooks and not mark.get("optionalhook"):
                raise PluginError(f"{hook} is not a hook. The hooks are {', '.join(hooks)}.{suggestion(hook, hooks)}")
        elif name in hooks and inspect.isroutine(getattr(plugin, name)):
            raise PluginError(f"its function {name} lacks the decorator @hookimpl")


def check_type_names(names: Collection[str], owner: object) -> None:
    if isinstance(names, str):
        raise PluginError(f"{owner} gives its types as the text {names!r}. Give a list of names.")
    for name in names:
        if not isinstance(name, str):
            raise PluginError(f"{owner} has the type {name!r}. Give a type by its name, such as 'float32'.")
        if name in _ONNX_SPELLINGS or name.startswith("tensor("):
            bare = name.removeprefix("tensor(").removesuffix(")")
            ours = _ONNX_SPELLINGS.get(bare, bare)
            raise PluginError(f"{owner} has the type {name!r}, which is ONNX's spelling. Write {ours!r}.")
