import ctypes

from tenfuse.expr.filling import least_filling
from tenfuse.host.program import header
from tenfuse.system.toolchain import build_library


def test_the_last_wave_is_nearly_full():
    assert [least_filling(tiles, 2) for tiles in (0, 1, 2, 3, 9)] == [2, 2, 1, 2, 1]
    assert least_filling(6, 16) == 5


def test_kernels_count_as_reports_do():
    source = header("base.h") + "int filling(int a, int b) { return tf_filling(a, b); }"
    in_c = ctypes.CDLL(build_library({"filling.c": source}, [])).filling
    cases = [(tiles, threads) for tiles in range(150) for threads in range(1, 130)]
    assert [in_c(*x) for x in cases] == [least_filling(*x) for x in cases]
