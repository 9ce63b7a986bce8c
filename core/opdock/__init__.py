"""An ONNX inference runtime with onnxruntime's API: `import opdock as ort`.

Each name is imported when it is first used, because NumPy and onnx are slow to import.
"""

from typing import TYPE_CHECKING

from opdock._lazy import lazy_names

__version__ = "0.1.0"

_HOMES = {
    "_custom_op": "custom_op",
    "_session.binding": "IOBinding",
    "_session.environment": "disable_telemetry_events enable_telemetry_events get_build_info get_device preload_dlls",
    "_session.hardware": "OrtDevice",
    "_session.logs": "set_default_logger_severity set_default_logger_verbosity",
    "_session.metadata": "ModelMetadata NodeArg",
    "_session.options": "ExecutionMode ExecutionOrder GraphOptimizationLevel RunOptions SessionOptions",
    "_session.ort_value": "OrtValue copy_tensors",
    "_session.providers": "get_all_providers get_available_providers",
    "_session.restoring": "restore",
    "_session.session": "InferenceSession",
    "_session.stepping": "SteppedRun",
    "_tools.dropin.importer": "install_as_onnxruntime",
    "errors": "errors",
}

if TYPE_CHECKING:  # which would take __getattr__ to mean that every name exists
    from opdock import errors as errors
    from opdock._custom_op import custom_op as custom_op
    from opdock._session.binding import IOBinding as IOBinding
    from opdock._session.environment import disable_telemetry_events as disable_telemetry_events
    from opdock._session.environment import enable_telemetry_events as enable_telemetry_events
    from opdock._session.environment import get_build_info as get_build_info
    from opdock._session.environment import get_device as get_device
    from opdock._session.environment import preload_dlls as preload_dlls
    from opdock._session.hardware import OrtDevice as OrtDevice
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
    from opdock._session.ort_value import copy_tensors as copy_tensors
    from opdock._session.providers import get_all_providers as get_all_providers
    from opdock._session.providers import get_available_providers as get_available_providers
    from opdock._session.restoring import restore as restore
    from opdock._session.session import InferenceSession as InferenceSession
    from opdock._session.stepping import SteppedRun as SteppedRun
    from opdock._tools.dropin.importer import install_as_onnxruntime as install_as_onnxruntime
else:
    __all__, __getattr__, __dir__ = lazy_names(globals(), _HOMES)
