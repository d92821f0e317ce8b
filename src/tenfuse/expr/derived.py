"""Tests, extremes and roundings of indices, each built from the simplifying constructors."""

from __future__ import annotations

from functools import reduce

from tenfuse.expr.index import (
    Div,
    Index,
    Positive,
    Size,
    Var,
    as_index,
    constant,
    extreme,
    positive,
)
from tenfuse.expr.node import remembered, substitute


def minimum(*values: Size) -> Index:
    return reduce(lambda a, b: extreme(False, a, b), map(as_index, values))


def maximum(*values: Size) -> Index:
    return reduce(lambda a, b: extreme(True, a, b), map(as_index, values))


def less(a: Size, b: Size) -> Index:
    """The test a < b."""
    return positive(as_index(b) - a)


def equal(a: Size, b: Size) -> Index:
    """The test a == b."""
    return less(a, b + 1) * less(b, a + 1)


def select(test: Index, then: Size, otherwise: Size) -> Index:
    return test * then + (1 - test) * otherwise


def ceil_divide(a: Size, b: Size) -> Index:
    return (as_index(a) + b - 1) // b


def round_up(a: Size, multiple: Size) -> Index:
    return ceil_divide(a, multiple) * multiple


@remembered
def given(test: Index, index: Index) -> Index:
    """`index` where `test` holds, without the divisions that its bounds on a variable settle."""
    # A value in the index is read whether the test holds or not, so it must keep its own guards.
    in_values = (var for atom in index.atoms if atom.reads_data for var in atom.variables)
    for var in sorted((index.variables & test.variables).difference(in_values), key=str):
        if len(test.terms) != 1 or not any(isinstance(atom, Div) for atom in index.atoms):
            break
        start, end = 0, None if var.extent is None else var.extent.value
        for bound in (atom.operand for atom in test.atoms if isinstance(atom, Positive)):
            step, rest = (part.value for part in bound.split(var))
            if step == 1 and rest is not None:
                start = max(start, 1 - rest)
            elif step == -1 and rest is not None:
                end = rest if end is None else min(end, rest)
        if end is not None and start < end:
            narrow = Var("given", constant(end - start))
            simpler = substitute(index, {var: narrow.index + start})
            if not any(isinstance(x, Div) and narrow in x.variables for x in simpler.atoms):
                index = substitute(simpler, {narrow: var.index - start})
    return index
