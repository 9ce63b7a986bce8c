"""onnxruntime's own operators, which published models carry. Most are said in standard operators, for all providers."""

import importlib
import pkgutil
from collections.abc import Sequence

from opdock.plugin import Schema
from opdock_numpy.microsoft.declaration import SCHEMAS


def all_schemas() -> Sequence[Schema]:
    """Import every module of this package, and with them their schemas."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return SCHEMAS
