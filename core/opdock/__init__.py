"""An ONNX inference runtime with onnxruntime's API: `import opdock as ort`.

Each name is imported when it is first used, because NumPy and onnx are slow to import.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from opdock import errors as errors
    from opdock._custom_op import custom_op as custom_op
    from opdock._session.binding import IOBinding as IOBinding
    from opdock._session.environment import disable_telemetry_events as disable_telemetry_events
    from opdock._session.environment import enable_telemetry_events as enable_telemetry_events
    from opdock._session.environment import get_device as get_device
    from opdock._session.environment import preload_dlls as preload_dlls
    from opdock._session.logs import set_default_logger_severity as set_default_logger_severity
    from opdock._session.logs import set_default_logger_verbosity as set_default_logger_verbosity
    from opdock._session.metadata import ModelMetadata as ModelMetadata
    from opdock._session.metadata import NodeArg as NodeArg
    from opdock._session.options import ExecutionMode as ExecutionMode
    from opdock._session.options import ExecutionOrder as ExecutionOrder
    from opdock._session.options import GraphOptimizationLevel as GraphOptimizationLevel
    from opdock._session.options import RunOptions as RunOptions
    from opdock._session.options import SessionOptions as SessionOptions
    from opdock._session.ort_value import OrtValue as OrtValue
    from opdock._session.providers import get_all_providers as get_all_providers
    from opdock._session.providers import get_available_providers as get_available_providers
    from opdock._session.restoring import restore as restore
    from opdock._session.session import InferenceSession as InferenceSession
    from opdock._session.stepping import SteppedRun as SteppedRun
    from opdock._tools.dropin.importer import install_as_onnxruntime as install_as_onnxruntime

_HOMES = {
    "ExecutionMode": "_session.options",
    "ExecutionOrder": "_session.options",
    "GraphOptimizationLevel": "_session.options",
    "IOBinding": "_session.binding",
    "InferenceSession": "_session.session",
    "ModelMetadata": "_session.metadata",
    "NodeArg": "_session.metadata",
    "OrtValue": "_session.ort_value",
    "RunOptions": "_session.options",
    "SessionOptions": "_session.options",
    "SteppedRun": "_session.stepping",
    "custom_op": "_custom_op",
    "disable_telemetry_events": "_session.environment",
    "enable_telemetry_events": "_session.environment",
    "get_all_providers": "_session.providers",
    "get_available_providers": "_session.providers",
    "get_device": "_session.environment",
    "install_as_onnxruntime": "_tools.dropin.importer",
    "preload_dlls": "_session.environment",
    "restore": "_session.restoring",
    "set_default_logger_severity": "_session.logs",
    "set_default_logger_verbosity": "_session.logs",
}

if not TYPE_CHECKING:  # a type checker would take __getattr__ to mean that every name exists
    __all__ = [*_HOMES, "errors"]

    def __getattr__(name):
        if name == "errors":
            return importlib.import_module("opdock.errors")
        if name not in _HOMES:
            raise AttributeError(f"module 'opdock' has no attribute {name!r}")
        from opdock._interrupts import uninterrupted

        with uninterrupted():  # NumPy and onnx cannot be imported again after half an import
            globals()[name] = getattr(importlib.import_module(f"opdock.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__():
        return [*__all__, "__version__"]
