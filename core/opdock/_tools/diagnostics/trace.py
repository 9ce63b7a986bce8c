"""Telling a trace of ours from other JSON."""

import re
from typing import BinaryIO

# onnxruntime's own traces hold the same fields, but have each event on one line.
_OPENING = re.compile(
    rb'\[\s+\{\s+"cat": "Session",\s+(?:"\w+": \d+,\r?\n)+"ph": "X",\s+"name": "session_initialization"'
)


def is_trace(file: BinaryIO) -> bool:
    return _OPENING.match(file.read(1024)) is not None
