"""Rows of attention weights that are NaN, which a raised Attention must treat as the model's own nodes do."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opdock._ir.graph import Node, Value
from opdock._simplify.editor import Editor
from opdock._simplify.raising import scalar


class NanGuard(NamedTuple):
    """`Where(IsNaN(weights), 0, weights)`, which PyTorch puts after the Softmax."""

    is_nan: Node
    where: Node

    @classmethod
    def on(cls, weights: Value, editor: Editor) -> NanGuard | None:
        for reader in editor.readers(weights) if editor.uses(weights) == 2 else ():
            where = editor.sole_reader(reader.outputs[0], "Where") if reader.operator == "IsNaN" else None
            if where is not None and where.inputs[2] is weights and scalar(where.inputs[1], weights) == 0:
                return cls(reader, where)
        return None

    def moved_to(self, result: Value, unguarded: Value, v: Value, editor: Editor) -> list[Node]:
        """Nodes that give `result` from the product of unguarded weights and `v`, which is the smaller tensor.

        Softmax makes all of a row NaN or none of it. Weights of 0 give 0, but NaN in a column of `v` that is not
        finite, which is also the only place where other weights give NaN.
        """
        nodes: list[Node] = []
        zeros = editor.append(nodes, "Sub", [v, v], Value(f"{result.name}/zero_values"))
        unweighted = editor.append_reduction(nodes, "ReduceSum", zeros, 2, Value(f"{result.name}/unweighted"))
        is_nan = editor.append(nodes, "IsNaN", [unguarded], Value(f"{result.name}/is_nan"))
        nodes[-1].name = self.is_nan.name
        editor.replace(self.is_nan)
        editor.replace(self.where)
        return [*nodes, replace(self.where, inputs=[is_nan, unweighted, unguarded], outputs=[result])]


def with_nan_in_hidden_rows(mask: Value, nodes: list[Node], editor: Editor) -> Value:
    """The mask with NaN for each row that is all -inf. There Softmax gives NaN, and Attention would give zeros."""
    if mask.const is not None and np.isfinite(mask.const).any(-1).all():
        return mask
    peak = editor.append_reduction(nodes, "ReduceMax", mask, (mask.rank or 0) - 1, Value(f"{mask.name}/peak"))
    zero_or_nan = editor.append(nodes, "Sub", [peak, peak], Value(f"{mask.name}/zero_or_nan"))
    return editor.append(nodes, "Add", [mask, zero_or_nan], Value(f"{mask.name}/checked"))
