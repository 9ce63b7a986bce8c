"""Python imports this as it starts, because `opdock exec` has put this folder on PYTHONPATH."""

import contextlib
import importlib
import sys
from pathlib import Path

with contextlib.suppress(ImportError):  # a child may be another Python, which has no opdock
    from opdock._tools.dropin.importer import install_as_onnxruntime

    install_as_onnxruntime()

# Step aside for the sitecustomize that this one hides, if there is one.
sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
_this = sys.modules.pop("sitecustomize")
try:
    importlib.import_module("sitecustomize")
except ModuleNotFoundError as error:
    if error.name != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
