"""The files of an export."""

import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from opdock_webnn.export.ownership import Pieces, write_export
from opdock_webnn.export.script import Blob


def write_folder(folder: Path, script: str, weights: Blob, sample: Mapping[str, Any], sample_data: Blob) -> None:
    page = files("opdock_webnn.export") / "page"
    contents: dict[str, Pieces] = {
        "model.js": lambda: [script.encode("ascii")],
        "weights.bin": weights.pieces,
        "sample.json": lambda: [json.dumps(sample, indent=2).encode("ascii")],
        "sample.bin": sample_data.pieces,
        "index.html": lambda: [(page / "index.html").read_bytes()],
        "check.js": lambda: [(page / "check.js").read_bytes()],
    }
    write_export(folder, contents)
