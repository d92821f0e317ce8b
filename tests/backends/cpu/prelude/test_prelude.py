"""Every function of the prelude against NumPy, on the edge values of its type."""

import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from support.c_programs import platforms
from support.edge_values import BINARY, COUNT, EXACT, samples

from tenfuse.backends.cpu.prelude import prelude
from tenfuse.base.dtypes import DType
from tenfuse.expr.operators import COMBINERS, COMPARISONS, Op, accepts, apply, convert

BOOL, I64, F32 = DType.BOOL, DType.INT64, DType.FLOAT32


@dataclass
class Case:
    """`code` runs for each block of lanes, with pointers a, b, c to its inputs and r to fill."""

    code: str
    inputs: tuple[np.ndarray, ...]
    expected: np.ndarray
    ulps: int = 0
    defined: np.ndarray | bool = True
    signed_zeros: bool = True


def name_of(array):
    return DType.of(array.dtype).value


def both_forms(function, inputs, expected, **tolerance):
    named = list(zip("abc", inputs, strict=False))
    scalars = ", ".join(f"{name}[l]" for name, _ in named)
    vectors = ", ".join(f"tf_load_{name_of(x)}v({name})" for name, x in named)
    yield Case(f"EACH r[l] = {function}({scalars})", inputs, expected, **tolerance)
    store = f"tf_store_{name_of(expected)}v"
    yield Case(f"{store}(r, {function}v({vectors}))", inputs, expected, **tolerance)
    if expected.dtype.kind in "iu" and expected.itemsize < 4:  # a store would hide stray high bits
        widened = f"tf_cast_{name_of(expected)}_i64v({function}v({vectors}))"
        yield Case(f"tf_store_i64v(r, {widened})", inputs, expected.astype(np.int64), **tolerance)


def operator_cases(dtype):
    for op in Op:
        if not accepts(op, dtype) or (dtype.arithmetic is not dtype and op is not Op.SELECT):
            continue
        inputs = samples(dtype)[: 3 if op is Op.FMA else 2 if op in BINARY else 1]
        if op is Op.SELECT:
            inputs = (samples(BOOL)[0], *samples(dtype)[:2])
        if op is Op.FMA and dtype.is_float:  # where rounding once or twice makes no difference
            inputs = tuple(np.rint(np.clip(x, -999, 999)) for x in inputs)
        expected, ulps = apply(op, *inputs), 0
        if dtype.is_float and op not in EXACT | COMPARISONS | {Op.FMA}:
            expected = apply(op, *(x.astype(np.float64) for x in inputs)).astype(dtype.numpy)
            ulps = 3
        zeros = op not in (Op.MAX, Op.MIN)
        function = f"tf_{op.value}_{dtype.value}"
        yield from both_forms(function, inputs, expected, ulps=ulps, signed_zeros=zeros)


def cast_cases(source, dtypes):
    x = samples(source)[0]
    for result in dtypes:
        defined = True
        if source.is_float and result.is_integer:
            defined = (x.astype(np.float64) >= -(2.0**63)) & (x.astype(np.float64) < 2.0**64)
        pair = f"{source.value}_{result.value}"
        yield from both_forms(f"tf_cast_{pair}", (x,), convert(x, result), defined=defined)
        if source.bytes == result.bytes and BOOL not in (source, result):
            yield from both_forms(f"tf_bitcast_{pair}", (x,), x.view(result.numpy))


def movement_cases(dtype, lanes):
    x, mask, v = samples(dtype)[0], samples(BOOL)[1], f"{dtype.value}v"
    blocks, load, zero = x.reshape(-1, lanes), f"tf_load_{v}(a)", np.zeros((), x.dtype)
    last = "TF_LANES - 1"
    back = "tf_neg_i64v(tf_iota_i64v()), tf_load_b8v(b)"
    stored = {
        f"tf_gather_{v}(a + {last}, {back})": np.where(mask, blocks[:, ::-1].ravel(), zero),
        f"tf_splat_{v}(a[1])": blocks[:, 1].repeat(lanes),
        f"tf_splat_last_{v}({load})": blocks[:, -1].repeat(lanes),
        f"tf_reverse_{v}({load})": blocks[:, ::-1],
        f"tf_load_strided_{v}(a + {last}, -1)": blocks[:, ::-1],
        f"tf_load_masked_{v}(a, tf_load_b8v(b))": np.where(mask, x, zero),
    }
    if dtype.is_integer:
        stored[f"tf_iota_{v}()"] = (np.arange(COUNT) % lanes).astype(x.dtype)
    statements = {f"tf_store_{v}(r, {value})": expected for value, expected in stored.items()}
    statements |= {
        f"EACH r[l] = tf_lane_{v}({load}, l)": x,
        f"tf_stream_{v}(r, {load}); tf_stream_fence()": x,
        f"tf_store_strided_{v}(r + {last}, -1, {load})": blocks[:, ::-1],
        f"tf_store_masked_{v}(r, {load}, tf_load_b8v(b))": np.where(mask, x, zero),
        f"tf_scatter_{v}(r + {last}, {back}, {load})": np.where(mask, x, zero).reshape(-1, lanes)[
            :, ::-1
        ],
    }
    for code, expected in statements.items():
        yield Case(code, (x, mask), expected.ravel())


def combiner_cases(dtype, lanes):
    v = f"{dtype.value}v"
    for op in sorted(COMBINERS, key=str):
        if not accepts(op, dtype) or dtype.arithmetic is not dtype:
            continue
        x = samples(dtype)[2].copy()
        if dtype.is_float:  # small integers combine exactly in any order
            x = np.random.default_rng(1).choice([-2, -1, 1, 2, 3], COUNT).astype(x.dtype)
            x[::67] = np.nan
        scan = x.reshape(-1, lanes).copy()
        for lane in range(1, lanes):
            scan[:, lane] = apply(op, scan[:, lane - 1], scan[:, lane])
        operand = f"{op.value}_{v}(tf_load_{v}(a))"
        yield Case(f"tf_store_{v}(r, tf_scan_{operand})", (x,), scan.ravel())
        yield Case(f"EACH r[l] = tf_reduce_{operand}", (x,), scan[:, -1].repeat(lanes))


def index_cases(lanes):
    a, b, _ = samples(I64)
    b = np.maximum(b, 0)
    yield Case("EACH r[l] = tf_floor_div(a[l], b[l])", (a, b), a // np.maximum(b, 1))
    yield Case("EACH r[l] = tf_floor_mod(a[l], b[l])", (a, b), a % np.maximum(b, 1))
    yield Case("EACH r[l] = tf_imin(a[l], b[l])", (a, b), np.minimum(a, b))
    yield Case("EACH r[l] = tf_imax(a[l], b[l])", (a, b), np.maximum(a, b))
    n = a[: COUNT // lanes].repeat(lanes)
    below = np.arange(COUNT) % lanes < n
    yield Case("tf_store_b8v(r, tf_lanes_below(*a))", (n,), below)
    yield Case("tf_store_b8v(r, tf_lanes_from(*a))", (n,), ~below)
    bytes_ = np.arange(COUNT).astype(np.uint8)
    yield Case("tf_store_b8v(r, tf_load_b8v(a))", (bytes_,), bytes_ != 0)
    for x in (np.arange(COUNT).astype(dtype) for dtype in (np.int8, np.int16, np.float32)):
        for rows, columns in (lanes, lanes), (lanes - 1, 2):
            expected, square = np.zeros_like(x), x[:800].reshape(-1, 50)[:columns, :rows]
            expected[: 30 * rows].reshape(-1, 30)[:, :columns] = square.T
            code = f"if (i == 0) tf_transpose_{8 * x.itemsize}(a, 50, r, 30, {rows}, {columns})"
            yield Case(code, (x,), expected)


def program(dtypes, cases):
    calls = {(op, dtype) for op in Op for dtype in dtypes}
    lines = [prelude(set(dtypes), calls), "#include <stdio.h>", "#include <string.h>"]
    lines.append("#define EACH for (int l = 0; l < TF_LANES; l++)")
    lines.append(f"_Alignas(64) char a_[{8 * COUNT}], b_[{8 * COUNT}], c_[{8 * COUNT}];")
    lines.append(f"_Alignas(64) char r_[{8 * COUNT}];")
    for number, case in enumerate(cases):
        named = [*zip("abc", case.inputs, strict=False), ("r", case.expected)]
        pointers = " ".join(
            f"__attribute__((unused)) {name_of(x)} *{n} = ({name_of(x)} *){n}_ + i;"
            for n, x in named
        )
        lines.append(f"static void case{number}(i64 i) {{ {pointers} {case.code}; }}")
    lines.append("struct { void (*code)(i64); size_t bytes[4]; } cases[] = {")
    for number, case in enumerate(cases):
        sizes = ", ".join(str(x.nbytes) for x in (case.expected, *case.inputs))
        lines.append(f"{{case{number}, {{{sizes}}}}},")
    lines.append(f"""}};
    int main(void) {{
      for (int n = 0; n < {len(cases)}; n++) {{
        char *inputs[] = {{a_, b_, c_}};
        for (int k = 0; k < 3; k++)
          if (fread(inputs[k], 1, cases[n].bytes[k + 1], stdin) != cases[n].bytes[k + 1]) return 1;
        memset(r_, 0, sizeof r_);
        for (i64 i = 0; i < {COUNT}; i += TF_LANES) cases[n].code(i);
        fwrite(r_, 1, cases[n].bytes[0], stdout);
      }}
    }}""")
    return "\n".join(lines)


def mistakes(case, actual):
    expected = case.expected
    if not DType.of(expected.dtype).is_float:
        bits = f"u{expected.itemsize}"
        return case.defined & (actual.view(bits) != expected.view(bits))
    allowed = case.ulps * abs(np.spacing(expected).astype(np.float64))
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    same = (actual == expected) | (abs(actual - expected) <= allowed)
    if case.signed_zeros:
        same &= np.signbit(actual) == np.signbit(expected)
    return ~(same | (np.isnan(actual) & np.isnan(expected)))


def check(platform, dtypes, folder, flags=()):
    with warnings.catch_warnings(action="ignore"):  # edge values overflow on purpose
        cases = list(index_cases(platform.lanes))
        for dtype in dtypes:
            cases += [*operator_cases(dtype), *cast_cases(dtype, dtypes)]
            cases += [*movement_cases(dtype, platform.lanes)]
            cases += [*combiner_cases(dtype, platform.lanes)]
        given = b"".join(x.tobytes() for case in cases for x in case.inputs)
        printed, offset, failures = (
            platform.run(program(dtypes, cases), folder, given, flags),
            0,
            [],
        )
        for case in cases:
            actual = np.frombuffer(printed, case.expected.dtype, COUNT, offset)
            offset += actual.nbytes
            for i in np.flatnonzero(mistakes(case, actual))[:1]:
                operands = [str(x[i]) for x in case.inputs]
                failures.append(f"{case.code} of {operands}: {actual[i]}, not {case.expected[i]}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("platform", platforms()[:1])
def test_a_type_of_each_kind_agrees_with_numpy(platform, tmp_path):
    check(platform, [BOOL, DType.INT8, I64, DType.FLOAT16, F32], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("platform", platforms())
def test_every_type_agrees_with_numpy(platform, tmp_path):
    check(platform, list(DType), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("platform", platforms()[:1])
def test_nothing_is_undefined(platform, tmp_path):
    sanitize = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    check(platform, list(DType), tmp_path, ["-O1", "-fno-wrapv", *sanitize])


@pytest.mark.parametrize("platform", platforms())
def test_masked_lanes_may_lie_in_forbidden_pages(platform, tmp_path):
    dtypes = [BOOL, DType.FLOAT16, F32, I64]
    calls = " ".join(f"BOTH_ENDS({dtype.value})" for dtype in dtypes)
    main = f"""
    #include <sys/mman.h>
    #define COPY(T, p, m) tf_store_masked_##T##v(p, tf_load_masked_##T##v(p, m), m);
    #define BOTH_ENDS(T) COPY(T, (T *)(open + page) - n, tf_lanes_below(n)) \\
                         COPY(T, (T *)open - n, tf_lanes_from(n))
    int main(void) {{
      int page = 65536;
      char *open = (char *)mmap(0, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0) + page;
      mprotect(open, page, PROT_READ | PROT_WRITE);
      for (volatile int n = 0; n <= TF_LANES; n++) {{ {calls} }}
    }}"""
    platform.run(prelude(set(dtypes)) + main, tmp_path)


def test_only_the_types_asked_for_are_expanded():
    assert "TF_INTEGER(u16" in prelude({DType.UINT16})
    assert "TF_INTEGER(u16" not in prelude({F32})
