"""The one part of onnxruntime's tools that optimum needs in order to run a model."""

import importlib
from typing import Any

import numpy as np

from opdock._ir.types import dtype_from_name, dtype_name, dtype_to_onnx
from opdock._session.metadata import NodeArg
from opdock._session.request import check_names
from opdock._session.session import InferenceSession
from opdock.errors import InvalidArgument, OpdockError

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class TypeHelper:
    """Translates between type strings such as "tensor(float)", and the types of NumPy, PyTorch and ONNX."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        name = ort_type.removeprefix("tensor(").removesuffix(")")
        try:
            return dtype_from_name(_NUMPY_NAMES.get(name, name)).type
        except (LookupError, TypeError, OpdockError):
            raise InvalidArgument(f"{ort_type} is not the type of a tensor.") from None

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return dtype_to_onnx(np.dtype(TypeHelper.ort_type_to_numpy_type(ort_type)))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        torch, name = importlib.import_module("torch"), np.dtype(numpy_type).name
        if not hasattr(torch, name):
            raise InvalidArgument(f"PyTorch has no type for {dtype_name(np.dtype(numpy_type))}.")
        return getattr(torch, name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type:
        return TypeHelper.ort_type_to_numpy_type(str(torch_type).removeprefix("torch.").replace("_", ""))

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_inputs())

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_outputs())

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type]:
        return {each.name: TypeHelper.ort_type_to_numpy_type(each.type) for each in _ends(ort_session)}

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {each.name: TypeHelper.ort_type_to_onnx_type(each.type) for each in _ends(ort_session)}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {each.name: TypeHelper.ort_type_to_torch_type(each.type) for each in _ends(ort_session)}


def _ends(session: InferenceSession) -> list[NodeArg]:
    return [*session.get_inputs(), *session.get_outputs()]


def _type_of(name: str, among: list[NodeArg]) -> str:
    types = {each.name: each.type for each in among}
    check_names([name], types, "input or output", types)
    return types[name]
