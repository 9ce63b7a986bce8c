"""`import onnxruntime` under plain Python."""

import abc
import importlib.metadata
import os
import sys
from typing import Optional

import onnxruntime
import pytest

import opdock


def test_it_is_opdock_with_onnxruntimes_version():
    assert issubclass(onnxruntime.InferenceSession, opdock.InferenceSession)
    assert onnxruntime.capi.onnxruntime_pybind11_state.NoSuchFile is opdock.errors.NoSuchFile
    assert importlib.metadata.version("onnxruntime") == f"{onnxruntime.__version__}+opdock"


@pytest.mark.parametrize(
    "start",
    [
        "import onnxruntime.capi._pybind_state",
        """import importlib.util, sys
spec = importlib.util.find_spec("onnxruntime")
spec.loader = importlib.util.LazyLoader(spec.loader)
onnxruntime = sys.modules["onnxruntime"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(onnxruntime)""",
    ],
    ids=["a submodule first", "lazily"],
)
def test_a_child_gets_it_however_it_imports(python, start):
    done = python(f"{start}\nprint(onnxruntime.get_build_info())")
    assert "opdock" in done.stdout, done.stderr


def test_a_warm_start_imports_no_more_than_opdocks(python, recognizer):
    code = """if True:
        import sys, numpy as np, onnxruntime
        session = onnxruntime.InferenceSession(sys.argv[1], providers=onnxruntime.get_available_providers())
        print(session.run(None, {"x": np.ones((1, 3, 112, 112), np.float32)})[0][0, 0])
        print(*{"onnx", "ml_dtypes", "llvmlite.binding"} & sys.modules.keys())
    """
    python(code, recognizer)
    result, *imported = python(code, recognizer).stdout.split()
    is_linked_directly = sys.platform == "linux" and os.uname().machine == "x86_64"
    assert (float(result), imported) == (3 * 112 * 112, [] if is_linked_directly else ["llvmlite.binding"])


def test_the_tools_can_be_mentioned_and_using_one_says_what_to_install():
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic
    from onnxruntime.quantization.registry import QDQRegistry
    from onnxruntime.transformers import float16

    class Reader(CalibrationDataReader, abc.ABC):
        kind: Optional[QuantType] = QuantType.QInt8  # noqa: UP045
        operators = tuple(QDQRegistry.keys())

    assert Reader.kind == QuantType.QInt8 != QuantType.QUInt8
    for use in quantize_dynamic, Reader, float16.convert_float_to_float16, lambda: QDQRegistry["Conv"]:
        with pytest.raises(ImportError, match=r"pip install onnxruntime===1\.32\.0.*opdock exec"):
            use()
