"""An ONNX inference runtime with onnxruntime's API: `import opdock as ort`."""

from opdock._session.options import SessionOptions
from opdock._session.providers import get_available_providers
from opdock._session.session import InferenceSession

__all__ = ["InferenceSession", "SessionOptions", "get_available_providers"]
