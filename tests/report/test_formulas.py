import itertools
import json

from tenfuse import expr
from tenfuse.report.formulas import Formulas, evaluate_rows


def test_rows_give_what_the_sizes_give_after_a_trip_through_json():
    a, b, threads = map(expr.size, "abt")
    leaves = {
        a.variable: ["dim", "x", 0],
        b.variable: ["dim", "y", 1],
        threads.variable: ["threads"],
    }
    sizes = [
        expr.ZERO,
        3 * a * a * b - 7,
        threads * expr.round_up(4 * b, 64),
        (a - 5) // 3 + a % b,
        expr.minimum(a, 2 * b) * expr.maximum(a, 6),
        expr.select(expr.less(a, b), a, 100),
    ]
    formulas = Formulas(leaves)
    numbers = [formulas.add(size) for size in sizes]
    rows = json.loads(json.dumps(formulas.rows))
    for given in itertools.product([0, 1, 4, 33], [0, 1, 17], [1, 2]):
        values = evaluate_rows(rows, {"x": [given[0]], "y": [9, given[1]]}, given[2])
        bound = dict(zip(leaves, given, strict=True))
        assert [values[n] for n in numbers] == [size.evaluate(bound) for size in sizes]
