"""The error bound of the routines, against libm's functions on a wider type."""

from itertools import product

import numpy as np
import pytest
from support.c_programs import platforms
from support.edge_values import BINARY

from tenfuse.backends.cpu.prelude import prelude
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op

F32, F64 = DType.FLOAT32, DType.FLOAT64
BOTH = ["expm1", "log1p", "pow", "tan", "atan", "atan2", "asin", "acos"]
BOTH += ["sinh", "cosh", "asinh", "acosh", "atanh"]
CALLS = [(Op(name), dtype) for dtype in (F32, F64) for name in BOTH]
CALLS += [(Op(name), F64) for name in ("exp", "log", "tanh", "erf", "sin", "cos")]
SWEEP = r"""
#include <math.h>
#include <stdio.h>
#define ULPS(T, least, digits) \
  static double ulps_##T(T actual, long double exact) { \
    if (isnan(exact) || isnan(actual)) return isnan(exact) && isnan(actual) ? 0 : INFINITY; \
    if (!signbit(actual) != !signbit(exact)) return INFINITY; \
    if (actual == (T)exact && (isinf(actual) || actual == 0)) return 0; \
    if (isinf(exact) || exact == 0) return INFINITY; \
    return fabsl(actual - exact) / ldexpl(1, (int)fmax(ilogbl(exact), least) - digits); \
  }
ULPS(f32, -126, 23) ULPS(f64, -1022, 52)
#define ONE(a, b) (a)
#define TWO(a, b) (a, b)
#define CALL(function, arguments) function arguments
#define SWEEP(op, T, exact, TAKE) \
  static void sweep_##op##_##T(i64 count) { \
    double worst = 0, where[2] = {0}; \
    for (T x[2][TF_LANES], y[TF_LANES]; count > 0; count -= TF_LANES) { \
      for (int l = 0; l < 2 * TF_LANES; l++) \
        if (!fread(&x[l % 2][l / 2], sizeof(T), 1, stdin)) return; \
      T##v lanes[] = {tf_load_##T##v(x[0]), tf_load_##T##v(x[1])}; \
      tf_store_##T##v(y, CALL(tf_##op##_##T##v, TAKE(lanes[0], lanes[1]))); \
      for (int l = 0; l < TF_LANES; l++) { \
        T scalar = CALL(tf_##op##_##T, TAKE(x[0][l], x[1][l])); \
        double error = ulps_##T(y[l], CALL(exact, TAKE(x[0][l], x[1][l]))); \
        if (ulps_##T(scalar, y[l])) error = INFINITY; \
        if (error > worst) worst = error, where[0] = x[0][l], where[1] = x[1][l]; \
      } \
    } \
    printf("%f %.17g %.17g\n", worst, where[0], where[1]); \
  }
"""


def operands(op, dtype, count):
    """Rows of two: every pair of edge values, then any bits and what lies near the hard places."""
    random, limits = np.random.default_rng(0), np.finfo(dtype.numpy)
    top, bottom = np.log(float(limits.max)), np.log(float(limits.smallest_subnormal))
    whole = 2.0**limits.nmant
    edges = [0, 0.5, 1, 2, 3, 2.5, 1 - limits.epsneg, 1 + limits.eps, whole + 1, whole - 0.5]
    edges += [2 * whole, limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan]
    edges = np.array(edges, float)

    def spread():
        near = random.normal(size=count) * 2 ** random.uniform(-limits.nmant, 0, count)
        kinds = [
            np.frombuffer(random.bytes(count * dtype.bytes), dtype.numpy),
            random.uniform(-1, 1, count),
            random.uniform(0, 4, count),
            2 ** random.uniform(-32, 64, count),
            random.uniform(0, -bottom + 2, count),
            random.choice([0.5, 1, top, top + np.log(2), -bottom], count) + near,
            np.rint(2 ** random.uniform(0, 31, count)) * (np.pi / 2),
        ]
        return np.choose(random.integers(0, len(kinds), count), kinds) * random.choice(
            [-1, 1], count
        )

    with np.errstate(all="ignore"):
        x, y = spread(), spread()
        if op is Op.POW:  # results over the whole range, and whole powers of negative numbers
            fitting = random.uniform(bottom - 2, top + 2, count) / np.log(abs(x))
            y[::4], y[1::4], y[2::4] = fitting[::4], fitting[1::4], np.rint(fitting[2::4])
            x[::4], x[1::4] = abs(x[::4]), abs(x[1::4])
        pairs = list(product([*edges, *-edges], repeat=2))
        return np.concatenate([pairs, np.stack([x, y], 1)]).astype(dtype.numpy)


def worst_errors(platform, folder, count):
    """For each routine, the error and the operands that have it."""
    given = [operands(op, dtype, count) for op, dtype in CALLS]
    lines, main = [prelude({F64}, set(CALLS)), SWEEP], ""
    for (op, dtype), rows in zip(CALLS, given, strict=True):
        exact, take = op.value + "l" * (dtype is F64), "TWO" if op in BINARY else "ONE"
        lines.append(f"SWEEP({op.value}, {dtype.value}, {exact}, {take})")
        main += f"sweep_{op.value}_{dtype.value}({len(rows)});"
    source = "\n".join([*lines, f"int main(void) {{ {main} }}"])
    printed = platform.run(source, folder, b"".join(rows.tobytes() for rows in given))
    return {
        f"{op.value}_{dtype.value}": tuple(map(float, line.split()))
        for (op, dtype), line in zip(CALLS, printed.splitlines(), strict=True)
    }


@pytest.mark.parametrize("platform", platforms())
def test_errors_are_within_three_units_in_the_last_place(platform, tmp_path):
    errors = worst_errors(platform, tmp_path, 2**11 if platform.emulator else 2**16)
    assert not {name: found for name, found in errors.items() if not found[0] <= 3}


@pytest.mark.parametrize("platform", platforms())
def test_representable_powers_and_limits_are_exact(platform, tmp_path):
    main = r"""
    #include <stdio.h>
    #define POWERS(T, most) \
      for (int base = -999; base < 999; base++) { \
        T power = 1; \
        for (int n = 0; n < 60 && __builtin_fabs(power) < most; n++, power *= base) \
          wrong += tf_pow_##T(base, n) != power || tf_pow_##T(power, 1) != power; \
        wrong += tf_pow_##T(base * base, 0.5) != __builtin_abs(base); \
      }
    int main(void) {
      int wrong = 0;
      POWERS(f32, 0x1p24) POWERS(f64, 0x1p53)
      for (int n = -1074; n < 1024; n++) wrong += tf_pow_f64(2, n) != __builtin_ldexp(1, n);
      volatile double zero = 0, far = 50;
      printf("%d %.17g %.17g", wrong, tf_exp_f64(zero), tf_cos_f64(zero));
      printf(" %.17g %.17g", tf_cosh_f64(zero), tf_expm1_f64(-far));
      printf(" %.17g %.17g", tf_erf_f64(-far), tf_tanh_f64(far));
    }"""
    assert platform.run(prelude({F64}, set(CALLS)) + main, tmp_path) == b"0 1 1 1 -1 -1 1"


@pytest.mark.slow
@pytest.mark.parametrize("platform", platforms()[:1])
def test_each_routine_comes_with_all_that_it_calls(platform, tmp_path):
    for op, dtype in CALLS:
        call = f"tf_{op.value}_{dtype.value}({'1, 1' if op in BINARY else '1'})"
        main = f"int main(void) {{ return __builtin_isnan({call}); }}"
        platform.run(prelude({dtype}, {(op, dtype)}) + main, tmp_path, flags=["-O0"])


def test_only_the_routines_that_are_called_are_included():
    assert "tf_horner" not in prelude({F64}, {(Op.EXP, F32), (Op.ADD, F64), (Op.POW, DType.INT32)})
    text = prelude({F64}, {(Op.EXP, F64)})
    assert "tf_exp_f64r" in text and "tf_log_f64r" not in text and "tf_expm1_f32r" not in text
