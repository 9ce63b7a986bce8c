"""What saved work depends on besides the model: the code that did it, and the processor."""

import contextlib
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

import xxhash
from numpy._core._multiarray_umath import __cpu_features__

from opdock._cache.digests import remembered

_LIBRARIES = "numpy", "onnx", "ml_dtypes"
_PROCESSOR_FIELDS = b"vendor_id", b"cpu family", b"model", b"stepping", b"flags", b"Features", b"CPU "


def code_digest(modules: Iterable[str]) -> str | None:
    """That of every file in these imported modules' packages. A frozen program has none."""
    places = sorted({_package_place(name) for name in modules})
    files = [list(_files(place)) for place in places]
    if not all(files):
        return None
    paths = [path for each in files for path in each]

    def digest() -> str:
        total = xxhash.xxh3_128()
        for path in map(Path, paths):
            total.update(os.fsencode(path.name) + xxhash.xxh3_128_digest(path.read_bytes()))
        return total.hexdigest()

    return remembered(places, lambda: list(map(os.stat, paths)), digest)


@cache
def interpreter() -> str:
    """Python's ABI, and the versions of the libraries that planning computes with. It imports none of them."""
    versions = []
    for name in _LIBRARIES:
        if (spec := find_spec(name)) and spec.origin:
            with contextlib.suppress(OSError):
                installed = [each for each in _listing(Path(spec.origin).parents[1]) if each.startswith(f"{name}-")]
                versions += installed or [str(Path(spec.origin).stat().st_mtime_ns)]
    return f"{sys.version} {EXTENSION_SUFFIXES} {versions}"


@cache
def processor() -> str:
    """NumPy asks the processor itself, which an emulator changes. Linux knows more of its features, and its model."""
    lines = []
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open("rb") as file:
        lines = [line for line in iter(lambda: file.readline().strip(), b"") if line.startswith(_PROCESSOR_FIELDS)]
    return f"{platform.machine()} {[name for name, has in __cpu_features__.items() if has]} {lines}"


def _package_place(module: str) -> str:
    """The outermost package that is no mere namespace, or else the module's own file."""
    parts = module.split(".")
    for count in range(1, len(parts) + 1):
        if file := getattr(package := sys.modules.get(".".join(parts[:count])), "__file__", None):
            return str(Path(file).parent) if hasattr(package, "__path__") else file
    return ""


def _files(place: str) -> Iterator[str]:
    if os.path.isfile(place):  # noqa: PTH113  # Path would take thrice the time
        yield place
    for folder, inner, names in os.walk(place):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        yield from (folder + os.sep + name for name in sorted(names))


@cache
def _listing(folder: Path) -> list[str]:
    return sorted(os.listdir(folder))  # noqa: PTH208
