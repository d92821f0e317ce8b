from functools import partial

import numpy as np
from support.programs import Program, normal

from tenfuse import Dim
from tenfuse.backends.cpu.scheduler import CpuScheduler
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.composites.normalization import layer_norm, softmax
from tenfuse.frontends.primitives import contract, elementwise, reduce, scan
from tenfuse.ir.loops import Prefetch, Store, statements
from tenfuse.kernel.refusals import ScratchTooLarge, TooFewTiles, UnboundedRegion
from tenfuse.system.target import named_target


def verdict_on_all(program):
    stages = program.stages
    scheduler = CpuScheduler(stages, program.target, program.options, 2)
    return scheduler.assess(frozenset(range(len(stages.stages))))


def six_scans(x):
    for number in range(6):
        x = scan(Op.ADD, x, 1, reverse=number % 2 == 1)
    return x


def test_a_tile_cannot_hold_a_tensor_and_its_transpose():
    def symmetric(x):
        y = elementwise(Op.EXP, x)
        return y + views.transpose(y, [1, 0])

    assert verdict_on_all(Program(symmetric, ("n", "n"))) == UnboundedRegion()


def test_a_shared_axis_of_one_leaves_too_few_tiles():
    def both_ways(x):
        return scan(Op.ADD, scan(Op.ADD, x, 1), 2)

    assert verdict_on_all(Program(both_ways, ("batch", 300, 300))) == TooFewTiles(1, 2)


def test_one_heavy_item_keeps_its_threads_whatever_the_typical_count():
    def pooled_and_normalized(x):
        product = contract(x, "nik", x.builder.constant(normal(512, 512)), "kj", "nij")
        pooled = reduce(Op.MAX, product, [1])
        return pooled - reduce(Op.ADD, pooled, [1], keepdims=True)

    items = Dim("n", typical=128)
    assert verdict_on_all(Program(pooled_and_normalized, (items, 64, 512))) == TooFewTiles(1, 2)
    assert verdict_on_all(Program(pooled_and_normalized, (items, 8, 512))).tiles > 1


def test_scratch_is_what_the_memory_mode_makes_of_it():
    rows = (DType.INT32, (64, 2048))
    limited = {"scratch_limit": 20480}
    assert verdict_on_all(Program(six_scans, rows, memory="none", **limited)) == ScratchTooLarge(
        5 * 8192, 20480
    )
    assert (
        verdict_on_all(Program(six_scans, rows, memory="color", **limited)).scratch_bytes
        == 2 * 8192
    )
    program = Program(six_scans, rows, **limited)
    assert program.part.loops.kernels[0].scratch_bytes.value == 8192
    program.check(np.arange(64 * 2048, dtype=np.int32).reshape(64, 2048), tolerance=0)


def test_like_layers_share_their_kernels():
    def layers(count, x):
        for seed in range(count):
            weights = x.builder.constant(normal(512, 512, seed=seed))
            x = layer_norm(contract(x, "mk", weights, "kn", "mn"), [1], None, None, 1e-5)
        return x

    few, many = (Program(partial(layers, count), ("rows", 512)) for count in (3, 9))
    assert len(many.part.loops.launches) > 2 * len(few.part.loops.launches)
    assert len(many.part.loops.kernels) == len(few.part.loops.kernels)
    many.check(normal(9, 512))


def test_a_large_chain_fetches_ahead_and_writes_past_the_cache():
    def centered(x):
        y = elementwise(Op.TANH, x)
        return y - reduce(Op.ADD, y, [1], keepdims=True)

    def found(rows):
        program = Program(centered, (rows, 1024))
        body = list(statements(program.part.loops.kernels[0].body))
        return (
            program,
            any(isinstance(x, Prefetch) for x in body),
            any(isinstance(x, Store) and x.stream for x in body),
        )

    assert found(4)[1:] == (False, False)
    rows = Program(centered, (1, 1)).target.l3_bytes // 4096
    program, *both = found(rows)
    assert both == [True, True]
    program.check(normal(rows, 1024))


def test_only_harmless_divisions_become_multiplications():
    program = Program(lambda x: (x / 49.0, x / 8.0), (64,))
    values = np.arange(64, dtype=np.float32) * 49
    program.check(values, tolerance=0)
    code = "".join(program.compiled.code.kernels.values())
    assert code.count("tf_div_f32v") == code.count("tf_mul_f32v") == 1


def test_rows_leave_room_for_blocks_of_a_stream():
    def weighted(scores, values):
        return contract(softmax(scores, [2]), "hqk", values, "hkd", "hqd")

    program = Program(weighted, (6, "n", "n"), (6, "n", 256), target=named_target("x86-64-v3"))
    (plan,) = program.plans
    assert plan.cuts[plan.streamed].capacity >= 32
