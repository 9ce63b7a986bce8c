"""A Pad with zeros becomes the padding of the Conv that reads it."""

import numpy as np

from opdock._infer.elements import Elements
from opdock._ir.graph import Node
from opdock._simplify.editor import Editor, names_of


def fold_padding(editor: Editor) -> None:
    for conv in editor.nodes("Conv"):
        pad = editor.private_producer(conv.input(0), "Pad")
        weights, auto_pad = conv.constant(1), conv.attributes["auto_pad"]
        if pad is None or weights is None or auto_pad not in ("NOTSET", "VALID"):
            continue
        if not np.isfinite(weights).all():  # they make NaN of the Pad's zeros, but a Conv may skip its own
            continue
        rank = weights.ndim
        added = _spatial_zeros(pad, rank, editor.context.inference.elements)
        own = (auto_pad == "NOTSET" and conv.attributes.get("pads")) or (0,) * (2 * rank - 4)
        if added is not None and len(own) == len(added) > 0 and min(own) >= 0:
            conv.inputs[0] = pad.inputs[0]
            conv.attributes = {**conv.attributes, "auto_pad": "NOTSET", "pads": tuple(map(sum, zip(own, added)))}
            conv.origins += names_of(pad)
            editor.replace(pad)


def _spatial_zeros(pad: Node, rank: int, elements: Elements) -> tuple[int, ...] | None:
    """The Pad's amounts in Conv's form, if it only adds zeros around the spatial axes."""
    filling = pad.constant(2)
    if pad.attributes["mode"] != "constant" or pad.attributes.get("value") or pad.input(3):
        return None
    if pad.input(2) and (filling is None or filling.any()):
        return None
    amounts = pad.attributes.get("pads") or elements.numbers(pad.input(1))
    if not amounts or len(amounts) != 2 * rank or min(amounts) < 0 or any(amounts[:2] + amounts[rank : rank + 2]):
        return None
    return amounts[2:rank] + amounts[rank + 2 :]
