"""A profile as one page that needs no other file."""

import base64
import hashlib
import json
import os
from dataclasses import asdict
from importlib.resources import files
from string import Template
from typing import BinaryIO

from opdock._tools.diagnostics.records import Profile

_SCRIPTS = ("common.js", "timeline.js", "graph.js", "table.js", "main.js")


def render_page(profile: Profile, title: str) -> str:
    """Text from the model is only ever JSON data, and the page's policy lets no script run but our own."""
    assets = files("opdock._tools.diagnostics") / "assets"
    script = "\n".join((assets / name).read_text("ascii") for name in _SCRIPTS)
    return Template((assets / "page.html").read_text("ascii")).substitute(
        style=(assets / "page.css").read_text("ascii"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps({"title": title, **asdict(profile)}, separators=(",", ":")).replace("<", "\\u003c"),
    )


def is_page(file: BinaryIO) -> bool:
    """Whether `render_page` wrote the file, in this release or another."""
    head = file.read(512)
    file.seek(max(0, file.seek(0, os.SEEK_END) - 64))
    return (
        head.startswith(b"<!doctype html>")
        and all(part in head for part in (b"script-src 'sha256-", b"<title>opdock profile</title>"))
        and b"".join(file.read().split()).endswith(b"</script></body></html>")
    )
