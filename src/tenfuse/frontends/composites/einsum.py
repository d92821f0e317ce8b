"""Einstein summation of any number of operands, as contractions of two at a time.

    "ij,jk,k->i"   ->   contract(contract(a, b), c)

Operands join from left to right, and a label is summed as soon as nothing later needs it.
A dim of 1 broadcasts.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from tenfuse.expr import ONE, Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.primitives import contract, gather, reduce

Labels = Sequence[Hashable]

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """`equation` is as in NumPy."""
    builder = operands[0].builder
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise builder.error(f"{equation!r} has {len(terms)} terms for {len(operands)} operands")

    def labels_of(term: str, rank: int | None, unnamed: int = 0) -> list[Hashable]:
        if not (parts := _TERM.fullmatch(term)):
            raise builder.error(f"{term!r} is no term of an einsum")
        if rank is not None:
            unnamed = rank - len(parts[1] + parts[3])
            if unnamed < 0 or (unnamed and not parts[2]):
                raise builder.error(f"the term {term!r} does not suit a tensor of rank {rank}")
        return [*parts[1], *range(-unnamed if parts[2] else 0, 0), *parts[3]]

    labels = [labels_of(term, x.rank) for term, x in zip(terms, operands, strict=True)]
    unnamed = max(sum(isinstance(label, int) for label in each) for each in labels)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    result = labels_of(right, None, unnamed)
    if len(set(result)) != len(result) or not set(result) <= set().union(*labels):
        raise builder.error(f"each label of the result of {equation!r} must be an operand's, once")
    return sum_products(list(zip(operands, labels, strict=True)), result)


def sum_products(operands: Sequence[tuple[Tensor, Labels]], result: Labels) -> Tensor:
    factors = _broadcast([_diagonal(*operand) for operand in operands])
    (total, have), *rest = factors
    while rest:
        (factor, labels), *rest = rest
        later = set(result).union(*(each for _, each in rest))
        total, have = _summed(total, have, later.union(labels))
        factor, labels = _summed(factor, labels, later.union(have))
        kept = [label for label in dict.fromkeys([*have, *labels]) if label in later]
        kept = kept if rest else list(result)
        total, have = contract(total, have, factor, labels, kept), kept
    total, have = _summed(total, have, set(result))
    return views.transpose(total, [have.index(label) for label in result])


def _diagonal(x: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
    dims = {label: x.shape[labels.index(label)] for label in labels}
    if len(dims) == len(labels):
        return x, labels
    for label, size in zip(labels, x.shape, strict=True):
        x.builder.same(dims[label], size, "a diagonal needs equal sizes, not {} and {}")
    shape, kept = list(dims.values()), list(dims)
    return gather(x, [views.positions(x.builder, shape, kept.index(k)) for k in labels]), kept


def _broadcast(factors: list[tuple[Tensor, Labels]]) -> list[tuple[Tensor, Labels]]:
    """An axis that only broadcasts is dropped, so that its operand is not repeated."""
    builder, sizes = factors[0][0].builder, {}
    for label in dict.fromkeys(label for _, labels in factors for label in labels):
        dims = [[x.shape[labels.index(label)]] for x, labels in factors if label in labels]
        (sizes[label],) = views.broadcast_shape(builder, *dims)
    fitted: list[tuple[Tensor, Labels]] = []
    for x, labels in factors:
        own = dict(zip(labels, x.shape, strict=True))
        kept = [k for k in labels if own[k] is not ONE or builder.resolve(sizes[k]) is ONE]
        x = views.reshape(x, [own[label] for label in kept])
        fitted.append((views.broadcast_to(x, [sizes[label] for label in kept]), kept))
    return fitted


def _summed(x: Tensor, labels: Labels, needed: set[Hashable]) -> tuple[Tensor, Labels]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return reduce(Op.ADD, x, axes), [label for label in labels if label in needed]
