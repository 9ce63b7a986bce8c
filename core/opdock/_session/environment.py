"""onnxruntime's process-wide functions that have little or nothing to do here."""

from typing import Any


def get_device() -> str:
    """Always "CPU". Clients take "GPU" to mean that CUDAExecutionProvider exists."""
    return "CPU"


def disable_telemetry_events() -> None:
    """No effect: opdock has no telemetry."""


def enable_telemetry_events() -> None:
    """No effect: opdock has no telemetry."""


def preload_dlls(*args: Any, **kwargs: Any) -> None:
    """No effect: each provider loads its own libraries."""
