"""Compute an index that differs from lane to lane as a vector of integers.

    3*min(i + lane, 7) + j   ->   add(mul(min(add(iota, i), 7), 3), j)

Gathers take their offsets and masks from here. A vector has 32-bit lanes where no part of the index
can outgrow them.
"""

from __future__ import annotations

import math
from functools import reduce

from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, Index, Op, Var, at_most, maximum, product
from tenfuse.expr.index import Atom, Div, Extreme, Positive
from tenfuse.expr.node import remembered
from tenfuse.expr.value import FromIndex, InRange, Lookup, Value, call, cast, const, from_index
from tenfuse.ir.loops import Intrinsic
from tenfuse.ir.stages import extent

_NARROW = 1 << 31


def varying_part(index: Index, lane: Var) -> Index:
    terms = (x for x in index.terms if any(lane in atom.variables for atom in x[0]))
    return Index(tuple(terms))


def lane_offsets(index: Index, lane: Var) -> list[int] | None:
    """What each lane adds to the index, if those are numbers."""
    varying = varying_part(index, lane)
    if varying.reads_data or not varying.variables <= {lane}:
        return None
    return [varying.evaluate({lane: number}) for number in range(extent(lane).value or 0)]


def is_bound(atom: Atom, lane: Var) -> bool:
    """Whether it is a test that the first lanes pass, or the last."""
    stride = atom.operand.stride(lane) if isinstance(atom, Positive) else None
    return stride is not None and bool(stride.value)


def as_mask(test: Index, lane: Var) -> Value:
    if len(test.terms) != 1 or test.terms[0][1] != 1:
        number = as_vector(test, lane)
        return call(Op.NE, number, const(0, number.dtype))
    others = [x for x in test.atoms if lane in x.variables and not is_bound(x, lane)]
    mask = from_index(product(x.index for x in test.atoms if x not in others), DType.BOOL)
    # A range is checked only where the other tests hold.
    for atom in sorted(others, key=lambda atom: isinstance(atom, InRange)):
        if isinstance(atom, InRange):
            limits = from_index(atom.extent), const(atom.source, DType.INT64)
            mask = Intrinsic(DType.BOOL, "lanes_in_range", (mask, atom.operand, *limits))
        else:
            assert isinstance(atom, Positive)
            number = as_vector(atom.operand, lane)
            mask = call(Op.AND, mask, call(Op.LT, const(0, number.dtype), number))
    return mask


def as_vector(index: Index, lane: Var) -> Value:
    return _sum(index, lane, DType.INT32 if _largest(index) < _NARROW else DType.INT64)


def _sum(index: Index, lane: Var, dtype: DType) -> Value:
    varying = varying_part(index, lane)
    terms = [from_index(index - varying, dtype)] if varying is not index else []
    for monomial, coefficient in varying.terms:
        atoms = [atom for atom in monomial if lane in atom.variables]
        factors = [_factor(atom, lane, dtype) for atom in atoms]
        if (scale := product(x.index for x in monomial if x not in atoms) * coefficient) is not ONE:
            factors.append(from_index(scale, dtype))
        terms.append(reduce(lambda a, b: call(Op.MUL, a, b), factors))
    return reduce(lambda a, b: call(Op.ADD, a, b), terms or [const(0, dtype)])


def _factor(atom: Atom, lane: Var, dtype: DType) -> Value:
    zero = const(0, dtype)
    match atom:
        case Var():
            return FromIndex(dtype, atom.index)
        case Extreme(largest, first, second):
            sides = _sum(first, lane, dtype), _sum(second, lane, dtype)
            return call(Op.MAX if largest else Op.MIN, *sides)
        case Lookup(operand, length):
            place = cast(operand, dtype)
            from_end = call(Op.ADD, place, from_index(length, dtype))
            return call(Op.SELECT, call(Op.LT, place, zero), from_end, place)
        case Div(dividend, divisor):
            return cast(_quotient(dividend, divisor, lane), dtype)
    return cast(as_mask(atom.index, lane), dtype)


def _quotient(dividend: Index, divisor: Index, lane: Var) -> Value:
    largest = _largest(dividend)
    dtype = DType.INT32 if largest + _largest(divisor) < _NARROW else DType.INT64
    a, natural = _sum(dividend, lane, dtype), at_most(0, dividend)
    if (d := divisor.value) and d.bit_count() == 1:
        return call(Op.SHR, a, const(d.bit_length() - 1, dtype))
    # a * ceil(2^s / d) >> s is a // d, as long as a times the excess stays below 2^s.
    for shift in range(31) if d and natural else ():
        factor = -(-(1 << shift) // (d or 1))
        if -(1 << shift) % (d or 1) * largest < 1 << shift and factor * largest < _NARROW:
            return call(Op.SHR, call(Op.MUL, a, const(factor, dtype)), const(shift, dtype))
    b = _sum(maximum(divisor, 1), lane, dtype)
    truncated = call(Op.DIV, a, b)
    if natural:
        return truncated
    return call(Op.SUB, truncated, cast(call(Op.LT, a, call(Op.MUL, truncated, b)), dtype))


@remembered
def _largest(index: Index) -> float:
    """A bound on its magnitude, and on that of each part."""

    def of(atom: Atom) -> float:
        if atom.is_test:
            return 1
        if isinstance(atom, Div | Extreme):
            return max(1, *map(_largest, atom.children))
        return math.inf if atom.limit is None else max(1, _largest(atom.limit))

    return sum(abs(scale) * math.prod(map(of, monomial)) for monomial, scale in index.terms)
