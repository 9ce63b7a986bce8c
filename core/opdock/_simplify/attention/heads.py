"""The queries, keys and values as Attention takes them: [batch, heads, length, depth], with nothing copied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opdock._infer.sizes import same_unless_zero
from opdock._ir.graph import Node, Value
from opdock._ir.types import Shape
from opdock._simplify.draft import Draft
from opdock._simplify.editor import Editor, names_of

_MOST_HEADS = 4096


class Heads(NamedTuple):
    q: Value
    k: Value
    v: Value
    served_by: Sequence[int] = ()
    """If heads of `q` share those of `k` and `v`, the one that each of them reads."""
    origins: tuple[str, ...] = ()
    """The nodes that repeated them."""

    @property
    def scores_shape(self) -> Shape:
        return *_dims(self.q)[:3], _dims(self.k)[2]

    def repeated(self, x: Value, draft: Draft) -> Value:
        """A tensor with the heads of the keys, for each head of the queries."""
        return draft.op("Gather", x, draft.integers(self.served_by), axis=1) if self.served_by else x

    def weighed_by_zeros(self, draft: Draft) -> Value:
        """The result for weights of 0: that is 0, but NaN in each column of the values that is not finite.

        The values may be a long cache. Taking their mean first reads them once, and writes nothing of their size.
        """
        mean = self.repeated(draft.on_axes("ReduceMean", self.v, 2), draft)
        return draft.op("Sub", mean, mean)


def swapped(x: Value, draft: Draft) -> Value:
    """`x` with its last two axes swapped. If the model has just swapped them, that is what it started from."""
    editor, (*front, rows, columns) = draft.editor, range(len(_dims(x)))
    order, wanted = (*front, columns, rows), (*_dims(x)[:-2], *_dims(x)[:-3:-1])
    if (transpose := editor.producer(x, "Transpose")) and transpose.attributes.get("perm") == order:
        return transpose.operands[0]
    # torch.export's SDPA merges the heads into the batch for this.
    split = editor.producer(x, "Reshape")
    transpose = split and editor.producer(split.input(0), "Transpose")
    merge = transpose and editor.producer(transpose.input(0), "Reshape")
    if transpose and merge and transpose.attributes.get("perm") == (0, 2, 1):
        source, merged = merge.operands[0], merge.results[0]
        if _same(_dims(source), wanted) and _same(_dims(merged)[1:], wanted[-2:]):
            return source
    return draft.op("Transpose", x, perm=order)


def matched_heads(q: Value, k: Value, v: Value, draft: Draft) -> Heads:
    """MatMul broadcasts the heads, and Attention does not. An Expand does it where the sizes are not known to agree."""
    keys, values = (_Repetition.giving(x, draft.editor) for x in (k, v))
    if keys and values and (keys.heads, keys.group) == (values.heads, values.group):
        k, v = (_with_heads(each.source, keys.heads, draft) for each in (keys, values))
        served_by = [head for head in range(keys.heads) for _ in range(keys.group)]
        return Heads(_with_heads(q, len(served_by), draft), k, v, served_by, names_of(*keys.nodes, *values.nodes))
    counts = [_dims(x)[1] for x in (q, k, v)]
    if counts[1:] == [1, 1]:
        return Heads(q, k, v)
    if known := next((count for count in counts if isinstance(count, int) and count > 1), None):
        return Heads(_with_heads(q, known, draft), _with_heads(k, known, draft), _with_heads(v, known, draft))
    k = _with_heads_of(k, v, draft)
    return Heads(_with_heads_of(q, k, draft), k, _with_heads_of(v, k, draft))


class _Repetition(NamedTuple):
    """Unsqueeze, Expand and Reshape, which give each head several times in a row."""

    source: Value
    heads: int
    group: int
    nodes: Sequence[Node]

    @classmethod
    def giving(cls, x: Value, editor: Editor) -> _Repetition | None:
        merge = editor.producer(x, "Reshape")
        spread = merge and editor.producer(merge.input(0), "Expand", "Tile")
        insert = spread and editor.producer(spread.input(0), "Unsqueeze", "Reshape")
        if not (merge and spread and insert):
            return None
        source, single, several = (_dims(node.operands[0]) for node in (insert, spread, merge))
        if (len(source), len(several)) != (4, 5) or not _same(single, (*source[:2], 1, *source[2:])):
            return None
        batch, heads, group, *rest = several
        if not isinstance(heads, int) or not isinstance(group, int) or not _same(_dims(x)[1:], (heads * group, *rest)):
            return None
        if not 1 < heads * group <= _MOST_HEADS:
            return None
        is_plain = heads == source[1] or spread.op_type == "Expand"  # which only stretches a single head
        if not is_plain or not _same((batch, *rest), (source[0], *source[2:])):
            return None
        return cls(insert.operands[0], heads, group, [insert, spread, merge])


def _with_heads(x: Value, count: int, draft: Draft) -> Value:
    return x if _dims(x)[1] == count else draft.op("Expand", x, draft.integers([count, 1, 1]))


def _with_heads_of(x: Value, other: Value, draft: Draft) -> Value:
    if _dims(other)[1] == 1 or same_unless_zero(_dims(x)[1], _dims(other)[1]):
        return x
    return draft.op("Expand", x, draft.op("Concat", draft.sizes(other, [1]), draft.integers([1, 1]), axis=0))


def _dims(x: Value) -> Shape:
    return x.shape or ()


def _same(one: Shape, other: Shape) -> bool:
    return len(one) == len(other) and all(map(same_unless_zero, one, other))
