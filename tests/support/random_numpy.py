"""Random NumPy programs with loops, writes, masks and histograms, over integers and so exact.

python -m support.random_numpy FIRST LAST      compile those seeds, and print each that fails
"""

import random
import sys

import numpy as np
from support.numpy_cases import assert_same

import tenfuse

# Each is given expressions for a scalar {s}, a vector {v} and a matrix {m}, and an index {i}.
_EXPRESSIONS = {
    "s": [
        *("{s} + {s}", "{s} * {i}", "{v}[{i}]", "{m}[{i}, {i}]", "{v}.sum()", "{v}.argmax()"),
        *("{v}[{i} : {i} + 2].sum()", "{v}[v > {s}].sum()"),
        *("{s} + np.unique({v}).size", "np.argwhere({m} > {s}).sum()", "np.sort({v})[1]"),
    ],
    "v": [
        *("{v} + {v}", "{v} * {s}", "{v} - {i}", "{m}[{i}]", "{m}[0]", "{v}[::-1]", "{m}.max(0)"),
        *(
            "np.where({v} > {s}, {v}, {v})",
            "np.roll({v}, 1)",
            "{v}.cumsum()",
            "{m}[:, {i}][:1] + v",
        ),
        *("np.bincount({v} % v.size, minlength=v.size)", "np.digitize({v}, [3, 9, 50])"),
        "np.histogram({m}, 3, (0, 96))[0][{v} % 3]",
    ],
    "m": ["{m} + {m}", "{m} * {v}", "{m} - {s}", "{m}[::-1]", "np.maximum({m}, {i})", "{m}.copy()"],
}
_STATEMENTS = [
    *("s = {s} % 97", "v = {v} % 97", "m = {m} % 97", "v, w = w, v", "w = {v}.copy()"),
    *("v[{i}] = {s} % 97", "w[{i}] += {s} % 7", "m[{i}] = {v} % 97", "m[{i}, {i}] = {s} % 97"),
    *("m[{i}, 1:] = {v}[:-1] % 97", "v[{i} :: 2] = {s} % 97", "m[1:, 1:] = {m}[:-1, :-1] % 97"),
    *("v[v > {s}] = {s} % 97", "np.fill_diagonal(m, {s} % 97)", "np.add.at(w, {v} % 3, 1)"),
]
_LOOPS = [
    "s, v, w, m = tenfuse.fori_loop({low}, {high}, {name}, (s, v, w, m))",
    "s, v, w, m = tenfuse.while_loop(lambda x: x[0] < {high}, "
    "lambda x: (x[0] + 1, {name}(*x)), ({low}, (s, v, w, m)))[1]",
    "(s, v, w, m), ys = tenfuse.scan(lambda x, k: ({name}(k, x), x[1]), (s, v, w, m), "
    "np.arange({low}, {high}, like=v)); s = s + ys.sum() % 7",
]


class _Writer:
    def __init__(self, seed):
        self.random, self.functions = random.Random(seed), 0
        # Some programs have only the cheapest forms, which are those that a loop can take in.
        self.forms = self.random.choice([3, 5, 99])

    def filled(self, template, indices, depth):
        for kind in "svmi":
            while f"{{{kind}}}" in template:
                template = template.replace(f"{{{kind}}}", self.value(kind, indices, depth), 1)
        return template

    def value(self, kind, indices, depth):
        choice = self.random.choice
        if kind == "i":
            return choice(
                [*(f"({x} % 3{y})" for x in indices for y in ("", " - 2")), "(s % 3)", "1"]
            )
        if not depth or self.random.random() < 0.3:
            return choice({"s": ["s"], "v": ["v", "w", "given"], "m": ["m"]}[kind])
        return f"({self.filled(choice(_EXPRESSIONS[kind][: self.forms]), indices, depth - 1)})"

    def block(self, indices):
        lines = []
        for _ in range(self.random.randint(1, 4)):
            if len(indices) < 2 and (not (indices or lines) or self.random.random() < 0.2):
                lines += self.loop(indices)
            else:
                lines.append(self.filled(self.random.choice(_STATEMENTS), indices, 2))
        return lines

    def loop(self, indices):
        self.functions += 1
        name, index = f"body{self.functions}", f"i{self.functions}"
        body = ["s, v, w, m = state", *self.block([*indices, index]), "return s, v, w, m"]
        high = self.random.choice(["count", "3", "v.size", *indices])
        call = self.random.choice(_LOOPS).format(
            name=name, low=self.random.randint(0, 1), high=high
        )
        return [f"def {name}({index}, state):", *(f"    {line}" for line in body), call]


def random_source(seed):
    writer = _Writer(seed)
    results = writer.random.sample(["s", "v", "w", "m"], writer.random.randint(1, 4))
    lines = ["s, v, w, m = given[0], given + 1, given * 2, table + 0", *writer.block([])]
    return "\n    ".join(
        ["def program(given, table, count):", *lines, f"return {', '.join(results)}"]
    )


def check(seed):
    names = {"np": np, "tenfuse": tenfuse}
    exec(source := random_source(seed), names)
    compiled, numbers = tenfuse.jit(names["program"]), np.random.default_rng(seed)
    for rows, columns in ((3, 5), (7, 21)):
        arguments = numbers.integers(0, 97, columns), numbers.integers(0, 97, (rows, columns)), 4
        try:
            assert_same(compiled(*arguments), names["program"](*arguments))
        except Exception as error:
            error.add_note(source)
            raise


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            check(seed)
        except Exception as error:
            print(seed, repr(error), *error.__notes__, sep="\n", flush=True)
