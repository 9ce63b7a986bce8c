"""A decoder's cache grows with every token, so no node that raising adds may read it."""

from opdock._ir.graph import Value
from opdock._simplify.editor import Editor


def appended(x: Value, editor: Editor) -> Value | None:
    """The keys or values that this run adds, if `x` is an input with those after it."""
    concat = editor.producer(x, "Concat")
    if concat is None or len(concat.operands) != 2 or concat.attributes["axis"] not in (2, -2):
        return None
    past, new = concat.operands
    return new if past in editor.inputs and past.const is None else None
