"""One text for all the code and hardware that cached work may depend on."""

from opdock import _plugins


def fingerprint() -> str | None:
    """It covers the files of opdock and of every plugin, Python, NumPy, onnx and the processor.

    It is None in a frozen program, whose code is in no file.
    """
    return _plugins.installed().fingerprint
