"""Expressions over a number `k`, floats `x`, bytes `u`, a scalar `s` and a mask `m`."""

import fractions
import json
import math

import numpy as np

EXPRESSIONS = """
x * k if type(k) is int else -x
x * {int: 2, float: 3}[type(k)], x * (type(k * 2) == float), x * [*map(type, [k])].count(int)
x if type(x) is np.ndarray and type(s) is np.float32 and type(x.shape[0]) is int else -x
x * k if k.__class__ is float or isinstance(k, bool) else -x
x * len(json.dumps(k)), x * len(f"{k:.1f} {k} {k!r}")
x * float(k).is_integer(), x * k.real, x * hasattr(k, "bit_length"), x * hasattr(k, "shape")
x * round(k), x * math.floor(k), x * divmod(k, 2)[1]
x * (k == 2 + 0j), x * (k == fractions.Fraction(2))
x * (k << 1), x * (k & 1), x * ~k, x * (1 << k), x * pow(k, 2, 5)
x * attempt(lambda: 1 / k), x * attempt(lambda: math.sqrt(k)), attempt(lambda: 1 % k)
x * attempt(lambda: len(json.dumps(k))), attempt(lambda: u + k), attempt(lambda: x[k])
x ** k, np.power(x, k), s ** k, np.power(s, k), x.astype(np.float16) ** k, x.astype(float) ** k
np.power(x, np.float32(k)), x ** np.float64(k), k ** x, np.float_power(x, k)
u ** k
m ** k
np.clip(u, 0, k), np.clip(u, k, None), u.clip(-k, k), np.clip(x, -k, k)
u + k
u < k, u == k, k >= u, np.not_equal(u.astype(np.int8), k), u.astype(np.uint64) > k
np.maximum(u, k)
np.where(m, u, k), np.where(m, k, x), np.where(MASK, k, ONES) + x
np.full_like(x, k), np.full(len(x), k) + x, np.float32(k) * x
np.asarray(k) * x, np.array([k, 1]) @ x[:2]
x.astype(np.result_type(x, k)), x.astype(np.result_type(np.float32, k)), x * np.isscalar(k)
np.isclose(x, k), np.nan_to_num(x, nan=k), np.select([m], [x], k), np.append(x, k), np.isin(u, k)
x.max(initial=k), np.searchsorted(np.sort(u), k), np.interp(k, u[:2], u[2:4]), x.var(ddof=k)
np.quantile(u, k / 300)
np.linalg.norm(x[6:], k), np.gradient(x, k), np.trapezoid(x, dx=k)
x[:k], np.roll(x, k << 0), x[k:], np.round(x[6:], k)
x[k]
x // k, x % k, k / x, u // k, np.copysign(x, k), np.arctan2(k, x), np.heaviside(x, k)
doubled(k, 60) * x
""".strip().splitlines()

NUMBERS = {
    "ints": (2, 3, 100, 300, 0, 1, -1, -2, 255, 2),
    "floats": (1.5, 2.5, 0.5, -0.5, 2.0, 0.0, -0.0, 1.0, -1.0, 300.0, 1e300, math.inf, math.nan),
}
ARRAYS = (
    np.array([-np.inf, -0.0, 0, np.inf, np.nan, -2, 0.25, 3], np.float32),
    np.array([0, 1, 2, 3, 100, 127, 128, 255], np.uint8),
    np.float32(-np.inf),
    np.arange(8) % 3 == 0,
)


def attempt(function):
    try:
        return function()
    except (ArithmeticError, ValueError, IndexError):
        return 7
    except Exception:
        return 9


def doubled(number, times):
    for _ in range(times):
        number = number + number
    return number


def function_of(expression):
    scope = {"np": np, "json": json, "math": math, "fractions": fractions, "attempt": attempt}
    scope |= {"doubled": doubled, "MASK": ARRAYS[3], "ONES": np.ones(8, np.float32)}
    return eval(f"lambda k, x, u, s, m: ({expression})", scope)
