"""Pins the public API. Run this file to write the list again after adding to it."""

import dataclasses
import enum
import importlib
import inspect
import re
from pathlib import Path

PINNED = Path(__file__).with_name("public_api.txt")
SUBMODULES = ("backend", "diagnostics", "errors", "plugin", "testing", "toolkit", "toolkit.recording")
MODULES = ("opdock", *(f"opdock.{name}" for name in SUBMODULES))
"""opdock.ray needs Ray, so tests/ray pins it."""
CORE_ONLY = {
    "Graph": {"declared_inputs", "declared_outputs"},
    "Kernel": {"allowed", "covers"},
    "Node": {"is_internal"},
    "Schema": {"allowed", "input_parameters", "output_parameters"},
    "Size": {"sources", "terms", "value"},
    "SizeArray": {"holding"},
    "Value": {"set_constant"},
}
"""Members that the core's own modules share. They are private, though they have no underscore."""


def public_api(modules=MODULES):
    for path in modules:
        module = importlib.import_module(path)
        for name in sorted(getattr(module, "__all__", None) or filter(is_public, vars(module))):
            yield from describe(f"{path}.{name}", getattr(module, name))


def is_public(name):
    return not name.startswith("_")


def is_ours(item):
    return getattr(item, "__module__", "").startswith("opdock")


def describe(path, item):
    if inspect.isclass(item) and issubclass(item, Exception):
        yield f"{path} < {', '.join(base.__name__ for base in item.__bases__)}"
    elif inspect.isclass(item) and is_ours(item):
        yield path + ("" if issubclass(item, enum.Enum) else parameters(item))
        members = {name for base in filter(is_ours, item.__mro__) for name in vars(base)}
        members.update(field.name for field in (dataclasses.fields(item) if dataclasses.is_dataclass(item) else ()))
        members.difference_update(*(CORE_ONLY.get(base.__name__, ()) for base in item.__mro__))
        for name in sorted(filter(is_public, members)):
            abstract = " abstract" * (name in getattr(item, "__abstractmethods__", ()))
            yield from (line + abstract for line in describe(f"{path}.{name}", getattr(item, name, None)))
    else:
        yield path + (parameters(item) if callable(item) and inspect.isroutine(item) and is_ours(item) else "")


def parameters(function):
    """The names and kinds, and which have defaults. Annotations print differently from one Python to the next."""
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def test_the_public_api_is_the_pinned_one():
    assert list(public_api()) == PINNED.read_text().splitlines()


def names_in_code(page):
    code = re.findall(r"^```.*?^```|`[^`]+`", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


def test_every_public_name_is_in_the_docs_and_a_member_on_a_page_with_its_class():
    pages = list(map(names_in_code, (Path(__file__).parents[2] / "docs").glob("*.md")))
    paths = (re.match(r"[\w.]+", line)[0] for line in PINNED.read_text().splitlines())
    parts = {path: set(path.split(".")) - {"opdock", *".".join(SUBMODULES).split(".")} for path in paths}
    absent = [path for path, names in parts.items() if not any(names <= page for page in pages)]
    assert absent == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in public_api()))
