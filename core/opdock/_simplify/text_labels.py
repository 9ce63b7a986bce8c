"""A classifier whose labels are text becomes one that gives their positions, and a Gather.

A provider that has no strings can then run the model, and only the lookup is left to the host.
"""

from dataclasses import replace

import numpy as np

from opdock._ir.graph import Value
from opdock._ir.types import TensorType
from opdock._simplify.draft import Draft
from opdock._simplify.editor import Editor

_INTEGER_LABELS = {
    "ai.onnx.ml.LinearClassifier": "classlabels_ints",
    "ai.onnx.ml.TreeEnsembleClassifier": "classlabels_int64s",
}


def look_up_text_labels(editor: Editor) -> None:
    for node in editor.nodes(*_INTEGER_LABELS) if "" in editor.context.opsets else ():
        attributes, integers, label = dict(node.attributes), _INTEGER_LABELS[node.operator], node.results[0]
        texts = attributes.pop("classlabels_strings", ())
        if texts and not attributes.get(integers):
            positions = Value(f"{label.name}/position", TensorType(np.dtype(np.int64), label.shape))
            attributes[integers] = tuple(range(len(texts)))
            if copy := editor.sole_reader(label, "Identity"):  # exporters add one, and the host would have to run it
                editor.replace(copy)
            draft = Draft(editor, (copy or node).results[0])
            draft.nodes.append(replace(node, outputs=[positions, *node.outputs[1:]], attributes=attributes))
            table = Value.constant(f"{label.name}/texts", np.array(texts, object))
            draft.replace(node, draft.op("Gather", table, positions))
