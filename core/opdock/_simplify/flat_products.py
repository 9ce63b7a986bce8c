"""A matrix product between two Reshapes is done on the result's own axes, so that what follows it can be fused."""

from opdock._infer.sizes import same_unless_zero
from opdock._ir.graph import Node, Value
from opdock._simplify.draft import Draft
from opdock._simplify.editor import Editor, names_of


def unflatten_products(editor: Editor) -> None:
    for reshape in editor.nodes("Reshape"):
        product = editor.inner_producer(reshape.input(0), "Gemm", "MatMul")
        flatten = product and editor.producer(product.input(0), "Reshape", "Flatten")
        if product is None or flatten is None or flatten.constant(0) is not None:
            continue
        if not _is_plain(product) or not _splits_only_rows(reshape, editor):
            continue
        draft, weights = Draft(editor, reshape.results[0]), product.operands[1]
        if product.attributes.get("transB"):
            weights = draft.op("Transpose", weights)
        y = draft.op("MatMul", _unflattened(flatten, reshape, draft), weights)
        draft.nodes[-1].name, draft.nodes[-1].origins = product.name, (*product.origins, *names_of(reshape))
        draft.replace(reshape, y if len(product.operands) == 2 else draft.op("Add", y, product.operands[2]))


def _is_plain(product: Node) -> bool:
    """Whether it is rows of a known length times a matrix, plus the same for each row."""
    (rows, weights, *bias), get = product.operands, product.attributes.get
    if get("transA") or get("alpha", 1) != 1 or get("beta", 1) != 1 or (get("transB") and weights.const is None):
        return False
    if rows.shape is None or (rows.rank, weights.rank) != (2, 2) or not isinstance(rows.shape[1], int):
        return False
    return rows.shape[1] > 0 and all(each.shape is not None and each.shape[:-1] in ((), (1,)) for each in bias)


def _splits_only_rows(reshape: Node, editor: Editor) -> bool:
    target = editor.context.inference.elements.of(reshape.input(1)) or ()
    before, after = reshape.operands[0].shape or (None,), reshape.results[0].shape or (None,)
    return len(target) > 2 and 0 not in target and isinstance(after[-1], int) and after[-1] == before[-1] != 0


def _unflattened(flatten: Node, reshape: Node, draft: Draft) -> Value:
    source, rows, depth = flatten.operands[0], flatten.results[0], (flatten.results[0].shape or ())[1]
    wanted = (*(reshape.results[0].shape or ())[:-1], depth)
    if source.shape and len(source.shape) == len(wanted) and all(map(same_unless_zero, source.shape, wanted)):
        return source
    front = draft.op("Gather", reshape.operands[1], draft.integers(range(len(wanted) - 1)))
    return draft.op("Reshape", rows, draft.op("Concat", front, draft.integers([depth]), axis=0), **reshape.attributes)
