"""The files that a model consists of."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx


def model_files(path: Path, locations: Iterable[str]) -> dict[Path, str]:
    """The model's file and those of its external data, each with words for what it is."""
    return {**{path.parent / _portable(each): "the model's external data" for each in locations}, path: "the model"}


def data_locations(model: onnx.ModelProto) -> set[str]:
    from opdock._load.tensors import external_locations

    return set(map(_portable, external_locations(model)))


def _portable(location: str) -> str:
    return PureWindowsPath(os.fsdecode(location)).as_posix()
