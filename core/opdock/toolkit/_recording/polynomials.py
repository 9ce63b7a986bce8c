"""Sizes as polynomials in registers. This normal form shows that two sizes are equal, however they were reached."""

from collections import Counter
from typing import TypeAlias

Polynomial: TypeAlias = dict[tuple[int, ...], int]
"""The coefficient of each product of registers, which are in descending order. None of the coefficients is 0."""


def constant(number: int) -> Polynomial:
    return {(): number} if number else {}


def add(a: Polynomial, b: Polynomial, sign: int = 1) -> Polynomial:
    total = {**a, **{term: a.get(term, 0) + sign * factor for term, factor in b.items()}}
    return {term: factor for term, factor in total.items() if factor}


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for term, factor in a.items():
        total = add(total, {tuple(sorted(term + other, reverse=True)): each for other, each in b.items()}, factor)
    return total


def divide(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """The quotient, rounded down, if that is a polynomial for all values of the registers."""
    if not any(b):
        divides = all(factor % b[()] == 0 for term, factor in a.items() if term)
        return {term: factor // b[()] for term, factor in a.items() if factor // b[()]} if divides else None
    quotient: Polynomial = {}
    leading = max(b)
    while a:
        term = max(a)
        if Counter(leading) - Counter(term) or a[term] % b[leading]:
            return None
        part = {tuple(sorted((Counter(term) - Counter(leading)).elements(), reverse=True)): a[term] // b[leading]}
        quotient, a = add(quotient, part), add(a, multiply(part, b), -1)
    return quotient
