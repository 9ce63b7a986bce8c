"""A profile as one page that needs no other file."""

import base64
import hashlib
import json
from dataclasses import asdict
from importlib.resources import files
from string import Template

from opdock._diagnostics.records import Profile

_SCRIPTS = ("common.js", "timeline.js", "graph.js", "table.js", "main.js")


def render_page(profile: Profile, title: str) -> str:
    """Text from the model is only ever JSON data, and the page's policy lets no script run but our own."""
    assets = files("opdock._diagnostics") / "assets"
    script = "\n".join((assets / name).read_text("ascii") for name in _SCRIPTS)
    return Template((assets / "page.html").read_text("ascii")).substitute(
        style=(assets / "page.css").read_text("ascii"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps({"title": title, **asdict(profile)}, separators=(",", ":")).replace("<", "\\u003c"),
    )
