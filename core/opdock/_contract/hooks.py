"""The hooks that a plugin may implement. They are called at set-up, never during a run."""

from collections.abc import Iterable

import pluggy

from opdock._contract.kernels import Kernel
from opdock._contract.provider import ProviderSpec
from opdock._ir.schema import Schema

API_VERSION = 2
"""The newest plugin API that this core serves. A plugin states the one it needs as `OPDOCK_API`."""

hookspec = pluggy.HookspecMarker("opdock")
hookimpl = pluggy.HookimplMarker("opdock")


@hookspec
def opdock_providers() -> Iterable[ProviderSpec] | None:
    """Offer providers."""


@hookspec
def opdock_kernels(provider: str) -> Iterable[Kernel] | None:
    """Offer kernels to the named provider, which may be another plugin's."""


@hookspec
def opdock_schemas() -> Iterable[Schema] | None:
    """Offer schemas for operators that onnx lacks."""
