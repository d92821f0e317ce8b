"""Decision trees, as tables that every row walks level by level without a branch.

    at = first_child[at] + (columns[row, column[at]] <= bound[at])

Every kind of test is brought into that one form, and a leaf leads to itself. A level is one step
of all the trees that reach so deep, so the code grows with the depth and not with the trees.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from enum import IntEnum

import numpy as np

from tenfuse import expr
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.base.records import record
from tenfuse.expr import Index, Op
from tenfuse.frontends import control, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.arithmetic import is_nan
from tenfuse.frontends.composites.indexing import take
from tenfuse.frontends.composites.shaping import flip, unsqueeze
from tenfuse.frontends.control import Tensors
from tenfuse.frontends.primitives import cast, concat, contract, elementwise, gather, reduce, where

_DEEPEST = 1 << 12
_MOST_LEAF_VALUES = 1 << 28
# Deeper levels run in a loop, which ends once every row has reached its leaves.
_UNROLLED_LEVELS = 40
_LEVELS_IN_A_STEP = 8
_NOTHING = {Op.ADD: 0.0, Op.MIN: np.inf, Op.MAX: -np.inf}
_COMBINE = {Op.ADD: np.add, Op.MIN: np.minimum, Op.MAX: np.maximum}


class Test(IntEnum):
    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@record
class Forest:
    """A root or a child is the position of a node, or `~n` for leaf number n.

    A node tests a feature against its threshold, or for being one of its `members`. NaN passes the
    test where `missing_passes`. Each of `weights` goes from one of `leaves` to one of `targets`.
    """

    roots: Array
    features: Array
    tests: Array
    thresholds: Array
    members: Mapping[int, Array]
    missing_passes: Array
    passed: Array
    failed: Array
    leaves: Array
    targets: Array
    weights: Array


def predict(x: Tensor, forest: Forest, width: int, combiner: Op) -> Tensor:
    """For each row and each of `width` targets, its leaves' weights combined, or else 0.

    The result is float64, so that classes with equal votes get equal sums.
    """
    builder = x.builder
    if np.any((forest.targets < 0) | (forest.targets >= width)) or np.any(forest.features < 0):
        raise builder.error("a tree names a feature or a target that does not exist")
    count = int(forest.features.max(initial=0)) + 1
    message = "the trees read {} features, but a row has {}"
    builder.require(expr.less(count - 1, x.shape[1]), message, count, x.shape[1])
    x = cast(x, x.dtype.arithmetic if x.dtype.is_float else DType.FLOAT64)
    depths, lowest, highest = _survey(forest, width)
    order = np.argsort(-depths, kind="stable")
    walk = _Walk(views.slice_axis(x, 1, 0, count), forest, forest.roots[order])
    # Where each tree has one target, as in boosting, one column holds all the weights.
    by_tree = width > 1 and combiner is Op.ADD and bool(np.all(lowest >= highest))
    by_tree = by_tree and bool(np.all(np.isfinite(forest.weights)))
    targets, columns = (np.zeros_like(forest.targets), 1) if by_tree else (forest.targets, width)
    table = builder.constant(_leaf_table(forest, walk.slots, targets, columns, combiner))
    parts = []
    for trees, ends in walk.ends(depths[order]):
        weights = cast(take(table, ends, 0), DType.FLOAT64)
        if by_tree:
            chosen = builder.constant(
                highest[order[trees], None] == np.arange(width), weights.dtype
            )
            parts.append(contract(views.reshape(weights, ends.shape), "rt", chosen, "tk", "rk"))
        else:
            parts.append(reduce(combiner, weights, [1]))
    scores = functools.reduce(functools.partial(elementwise, combiner), parts)
    if combiner is Op.ADD:
        return scores
    return where(elementwise(Op.EQ, scores, _NOTHING[combiner]), 0, scores)


class _Walk:
    """A walker is at a slot. The roots have the first ones, and then each node's two children."""

    def __init__(self, x: Tensor, forest: Forest, roots: Array) -> None:
        self.columns, column, bound, swapped = _as_bounds(x, forest)
        children = np.stack([forest.failed, forest.passed], 1)
        children[swapped] = children[swapped, ::-1]
        self.slots = np.concatenate([roots, children.reshape(-1)])
        inner = self.slots >= 0

        def table(of_nodes: Array, of_leaves: Array) -> Array:
            of_leaves[inner] = of_nodes[self.slots[inner]]
            return of_leaves

        # Unsigned, so that the check of an index is one comparison.
        size, index_type = len(self.slots), np.min_scalar_type(column.max(initial=0))
        first = table(len(roots) + 2 * np.arange(len(column)), np.arange(size, dtype=np.uint32))
        self.first_child = x.builder.constant(first)
        self.column = x.builder.constant(table(column, np.zeros(size, index_type)))
        self.bound = x.builder.constant(table(bound, np.full(size, np.nan, bound.dtype)))

    def ends(self, depths: Array) -> Iterator[tuple[slice, Tensor]]:
        """Runs of trees, each with the slots in which the rows end. `depths` are falling."""
        builder, count = self.columns.builder, len(depths)
        roots = builder.constant(np.arange(count, dtype=np.uint32))
        at = views.broadcast_to(roots, (self.columns.shape[0], count))
        for level in range(0, min(depths[0], _UNROLLED_LEVELS), 2):
            if (going := int(np.sum(depths > level))) < count:
                yield slice(going, count), views.slice_axis(at, 1, going, count - going)
            at = self._descend(views.slice_axis(at, 1, 0, going), min(2, depths[0] - level))
            count = going
        if (left := int(depths[0]) - _UNROLLED_LEVELS) > 0:
            steps = expr.constant(-(-left // _LEVELS_IN_A_STEP))
            start = [builder.constant(True), at]
            (_, at), _ = control.loop(builder, steps, self._step, start, conditional=True)
        yield slice(count), at

    def _step(self, _: Index, carried: Tensors, __: Tensors) -> tuple[Tensors, Tensors]:
        at = self._descend(carried[1], _LEVELS_IN_A_STEP)
        return [reduce(Op.MAX, elementwise(Op.NE, at, carried[1]), [0, 1]), at], []

    def _descend(self, at: Tensor, levels: int) -> Tensor:
        """Each step of a walker waits for its last. Taking the trees in the other order on every
        level makes a level a loop of its own, in which the processor overlaps many walkers.
        """
        rows = views.positions(at.builder, at.shape, 0)
        for _ in range(levels):
            at = cast(flip(at, 1), DType.INT64)
            value = gather(self.columns, [rows, gather(self.column, [at])])
            within = value <= gather(self.bound, [at])
            at = gather(self.first_child, [at]) + cast(within, DType.UINT32)
        return flip(at, 1) if levels % 2 else at


def _as_bounds(x: Tensor, forest: Forest) -> tuple[Tensor, Array, Array, Array]:
    """Columns, and for each node a column, a bound, and whether a value within it fails the test.

    NaN is within no bound. So a test that NaN passes becomes its opposite: `not -x < -t` for
    `x <= t`. A test for equality or membership gets a column of its own, which is 1 if it passes.
    """
    tests, swapped, thresholds = forest.tests, forest.missing_passes, forest.thresholds
    negated = np.isin(tests, (Test.GTE, Test.GT)) != swapped
    strict = np.isin(tests, (Test.LT, Test.GT)) != swapped
    exact = np.where(negated, -thresholds, thresholds).astype(np.float64)
    with np.errstate(over="ignore"):
        bound = exact.astype(x.dtype.numpy)
        beyond = (bound > exact) | (strict & (bound == exact))
        lower = np.where(bound == -np.inf, np.nan, np.nextafter(bound, -np.inf))
    bound = np.where(beyond, lower, np.where(swapped & np.isnan(exact), np.inf, bound))

    of_sets, count = tests >= Test.EQ, x.shape[1].value or 0
    parts = [x, -x] if np.any(negated & ~of_sets) else [x]
    column = forest.features + negated * count
    questions: dict[tuple[int, bool, bool, tuple[float, ...]], int] = {}
    for node in np.flatnonzero(of_sets).tolist():
        members = tuple(forest.members.get(node, thresholds[node : node + 1]).tolist())
        key = int(forest.features[node]), tests[node] == Test.NEQ, swapped[node], members
        column[node] = len(parts) * count + questions.setdefault(key, len(questions))
    if questions:
        features, inverted, missing_passes, sets = zip(*questions, strict=True)
        padded = np.full((len(sets), max(1, *map(len, sets))), np.nan)
        for row, members in zip(padded, sets, strict=True):
            row[: len(members)] = members
        constant = x.builder.constant
        value = cast(take(x, constant(np.array(features)), 1), DType.FLOAT64)
        found = reduce(Op.MAX, elementwise(Op.EQ, unsqueeze(value, [2]), constant(padded)), [2])
        passes = found ^ constant(np.array(inverted))
        parts.append(
            cast(where(is_nan(value), constant(np.array(missing_passes)), passes), x.dtype)
        )
        bound[of_sets] = 0
    return concat(parts, 1), column, bound, swapped | of_sets


def _survey(forest: Forest, width: int) -> tuple[Array, Array, Array]:
    """Each tree's depth, and the lowest and the highest target that it gives a weight to."""
    nodes = len(forest.tests)
    children = np.stack([forest.passed, forest.failed])
    every = np.concatenate([forest.roots, children.reshape(-1), ~forest.leaves])
    if every.max() >= nodes or not np.all(np.isin(forest.tests, list(Test))):
        raise ValueError("a tree refers to a node or a test that does not exist")
    # Each is a maximum over the children. Leaves are counted from the end, as `~n` is.
    found = np.tile(np.array([[0], [-width], [0]]), nodes - min(every.min(), 0))
    np.maximum.at(found[1], ~forest.leaves, -forest.targets)
    np.maximum.at(found[2], ~forest.leaves, forest.targets)
    waiting, known = np.arange(nodes), np.arange(found.shape[1]) >= nodes
    for _ in range(_DEEPEST):
        if not len(ready := waiting[known[children[:, waiting]].all(0)]):
            break
        found[:, ready] = found[:, children[:, ready]].max(1) + np.array([[1], [0], [0]])
        known[ready] = True
        waiting = waiting[~known[waiting]]
    if not np.all(known[forest.roots]):
        raise UnsupportedError(f"a tree has a cycle, or more than {_DEEPEST} levels")
    depths, lowest, highest = found[:, forest.roots]
    return depths, -lowest, highest


def _leaf_table(forest: Forest, slots: Array, targets: Array, width: int, combiner: Op) -> Array:
    """What each slot gives to each target, in float32 if that is exact."""
    if len(slots) * width > _MOST_LEAF_VALUES:
        raise UnsupportedError(f"its nodes times its targets are more than {_MOST_LEAF_VALUES}")
    count = max(forest.leaves.max(initial=0), (~slots).max()) + 1
    table = np.full((count, width), _NOTHING[combiner])
    _COMBINE[combiner].at(table, (forest.leaves, targets), forest.weights.astype(np.float64))
    with np.errstate(over="ignore"):
        narrow = table.astype(np.float32)
    return np.asarray((narrow if np.array_equal(narrow, table) else table)[np.maximum(~slots, 0)])
