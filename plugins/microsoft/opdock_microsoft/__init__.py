"""onnxruntime's own operators, which published models carry. Most are said in standard operators, for all providers."""

from collections.abc import Iterable

from opdock.plugin import Schema, hookimpl

OPDOCK_API = 2


@hookimpl
def opdock_schemas() -> Iterable[Schema]:
    from opdock_microsoft.declaration import OPERATORS

    return OPERATORS.discover(__name__).schemas
