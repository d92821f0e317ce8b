"""The hand-written C that opens every file of generated kernels.

    prelude({DType.INT8})   ->   text that defines i8, i8v, tf_add_i8v, tf_cast_i8_f32v, ...

The headers beside this file define macros, and only the types asked for are expanded, since every
file pays for its prelude. bool, int32, int64 and float32 are always there. The text is the same
for every processor: the compiler's flags choose the instructions and `TF_LANES`.

The longer float functions are in `routines`, and come only if they are called. Each of those
headers serves both widths: `$` in it is replaced by 32 or 64.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from functools import cache
from importlib.resources import files
from itertools import product

from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.host.program import header

_ALWAYS = frozenset({DType.BOOL, DType.INT32, DType.INT64, DType.FLOAT32})
_HEADERS = (
    "types.h",
    "masks.h",
    "x86.h",
    "neon.h",
    "packing.h",
    "memory.h",
    "across_lanes.h",
    "arithmetic.h",
    "casts.h",
    "byte_dot.h",
)
# Each header of routines after those that it calls, with the operators that need it.
_ROUTINES = {
    "exponential.h": {Op.EXP, Op.TANH, Op.EXPM1, Op.SINH, Op.COSH, Op.ERF, Op.POW},
    "erf.h": {Op.ERF},
    "logarithm.h": {Op.LOG, Op.LOG1P, Op.ASINH, Op.ACOSH, Op.ATANH, Op.POW},
    "power.h": {Op.POW},
    "circular.h": {Op.SIN, Op.COS, Op.TAN},
    "inverse_circular.h": {Op.ATAN, Op.ATAN2, Op.ASIN, Op.ACOS},
}
_IN_TRANSCENDENTAL = {Op.EXP, Op.LOG, Op.TANH, Op.ERF, Op.SIN, Op.COS}


def prelude(dtypes: Set[DType], calls: Set[tuple[Op, DType]] = frozenset()) -> str:
    """`calls` are the operators that the file applies, each with the type of its operands."""
    wanted = [dtype for dtype in DType if dtype in dtypes or dtype in _ALWAYS]
    definitions = [_define(dtype) for dtype in wanted if dtype is not DType.BOOL]
    parts = [
        header("base.h"),
        *map(_header, _HEADERS),
        *definitions,
        *_casts(wanted),
        _header("transcendental.h"),
    ]
    singles = {op for op, dtype in calls if dtype is DType.FLOAT32} - _IN_TRANSCENDENTAL
    doubles = {op for op, dtype in calls if dtype is DType.FLOAT64}
    return "\n".join([*parts, *_routines(singles, 32), *_routines(doubles, 64)])


def _routines(ops: Set[Op], width: int) -> list[str]:
    names = [name for name, served in _ROUTINES.items() if ops & served]
    names = ["registers.h", *names] if names else []
    return [_header(f"routines/{name}").replace("$", str(width)) for name in names]


@cache
def _header(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _is_half(dtype: DType) -> bool:
    return dtype.arithmetic is not dtype


def _lane(dtype: DType) -> str:
    """The type of a lane and its width, as macro arguments."""
    width = 8 * max(4, dtype.bytes)
    return f"{dtype.value[0]}{width}, {width}"


def _define(dtype: DType) -> str:
    if dtype.is_integer:
        return f"TF_INTEGER({dtype.value}, {8 * dtype.bytes}, {_lane(dtype)})"
    if _is_half(dtype):
        return f"TF_HALF({dtype.value})"
    return "TF_FLOAT(f32, 32, f)" if dtype is DType.FLOAT32 else "TF_FLOAT(f64, 64, )"


def _casts(dtypes: list[DType]) -> Iterator[str]:
    """Each cast after those that it calls."""
    halves = [dtype for dtype in dtypes if _is_half(dtype)]
    pairs = list(product(dtypes, dtypes))
    for source, result in sorted(pairs, key=lambda pair: pair[0].is_float):
        if source not in halves and result not in halves:
            yield _plain_cast(source, result)
    yield from (f"TF_CAST_HALF({half.value})" for half in halves)
    for source, result in pairs:
        if (source in halves or result in halves) and DType.FLOAT32 not in (source, result):
            yield _half_cast(source, result)
        if source.bytes == result.bytes and DType.BOOL not in (source, result):
            yield f"TF_BITCAST({source.value}, {result.value})"


def _plain_cast(source: DType, result: DType) -> str:
    if source is result:
        return f"TF_CAST_SAME({source.value})"
    if source is DType.BOOL:
        return f"TF_CAST_FROM_BOOL({result.value})"
    if result is DType.BOOL:
        return f"TF_CAST_TO_BOOL({source.value})"
    if source.is_float and result.is_integer:
        return f"TF_CAST_TO_INTEGER({source.value}, {8 * source.bytes}, {result.value})"
    if source.is_integer and source.bytes == 8 and result is DType.FLOAT32:
        instruction = "scvtf" if source.is_signed else "ucvtf"
        return f'TF_CAST_LONG_TO_FLOAT({source.value}, "{instruction}")'
    macro = "TF_CAST_TO_NARROW" if result.bytes < 4 else "TF_CAST_NUMBER"
    return f"{macro}({source.value}, {_lane(source)}, {result.value}, {8 * result.bytes})"


def _half_cast(source: DType, result: DType) -> str:
    if source is result:
        return f"TF_CAST_SAME({source.value})"
    if (source, result) == (DType.FLOAT64, DType.FLOAT16):
        return "TF_CAST_DOUBLE_TO_HALF()"
    return f"TF_CAST_THROUGH({source.value}, f32, {result.value})"
