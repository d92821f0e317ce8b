"""Remove work that changes no value, and do repeated work once.

    (broadcast(mask) * -1e4 + x * 1) ** 2   ->   t = broadcast(mask * -1e4) + x;  t * t

Each rule states its identity and its condition. Apart from a scale and shift that vanish into
weights, operators that do work are never merged: that is for fusion.
"""

from __future__ import annotations

from tenfuse.ir.graph import Graph
from tenfuse.ir.rewriting import Rewriter, Rule
from tenfuse.optimize import algebra_rules, channel_rules, ranges, view_rules
from tenfuse.optimize.fold_constants import fold_constants

_RULES: tuple[Rule, ...] = (
    view_rules.drop_idle_view,
    view_rules.join_views,
    view_rules.split_before_transpose,
    view_rules.slice_one_part,
    view_rules.gather_as_view,
    view_rules.view_before_broadcast,
    algebra_rules.compute_uniform,
    algebra_rules.drop_neutral,
    algebra_rules.drop_cast,
    algebra_rules.decide_logic,
    algebra_rules.compare_with_itself,
    algebra_rules.decide_select,
    ranges.decide_comparison,
    view_rules.compute_before_broadcast,
    view_rules.compute_before_repeats,
    algebra_rules.expand_power,
)


def simplify_graph(graph: Graph) -> Graph:
    # A rule may leave constants to fold, such as a table that no longer has a free size.
    graph = fold_constants(Rewriter(_RULES).run(graph))
    # These ask who else reads a node, which is settled only now.
    return Rewriter([channel_rules.scale_weights, channel_rules.join_shifts]).run(graph)
