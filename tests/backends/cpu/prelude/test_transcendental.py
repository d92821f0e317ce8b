"""The error bound of the float32 functions, over bit patterns spread evenly across all of them."""

import pytest
from support.c_programs import platforms

from tenfuse.backends.cpu.prelude import prelude

FUNCTIONS = ("exp", "log", "tanh", "erf", "sin", "cos")
SWEEP = r"""
#include <math.h>
#include <stdio.h>
static double ulps(float actual, double exact) {
  if (isnan(exact) || isnan(actual)) return isnan(exact) && isnan(actual) ? 0 : INFINITY;
  if (actual == (float)exact && (isinf(actual) || actual == 0))
    return !signbit(actual) == !signbit(exact) ? 0 : INFINITY;
  return fabs(actual - exact) / ldexp(1, (int)fmax(ilogb(exact), -126) - 23);
}
#define SWEEP(op) { \
  double worst = 0; \
  for (u64 bits = 0; bits < 1ull << 32;) { \
    union { u32 bits[TF_LANES]; f32v x; } in; \
    for (int l = 0; l < TF_LANES; l++, bits += STEP) in.bits[l] = bits; \
    f32v y = tf_##op##_f32v(in.x); \
    for (int l = 0; l < TF_LANES; l++) worst = fmax(worst, ulps(y[l], op(in.x[l]))); \
    if (tf_bitcast_f32_i32(tf_##op##_f32(in.x[1])) != ((i32v)y)[1]) worst = INFINITY; \
  } \
  printf("%f ", worst); \
}
"""


def worst_errors(platform, folder, step):
    main = "int main(void) {" + " ".join(f"SWEEP({name})" for name in FUNCTIONS) + "}"
    printed = platform.run(prelude(set()) + SWEEP + main, folder, flags=[f"-DSTEP={step}"])
    return dict(zip(FUNCTIONS, map(float, printed.split()), strict=True))


@pytest.mark.parametrize("platform", platforms())
def test_errors_are_within_three_units_in_the_last_place(platform, tmp_path):
    errors = worst_errors(platform, tmp_path, 20011 if platform.emulator else 2003)
    assert max(errors.values()) <= 3, errors


@pytest.mark.parametrize("platform", platforms())
def test_limits_are_exact_and_masked_scores_do_not_underflow(platform, tmp_path):
    main = r"""
    #include <fenv.h>
    #include <stdio.h>
    int main(void) {
      volatile float low[] = {-104, -1e4, -1e9, -0x1.fffffep127f, -1 / 0.f}, zero = 0, far = 12;
      for (int i = 0; i < 5; i++) printf("%g ", tf_exp_f32(low[i]));
      printf("%d ", fetestexcept(FE_UNDERFLOW));
      printf("%.9g %.9g %g", tf_exp_f32(zero), tf_cos_f32(zero), tf_log_f32(zero + 1));
      printf(" %.9g %.9g", tf_erf_f32(-far), tf_tanh_f32(far));
    }"""
    assert platform.run(prelude(set()) + main, tmp_path) == b"0 0 0 0 0 0 1 1 0 -1 1"
