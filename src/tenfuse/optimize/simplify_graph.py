"""Remove work that changes no value, and do repeated work once.

    (broadcast(mask) * -1e4 + x * 1) ** 2   ->   t = broadcast(mask * -1e4) + x;  t * t

Each rule states its identity and its condition. Operators that do work are never merged: that is
for fusion.
"""

from __future__ import annotations

from tenfuse.ir.graph import Graph
from tenfuse.optimize import algebra_rules, ranges, view_rules
from tenfuse.optimize.fold_constants import fold_constants
from tenfuse.optimize.rewriting import Rewriter, Rule

_RULES: tuple[Rule, ...] = (
    view_rules.drop_idle_view,
    view_rules.join_views,
    view_rules.view_before_broadcast,
    algebra_rules.compute_uniform,
    algebra_rules.drop_neutral,
    algebra_rules.drop_cast,
    algebra_rules.decide_logic,
    algebra_rules.decide_select,
    ranges.decide_comparison,
    view_rules.compute_before_broadcast,
    algebra_rules.expand_power,
)


def simplify_graph(graph: Graph) -> Graph:
    # A rule may leave constants to fold, such as a table that no longer has a free size.
    return fold_constants(Rewriter(_RULES).run(graph))
