"""Reading the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_BLOCK = r"^```(?:{})\n(.*?)^```"


def page(name):
    """The text of a page, by its path from the root."""
    return (ROOT / name).read_text("utf-8")


def blocks(text, languages="python"):
    return re.findall(_BLOCK.format(languages), text, re.MULTILINE | re.DOTALL)


def prose(text):
    """The text without its fenced blocks."""
    return re.sub(_BLOCK.format(r"\w*"), "", text, flags=re.MULTILINE | re.DOTALL)


def run_examples(name):
    """Run a page's examples in order, as one script, and give the names that they define."""
    names = {}
    for number, code in enumerate(blocks(page(name)), 1):
        exec(compile(code, f"{name}, example {number}", "exec"), names)
    return names
