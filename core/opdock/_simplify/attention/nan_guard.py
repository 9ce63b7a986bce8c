"""`Where(IsNaN(weights), 0, weights)`, which PyTorch puts after the Softmax."""

from __future__ import annotations

from typing import NamedTuple

from opdock._ir.graph import Node, Value
from opdock._simplify.attention.heads import Heads
from opdock._simplify.draft import Draft
from opdock._simplify.editor import Editor
from opdock._simplify.raising import scalar


class NanGuard(NamedTuple):
    is_nan: Node
    where: Node

    @classmethod
    def on(cls, weights: Value, editor: Editor) -> NanGuard | None:
        readers = editor.content_readers(weights)
        for reader in readers if len(readers) == 2 else ():
            where = editor.sole_content_reader(reader.results[0], "Where") if reader.operator == "IsNaN" else None
            if where is not None and where.inputs[2] is weights and scalar(where.inputs[1], weights) == 0:
                return cls(reader, where)
        return None

    def applied_to(self, unguarded: Value, heads: Heads, draft: Draft) -> Value:
        """The result, from the product of unguarded weights and the values.

        Softmax makes all of a row NaN or none of it. Weights of 0 give NaN in a column of the values that is not
        finite, which is also the only place where other weights give NaN.
        """
        return draft.copy(self.where, draft.copy(self.is_nan, unguarded), heads.weighed_by_zeros(draft), unguarded)
