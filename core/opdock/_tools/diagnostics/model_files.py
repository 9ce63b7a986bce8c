"""The files that a model consists of."""

import os
from pathlib import Path, PureWindowsPath

import onnx

from opdock._load.tensors import external_locations


def model_files(path: Path, model: onnx.ModelProto) -> dict[Path, str]:
    """The model's file and those of its external data, each with words for what it is."""
    return {**{path.parent / each: "the model's external data" for each in data_locations(model)}, path: "the model"}


def data_locations(model: onnx.ModelProto) -> set[str]:
    return {PureWindowsPath(os.fsdecode(location)).as_posix() for location in external_locations(model)}
