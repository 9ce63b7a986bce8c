"""Einsum as views, sums, and a matrix product for each operand after the first."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from opdock.toolkit._operators.declare import operator
from opdock.toolkit._recording.epilogues import Epilogue
from opdock.toolkit._recording.sizes import coincide, sample
from opdock.toolkit._recording.tensors import Tensor
from opdock.toolkit._recording.trace import Trace

_Label = str | int
"""A letter, or one of the axes of the ellipsis, counted from its end."""


class _Term(NamedTuple):
    """A tensor with a different label for each axis. An axis of size 1 is left out, since it broadcasts."""

    x: Tensor
    labels: Sequence[_Label]

    def arranged(self, labels: Sequence[_Label]) -> Tensor:
        """The axes in this order, with a size of 1 for a label that it lacks."""
        axes = {label: (size, stride) for label, size, stride in zip(self.labels, self.x.shape, self.x.strides)}
        layout = [axes.get(label, (1, 1)) for label in labels]
        return self.x.restrided([size for size, _ in layout], [stride for _, stride in layout])


@operator("Einsum", needs=["product", "reduction"])
def einsum(trace: Trace, *operands: Tensor, equation: str) -> Tensor:
    inputs, output = _parsed(equation, [x.rank for x in operands])
    terms = list(map(_term, operands, inputs))
    if len(terms) == 1:
        return _summed(trace, terms[0], output).arranged(output)
    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=partial(_result_size, terms, output))
        needed, (a, b) = _needed_after(terms, output, pair), (terms[at] for at in pair)
        for label in a.labels:
            if label in b.labels and a.arranged([label]).shape != b.arranged([label]).shape:
                raise ValueError("the operands differ in the size of an axis that they share")
        a, b = _summed(trace, a, [*needed, *b.labels]), _summed(trace, b, [*needed, *a.labels])
        terms = [*(term for at, term in enumerate(terms) if at not in pair), _product(trace, a, b, needed)]
    return terms[0].arranged(output)


def _needed_after(terms: Sequence[_Term], output: Sequence[_Label], pair: tuple[int, int]) -> list[_Label]:
    """The labels of a pair's product."""
    later = (label for at, term in enumerate(terms) if at not in pair for label in term.labels)
    return [label for label in dict.fromkeys([*output, *later]) if any(label in terms[at].labels for at in pair)]


def _result_size(terms: Sequence[_Term], output: Sequence[_Label], pair: tuple[int, int]) -> int:
    sizes = {label: sample(size) for at in pair for label, size in zip(terms[at].labels, terms[at].x.shape)}
    return math.prod(sizes[label] for label in _needed_after(terms, output, pair))


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[list[_Label]], list[_Label]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(ranks):
        raise ValueError(f"the equation {equation!r} does not suit {len(ranks)} operands")
    inputs = [_labels(term, rank - len(term.replace("...", ""))) for term, rank in zip(terms, ranks)]
    if list(map(len, inputs)) != list(ranks):
        raise ValueError(f"the equation {equation!r} does not suit operands of the ranks {list(ranks)}")
    every = [label for labels in inputs for label in labels]
    spread = {label for label in every if isinstance(label, int)}
    if not arrow:
        right = "..." + "".join(sorted(label for label in every if isinstance(label, str) and every.count(label) == 1))
    output = _labels(right, len(spread))
    if len(set(output)) < len(output) or not spread <= set(output) <= set(every):
        raise ValueError(f"the output of {equation!r} repeats a label, has an unknown one, or lacks the ellipsis")
    return inputs, output


def _labels(term: str, spread: int) -> list[_Label]:
    """`spread` is how many axes an ellipsis stands for."""
    front, ellipsis, back = term.partition("...")
    if not re.fullmatch("[A-Za-z]*", front + back):
        raise ValueError(f"the term {term!r} has a label that is not a letter")
    return [*front, *range(-spread if ellipsis else 0, 0), *back]


def _term(x: Tensor, labels: Sequence[_Label]) -> _Term:
    """A repeated label is a diagonal, whose stride is the sum of the axes'."""
    sizes, strides = dict[_Label, int](), dict[_Label, int]()
    for label, size, stride in zip(labels, x.shape, x.strides):
        if sizes.setdefault(label, size) != size:
            raise ValueError(f"the axes with the label {label!r} differ in size")
        strides[label] = strides.get(label, 0) + stride
    kept = [label for label, size in sizes.items() if not coincide(size, 1)]
    return _Term(x.restrided([sizes[label] for label in kept], [strides[label] for label in kept]), kept)


def _summed(trace: Trace, term: _Term, needed: Collection[_Label]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    kept = [label for label in term.labels if label in needed]
    return _Term(_Term(trace.reduce("sum", term.x, axes), term.labels).arranged(kept), kept)


def _product(trace: Trace, a: _Term, b: _Term, output: Sequence[_Label]) -> _Term:
    depth = [label for label in a.labels if label not in output]
    batch = [label for label in output if label in a.labels and label in b.labels]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not columns or (rows and output.index(rows[-1]) > output.index(columns[-1])):
        a, b, rows, columns = b, a, columns, rows  # the columns are to be many, and dense in the output
    # Packing a matrix does not pay for a single row, unless its columns are dense already.
    if not depth or not columns or (not rows and b.labels[b.x.order[-1]] in depth):
        labels = [*output, *depth]
        return _summed(trace, _Term(trace.mapped(np.multiply, a.arranged(labels), b.arranged(labels)), labels), output)

    def matrices(term: _Term, down: Sequence[_Label], across: Sequence[_Label]) -> Tensor:
        shape = (*term.arranged(batch).shape, *(math.prod(term.arranged(each).shape) for each in (down, across)))
        return trace.reshaped(term.arranged([*batch, *down, *across]), shape)

    right = matrices(b, depth, columns)
    y = trace.matmul(Epilogue(), matrices(a, rows, depth), trace.matrices(right), right.shape)
    shape = (*a.arranged([*batch, *rows]).shape, *b.arranged(columns).shape)
    return _Term(trace.reshaped(y, shape), [*batch, *rows, *columns])
