"""The modules of onnxruntime that opdock answers for. Each name is imported when it is first used."""

import importlib
from types import ModuleType

import opdock
from opdock._lazy import lazy_names
from opdock._session.environment import API_VERSION

ROOT = "onnxruntime"
TOOLS = ("datasets", "quantization", "tools", "transformers")
"""The subpackages that are the real package's own, in pure Python."""

_API = {
    **opdock._HOMES,
    "_session.as_onnxruntime": "InferenceSession OrtEpAssignedNode OrtEpAssignedSubgraph get_available_providers",
    "_session.hardware": """OrtAllocatorType OrtDevice OrtDeviceMemoryType OrtDeviceVendorId OrtEpDevice
        OrtExecutionProviderDevicePolicy OrtHardwareDevice OrtHardwareDeviceType OrtMemType OrtMemoryInfo
        OrtMemoryInfoDeviceType get_ep_devices""",
    "_tools.dropin.native": """AdapterFormat LoraAdapter ModelCompiler OrtArenaCfg SessionIOBinding SparseTensor
        create_and_register_allocator create_and_register_allocator_v2 get_version_string has_collective_ops
        print_debug_info register_execution_provider_library set_default_logger_callback set_global_thread_pool_sizes
        set_seed unregister_execution_provider_library""",
}
_WRAPPER = {
    **_API,
    "_session.hardware": f"{_API['_session.hardware']} get_ort_device_type",
    "_tools.dropin.native": f"{_API['_tools.dropin.native']} Session",
}
_NATIVE = {
    **_API,
    "errors": """DeviceReset EPFail EngineError Fail InvalidArgument InvalidGraph InvalidProtobuf ModelLoadCanceled
        ModelLoaded ModelRequiresCompilation NoModel NoSuchFile NotFound NotImplemented RuntimeException""",
    "_tools.dropin.native": f"{_API['_tools.dropin.native']} get_default_session_options",
    "_tools.dropin.quantizers": """quantize_matmul_2bits quantize_matmul_4bits quantize_matmul_8bits
        quantize_matmul_bnb4 quantize_qdq_matmul_2bits quantize_qdq_matmul_4bits""",
}
_CAPI = {
    f"{ROOT}.capi": {},
    f"{ROOT}.capi._pybind_state": _NATIVE,
    f"{ROOT}.capi.build_and_package_info": {},
    f"{ROOT}.capi.onnxruntime_inference_collection": _WRAPPER,
    f"{ROOT}.capi.onnxruntime_pybind11_state": _NATIVE,
}
SERVED = {
    ROOT: _API,
    f"{ROOT}.backend": {"backend": "is_compatible prepare run run_model run_node supports_device"},
    **_CAPI,
}
"""For each module, the names that it takes from each of opdock's. Of two homes the later counts."""


def fill(module: ModuleType) -> None:
    names = vars(module)
    names["__all__"], names["__getattr__"], names["__dir__"] = lazy_names(names, SERVED[module.__name__])
    if module.__name__ in (ROOT, f"{ROOT}.capi.build_and_package_info"):
        names.update(__version__=API_VERSION, package_name=ROOT)
    if module.__name__ == ROOT:
        names.update(version=API_VERSION, cuda_version="")
        for name in _CAPI:  # onnxruntime imports them itself, and programs rely on it
            importlib.import_module(name)
