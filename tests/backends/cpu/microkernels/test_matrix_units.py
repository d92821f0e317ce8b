"""bfloat16 and bytes on each matrix unit: the real one, a stand-in in plain C, or under qemu."""

import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.c_programs import require_programs
from support.exported import ARM_CLANG, ARM_GCC, Exported
from support.onnx_text import parse
from support.programs import Program, normal

import tenfuse
from tenfuse import Dim
from tenfuse.backends import backend_for
from tenfuse.base.dtypes import DType
from tenfuse.frontends import views
from tenfuse.frontends.composites.activations import relu
from tenfuse.frontends.composites.convolution import Slide, convolve
from tenfuse.frontends.composites.matmul import matmul
from tenfuse.frontends.composites.normalization import softmax
from tenfuse.frontends.composites.quantization import packed_matrix
from tenfuse.frontends.primitives import cast, contract
from tenfuse.ir.evaluate import evaluate
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.system.target import Cpu, least_target, named_target, runnable_targets, usable_targets

STAND_IN = Path(__file__).parents[3] / "support" / "matrix_units.h"
AMX, DOT, ARM = "x86-64-v4+amx", "x86-64-v4+bf16", "armv8.6-a"
on_x86 = pytest.mark.skipif("x86-64" not in runnable_targets(), reason="needs an x86 processor")


@dataclass
class Unit:
    cpu: Cpu
    folder: Path

    def program(self, function, *inputs, **options):
        return Program(function, *inputs, target=self.cpu, **options)

    def runner(self, program, toolchain=ARM_GCC):
        artifact = program.compiled.artifact
        if self.cpu.name == ARM and ARM not in runnable_targets():
            model = Exported.of(artifact, ARM, self.folder / toolchain.compiler[:5], toolchain)
        else:
            model = Executable(artifact, Resources(2))
        return lambda *arrays: list(model.run({f"x{n}": x for n, x in enumerate(arrays)}).values())


def open_unit(name, monkeypatch, folder):
    if name in (ARM, *runnable_targets()):
        return Unit(named_target(name), folder)
    monkeypatch.setenv("TENFUSE_CFLAGS", f"-include {STAND_IN}")
    here, theirs = named_target(usable_targets()[0]), named_target(name)
    if here.lanes < 16:  # Its tiles fit the stand-in, but the other kernels need this one's flags.
        monkeypatch.setattr(Cpu, "byte_dot", here.byte_dot)
    return Unit(replace(theirs, lanes=here.lanes, flags=here.flags), folder)


@pytest.fixture(
    params=[pytest.param(x, marks=[on_x86]) for x in (AMX, DOT)]
    + [pytest.param(ARM, marks=pytest.mark.slow)]
)
def unit(request, monkeypatch, tmp_path):
    return open_unit(request.param, monkeypatch, tmp_path)


@pytest.fixture
def amx(monkeypatch, tmp_path):
    return open_unit(AMX, monkeypatch, tmp_path)


def times(x, weights):
    return matmul(x, x.builder.constant(weights))


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def forms(program):
    nests = (nest for plan in program.plans for nest in plan.nests)
    return [nest.routine.form for nest in nests if hasattr(nest.routine, "form")]


def error(result, x, weights):
    """As a share of each result's usual size: the root of the sum of its terms' squares."""
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    return (abs(result - x @ weights) / np.sqrt(x**2 @ weights**2)).max(initial=0)


def test_operands_are_rounded_and_summed_in_float32(unit):
    weights, bias = normal(171, 83), normal(83)
    program = unit.program(
        lambda x: relu(times(x, weights) + x.builder.constant(bias)),
        ("m", 171),
        precision="bfloat16",
    )
    assert len(forms(program)) == len(program.plans) == 1
    run = unit.runner(program)
    for rows in (0, 1, 2, 7, 17, 33, 300):
        x = normal(rows, 171)
        expected = np.maximum(np.float64(rounded(x)) @ rounded(weights) + bias, 0)
        np.testing.assert_allclose(run(x)[0], expected, 0, 5e-5)


@pytest.mark.parametrize(("precision", "count"), [(None, 1), ("float32", 0)])
def test_a_product_of_bfloat16_needs_no_permission(precision, count):
    weights = normal(200, 400).astype(ml_dtypes.bfloat16)
    inputs, options = [(DType.BFLOAT16, ("m", 200))], {"precision": precision}
    program = Program(lambda x: times(x, weights), *inputs, target=named_target(DOT), **options)
    assert len(forms(program)) == count


@on_x86
def test_a_process_that_is_denied_the_tiles_runs_another_build(tmp_path):
    """Linux refuses them to a process with a signal stack that could not hold them."""
    weights = normal(64, 96)
    model = parse("(float[n, 64] x) => (float[n, 96] y) { y = MatMul(x, w) }", w=weights)
    tenfuse.compile(model, cpu=["x86-64", AMX], precision="bfloat16").save(tmp_path / "saved")
    script = """if True:
        import ctypes, sys, numpy, tenfuse
        room = ctypes.create_string_buffer(8192)
        stack = (ctypes.c_size_t * 3)(ctypes.addressof(room), 0, len(room))
        assert ctypes.CDLL(None).sigaltstack(stack, None) == 0
        print(tenfuse.load(sys.argv[1]).run({"x": numpy.ones((40, 64), "f")})["y"][39, 5])
    """
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "saved"])
    assert float(printed) == pytest.approx(weights[:, 5].sum(), abs=1e-5)


@pytest.mark.slow
def test_a_convolution_with_padding(unit):
    filters = normal(128, 40, 3, 3)

    def layer(x):
        return convolve(
            views.transpose(x, (0, 3, 1, 2)),
            x.builder.constant(filters),
            None,
            [Slide(3, 2, 1, 1, 1)] * 2,
            1,
        )

    program, x = unit.program(layer, (2, 19, 21, 40), precision="bfloat16"), normal(2, 19, 21, 40)
    assert forms(program)
    filters[:] = rounded(filters)
    expected = evaluate(program.graph, {"x0": rounded(x)})["y0"]
    np.testing.assert_allclose(unit.runner(program)(x)[0], expected, 0, 1e-4)


@pytest.mark.slow
def test_both_products_of_streamed_attention(unit):
    def attention(q, k, v):
        shares = softmax(contract(q, "hid", k, "hjd", "hij") / 8.0, [2])
        return contract(shares, "hij", v, "hjd", "hid")

    inputs = (3, "i", 64), (3, Dim("j", typical=2000), 64), (3, "j", 64)
    program = unit.program(attention, *inputs, precision="bfloat16", fusion="greedy")
    assert len(forms(program)) == 2 and program.plans[0].streamed
    run = unit.runner(program)
    for queries, keys in ((1, 5), (70, 1), (131, 450)):
        arrays = normal(3, queries, 64), normal(3, keys, 64, seed=1), normal(3, keys, 64, seed=2)
        expected = evaluate(program.graph, {f"x{n}": rounded(x) for n, x in enumerate(arrays)})[
            "y0"
        ]
        np.testing.assert_allclose(run(*arrays)[0], expected, 0, 1e-2 * abs(expected).max())


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param(AMX, marks=on_x86), ARM])
def test_products_of_bytes_are_exact_for_every_pair_of_signs(name, monkeypatch, tmp_path):
    unit, random, types = (
        open_unit(name, monkeypatch, tmp_path),
        np.random.default_rng(0),
        (np.int8, np.uint8),
    )
    weights = [random.integers(0, 256, (330, 170)).astype(dtype) for dtype in types]

    def products(*inputs):
        constants = [cast(inputs[0].builder.constant(w), DType.INT32) for w in weights]
        return tuple(matmul(cast(x, DType.INT32), w) for x in inputs for w in constants)

    program = unit.program(products, *[(DType.of(dtype), ("m", 330)) for dtype in types])
    assert len(set(forms(program))) == 4
    arrays = [random.integers(0, 256, (37, 330)).astype(dtype) for dtype in types]
    expected = [np.int32(x) @ np.int32(w) for x in arrays for w in weights]
    for toolchain in (ARM_GCC, ARM_CLANG) if name == ARM else (None,):
        np.testing.assert_array_equal(unit.runner(program, toolchain)(*arrays), expected)


@on_x86
@pytest.mark.parametrize(
    ("exact", "precision", "products", "bound"),
    [
        (False, "bfloat16x3", 3, 4e-5),
        (True, "bfloat16x3", 2, 2e-5),
        (True, None, 3, 2e-6),
        (True, "float32", 3, 2e-6),
    ],
)
def test_several_terms_on_the_tiles(amx, exact, precision, products, bound):
    weights = rounded(normal(200, 400)) if exact else normal(200, 400)
    program = amx.program(lambda x: times(x, weights), ("m", 200), precision=precision)
    assert [form.products for form in forms(program)] == [products]
    x = normal(40, 200) * np.logspace(-36, 35, 40, dtype=np.float32)[:, None]
    assert error(amx.runner(program)(x)[0], x, weights) < bound


@on_x86
def test_three_terms_keep_infinities_nan_and_tiny_values(amx):
    weights = rounded(normal(200, 400))
    weights[0] = 0
    program, x = amx.program(lambda x: times(x, weights), ("m", 200)), normal(7, 200)
    x[0, 3], x[1, 0], x[2, 9], x[3] = np.inf, np.inf, np.nan, 0
    x[4] *= np.float32(1e-41)
    x[5], x[5, 0] = x[5] * np.float32(1e-30), 1e30
    x[6, 0] = np.finfo(np.float32).max
    (result,) = amx.runner(program)(x)
    with np.errstate(invalid="ignore"):
        expected = np.einsum("rk,kn->rn", np.float64(x), weights)
    np.testing.assert_array_equal(result[:4], expected[:4])
    np.testing.assert_allclose(result[4], expected[4], 0, 1e-43)
    assert error(result[5:], x[5:], weights) < 2e-6


@pytest.mark.parametrize("name", [AMX, DOT, ARM])
@pytest.mark.parametrize(("precision", "scale"), [(None, 1), ("float32", 1), ("bfloat16x3", 1e-20)])
def test_nothing_is_rounded_without_leave(name, precision, scale):
    weights = normal(200, 400) * np.float32(scale)
    program = Program(
        lambda x: times(x, weights), ("m", 200), target=named_target(name), precision=precision
    )
    stages = program.stages
    scheduler = backend_for(program.target, program.options).scheduler(stages)
    assert [type(x).__name__ for x in scheduler.microkernels(stages.stages[0])] == ["MultiplyAdd"]


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["cc", "clang"])
def test_the_real_instructions_assemble(compiler, monkeypatch):
    require_programs(compiler)
    monkeypatch.setenv("CC", compiler)
    for name in (AMX, DOT):
        weights = normal(200, 400)
        program = Program(
            lambda x, w=weights: times(x, w),
            ("m", 200),
            target=named_target(name),
            precision="bfloat16",
        )
        (kernel,) = program.part.loops.kernels
        assert (
            program.compiled.artifact.code()
            and least_target(program.target, kernel.features).name == name
        )


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"), [(4, 32, False), (2, 16, True), (8, 128, True)]
)
def test_quantized_weights_give_the_same_bits_on_the_tiles(amx, bits, block, has_zeros):
    random, blocks = np.random.default_rng(0), -(-600 // block)
    stored = random.integers(0, 256, (70, blocks * block * bits // 8), np.uint8)
    parts = stored, normal(70, blocks), normal(70, blocks, seed=1) if has_zeros else None

    def layer(x):
        constants = (None if each is None else x.builder.constant(each) for each in parts)
        return contract(x, "mk", packed_matrix(*constants, bits, block, 600, True), "nk", "mn")

    program, x = amx.program(layer, ("m", 600)), normal(101, 600)
    assert program.part.loops.kernels[0].features == {"amx_int8"}
    run = amx.runner(program)
    np.testing.assert_array_equal(
        run(x)[0], np.concatenate([run(x[n : n + 7])[0] for n in range(0, 101, 7)])
    )
    expected = evaluate(program.graph, {"x0": x})["y0"]
    np.testing.assert_allclose(run(x)[0], expected, 0, 1e-2 * abs(expected).max())
