"""onnxruntime's process-wide functions that have little or nothing to do here."""

from typing import Any

API_VERSION = "1.32.0"
"""The release of onnxruntime whose API opdock follows."""


def get_build_info() -> str:
    from importlib.metadata import version

    return f"ORT Build Info: runtime=opdock {version('opdock')}, api={API_VERSION}, build type=Release"


def get_device() -> str:
    """Always "CPU". Clients take "GPU" to mean that CUDAExecutionProvider exists."""
    return "CPU"


def disable_telemetry_events() -> None:
    """No effect: opdock has no telemetry."""


def enable_telemetry_events() -> None:
    """No effect: opdock has no telemetry."""


def preload_dlls(*args: Any, **kwargs: Any) -> None:
    """No effect: each provider loads its own libraries."""
