"""Cases of the matrix products."""

from opdock._tools.testing.cases.draw import Case, Draw, builds, case

_LONG = 203  # more than one block of rows or of depth
_EQUATIONS = (
    *("ij,jk->ik", "bij, bjk -> bki", "...ij,...jk", "ij,jk,kb", "i,j", "i,i"),
    *("bij,bkj->bik", "bij,ikj->bik", "ij,j->i", "ij,i", "bi,bi->b", "ij,kb->jk", "...ij,jk->k..."),
    *("ii->i", "ii", "ij->", "jI", "...i->..."),
)


def factors(draw: Draw) -> tuple[list[int], list[int]]:
    """The shapes of two operands of MatMul: vectors, matrices, or batches that broadcast."""
    sizes = [draw.size(5), draw.size(), draw.size()]
    depth, rows, columns = [draw.pick(size, size, size, _LONG) for size in sizes] if draw.ragged else sizes
    batch = draw.integers(draw.integer(0, 4 if draw.ragged else 2), 1, 3)
    a = draw.pick([depth], [*batch, rows, depth], *[[*draw.broadcastable(batch), rows, depth]] * 2)
    return a, draw.pick([depth], [depth, columns], *[[*draw.broadcastable(batch), depth, columns]] * 2)


@builds("MatMul", sums=True)
def _(draw: Draw) -> Case:
    return case(*map(draw.tensor, factors(draw)))


@builds("Gemm", sums=True)
def _(draw: Draw) -> Case:
    depth, rows, columns, trans_a, trans_b = draw.size(), draw.size(), draw.size(), *draw.integers(2, 0, 1)
    a, b = draw.tensor([rows, depth][:: 1 - 2 * trans_a]), draw.tensor([depth, columns][:: 1 - 2 * trans_b])
    c = draw.tensor(draw.broadcastable([rows, columns]))
    alpha, beta = (draw.pick(None, 2.0, 0.0 if "int" in draw.type_name else -0.5) for _ in range(2))
    c = draw.maybe(c) if draw.version >= 11 else c
    return case(a, b, c, transA=trans_a, transB=trans_b, alpha=alpha, beta=beta, broadcast=draw.option("broadcast", 1))


@builds("GroupedMatMul", sums=True)
def _(draw: Draw) -> Case:
    rows, picks, depth, columns, transposed = draw.size(), draw.count(), draw.size(), draw.size(), draw.integer(0, 1)
    weights = draw.tensor([3, *[depth, columns][:: 1 - 2 * transposed]])
    groups, bias = draw.index_type(draw.rng.integers(0, 3, [rows, picks])), draw.maybe(draw.tensor([3, columns]))
    return case(draw.tensor([rows, depth]), weights, groups, bias, transB=transposed)


@builds("Einsum", sums=True)
def _(draw: Draw) -> Case:
    equation = draw.pick(*_EQUATIONS)
    sizes = {letter: draw.size() if letter in "ijk" else draw.count() for letter in "ijkbI."}
    terms = equation.replace(" ", "").replace("...", "..").split("->")[0].split(",")
    return case(*(draw.tensor([sizes[letter] for letter in term]) for term in terms), equation=equation)


@builds("Det")
def _(draw: Draw) -> Case:
    batch, size = draw.pick([], [draw.count()]), draw.count()
    return case(draw.tensor([*batch, size, size]))
