"""opdock, under the name onnxruntime."""

import importlib
import sys

import opdock

# opdock makes the module. This one takes on its names, since another thread or a lazy importer may already hold it.
_this = sys.modules.pop(__name__)
opdock.install_as_onnxruntime()
vars(_this).update(vars(importlib.import_module(__name__)))
sys.modules[__name__] = _this
