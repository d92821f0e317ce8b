"""The one expression language of sizes, stages and loops."""

from tenfuse.expr.derived import (
    ceil_divide,
    equal,
    less,
    maximum,
    minimum,
    round_up,
    select,
)
from tenfuse.expr.index import (
    ONE,
    ZERO,
    Index,
    Shape,
    Size,
    Var,
    as_index,
    at_most,
    constant,
    exact_quotient,
    product,
    size,
    total,
    within,
)
from tenfuse.expr.node import rewrite, substitute, walk
from tenfuse.expr.operators import Op

__all__ = [
    "ONE",
    "ZERO",
    "Index",
    "Op",
    "Shape",
    "Size",
    "Var",
    "as_index",
    "at_most",
    "ceil_divide",
    "constant",
    "equal",
    "exact_quotient",
    "less",
    "maximum",
    "minimum",
    "product",
    "rewrite",
    "round_up",
    "select",
    "size",
    "substitute",
    "total",
    "walk",
    "within",
]
