"""opencl-gpu: whole models on any OpenCL 1.2 device."""

import os
from collections.abc import Iterable

from opdock.plugin import Kernel, Provider, ProviderContext, ProviderSpec, ProviderUnavailable, hookimpl
from opdock_opencl.options import Options

OPDOCK_API = 2


@hookimpl
def opdock_providers() -> Iterable[ProviderSpec]:
    return [ProviderSpec("opencl-gpu", _create, "Whole models on any OpenCL device", Options)]


@hookimpl
def opdock_kernels(provider: str) -> Iterable[Kernel] | None:
    if provider != "opencl-gpu":
        return None
    from opdock_opencl.operators.registry import OPERATORS

    return OPERATORS.discover("opdock_opencl.operators")


def _create(context: ProviderContext) -> Provider:
    try:
        _import_pyopencl()
    except (ImportError, OSError) as error:
        raise ProviderUnavailable(f"it needs pyopencl, which cannot be imported ({error})") from error
    from opdock_opencl.provider import OpenCLProvider

    return OpenCLProvider(context)


def _import_pyopencl() -> None:
    """Without its caches: they need a home folder that can be written, and this provider keeps its own."""
    name, is_set = "PYOPENCL_NO_CACHE", "PYOPENCL_NO_CACHE" in os.environ
    os.environ.setdefault(name, "1")
    try:
        import pyopencl.invoker  # noqa: F401
    finally:
        if not is_set:
            os.environ.pop(name, None)
