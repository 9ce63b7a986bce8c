"""Only a real onnxruntime that shares this folder ever imports this.

Its package hides the stand-in's `onnxruntime.py`, and this package in turn hides the module that it imports first.
"""

from importlib.metadata import distributions
from pathlib import Path


def _advice() -> str:
    site = Path(__file__).parents[3]
    files = {each: map(str, each.files or ()) for each in distributions(path=[str(site)])}
    names = " ".join(sorted({each.name for each in files if "onnxruntime/__init__.py" in files[each]}))
    problem = f"Both {names or 'the real onnxruntime'} and opdock's stand-in for it are installed in {site}."
    if not names:
        return f"{problem} No package owns the former's files, so delete {site / 'onnxruntime'} and reinstall one."
    if "onnxruntime" in names.split():
        return f"{problem} Repeat `pip uninstall {names}` until none is left, and then install the one that you want."
    return f"{problem} To use opdock, run `pip uninstall {names}`. To use {names}, run `pip uninstall onnxruntime`."


raise ImportError(_advice())
