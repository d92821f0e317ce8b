"""Symbolic sizes as plain data, so that a saved model can work them out without the compiler.

    2 * n + 1, where n is axis 0 of x   ->   [["dim", "x", 0], ["sum", [2, 0], [1]]]

Each row is an operation on earlier rows. A term of a sum is a coefficient and its factors.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

from tenfuse.expr import Index, Var, walk
from tenfuse.expr.filling import Filling, least_filling
from tenfuse.expr.index import Div, Extreme, Positive
from tenfuse.expr.node import Node

Row = list[Any]


class Formulas:
    def __init__(self, leaves: Mapping[Any, Row]) -> None:
        """`leaves` has, for each variable, `["dim", input, axis]` or `["threads"]`."""
        self.rows: list[Row] = list(leaves.values())
        self._leaves: dict[Node, int] = {leaf: number for number, leaf in enumerate(leaves)}
        self._numbers = dict(self._leaves)

    def add(self, size: Index) -> int:
        """The row that holds `size`."""
        if size not in self._numbers:
            for node in walk(size):
                if node not in self._numbers:
                    self._numbers[node] = len(self.rows)
                    self.rows.append(self._row(node))
        return self._numbers[size]

    def add_defined(self, size: Index, definitions: Iterable[tuple[Var, Index]]) -> int:
        """Likewise for a size in variables that a kernel defines, each in those before it."""
        outside, self._numbers = self._numbers, dict(self._leaves)
        for var, index in definitions:
            self._numbers[var] = self.add(index)
        row, self._numbers = self.add(size), outside
        return row

    def height(self, arrangements: Sequence[Sequence[Mapping[str, Any]]]) -> int:
        """The row that holds the height of the lowest."""

        def row(*parts: Any) -> int:
            self.rows.append(list(parts))
            return len(self.rows) - 1

        heights = []
        for slots in arrangements:
            tops: list[int] = []
            for slot in slots:
                below = [tops[n] for n in slot["below"]]
                bottom = [[1, reduce(partial(row, "max"), below)]] if below else []
                tops.append(row("sum", [1, slot["size"]], *bottom))
            heights.append(reduce(partial(row, "max"), tops))
        return reduce(partial(row, "min"), heights)

    def _row(self, node: Node) -> Row:
        number = self._numbers.__getitem__
        match node:
            case Index(terms):
                return ["sum", *([factor, *map(number, atoms)] for atoms, factor in terms)]
            case Div():
                return ["div", *map(number, node.children)]
            case Extreme(largest):
                return ["max" if largest else "min", *map(number, node.children)]
            case Filling():
                return ["filling", *map(number, node.children)]
            case Positive(operand):
                return ["positive", number(operand)]
            case _:
                raise AssertionError(f"{node} does not follow from the shapes of the inputs")


def evaluate_rows(
    rows: Sequence[Row], shapes: Mapping[str, Sequence[int]], threads: int
) -> list[int]:
    values: list[int] = []
    for row in rows:
        match row:
            case ["dim", name, axis]:
                value = int(shapes[name][axis])
            case ["threads"]:
                value = threads
            case ["sum", *terms]:
                value = sum(n * math.prod(values[at] for at in factors) for n, *factors in terms)
            case ["div", dividend, divisor]:
                value = values[dividend] // max(values[divisor], 1)
            case ["max" | "min" as which, first, second]:
                value = (max if which == "max" else min)(values[first], values[second])
            case ["filling", tiles, among]:
                value = least_filling(values[tiles], values[among])
            case ["positive", operand]:
                value = int(values[operand] > 0)
            case _:
                raise AssertionError(f"{row} is no formula")
        values.append(value)
    return values
