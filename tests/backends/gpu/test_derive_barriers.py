"""Barriers stand where the memory plan needs them. Oclgrind is the judge of that."""

from dataclasses import replace

import pytest
from support.gpu_programs import PROGRAMS
from support.gpus import under_oclgrind

from tenfuse.backends.gpu.derive_barriers import derive_barriers
from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Var, constant, size
from tenfuse.expr.value import Load, const
from tenfuse.ir import loops as ir
from tenfuse.ir.memory import Block
from tenfuse.ir.signature import BrokenIR, Signature

GROUP = ir.WorkGroup(32, 1024, 1)


def step(written, read=None):
    def at(name):
        return Load(DType.FLOAT32, name, (GROUP.thread.index,), ONE)

    value = at(read) if read else const(0, DType.FLOAT32)
    return ir.Phase(written, (ir.Store(at(written), value),))


def outline(*body, overwrites=(), **offsets):
    """The steps and barriers, in order. Each block has 128 bytes."""
    blocks = tuple(Block(name, constant(128)) for name in offsets)
    kernel = ir.Kernel("k", (), blocks, (), Var("tile", ONE), body, overwrites, group=GROUP)
    kernel = replace(kernel, offsets={name: ZERO + x for name, x in offsets.items()})
    loops = ir.Loops(Signature((), (), (), (), ()), (ir.Launch(kernel, (), ()),), {}, ())
    return [
        x.place.buffer if isinstance(x, ir.Store) else f"|{'|' * x.buffers} {x.reason}"
        for x in ir.statements(derive_barriers(loops).kernels[0].body)
        if isinstance(x, ir.Store | ir.Barrier)
    ]


def test_only_the_plan_decides_whether_reuse_needs_a_barrier():
    body = step("a"), step("out", "a"), step("b")
    start = ["a", "| a has been written", "out"]
    assert outline(*body, a=0, b=128) == [*start, "b"]
    assert outline(*body, a=0, b=64) == [*start, "| b reuses the bytes of a", "b"]
    assert outline(*body, a=0, b=size("n")) == [*start, "| b reuses the bytes of a", "b"]


def test_reads_need_no_barrier_between_them():
    assert outline(step("x", "a"), step("y", "a"), a=0) == ["x", "y"]


def test_the_statements_of_one_step_need_no_barrier_between_them():
    unrolled = ir.Phase("", (*step("a").body, *step("a").body, *step("x").body))
    assert outline(unrolled, a=0) == ["a", "a", "x"]
    around = ir.Phase("", (*step("a").body, *step("a").body, step("x", "a"), *step("a").body))
    assert outline(around, a=0) == ["a", "a", "| a has been written", "x", "| a has been read", "a"]


def test_the_end_of_a_loop_meets_its_start():
    loop = ir.For(Var("i", size("n")), (step("a"), step("out", "a")))
    assert outline(loop, a=0) == ["| a has been read", "a", "| a has been written", "out"]


def test_a_barrier_in_a_loop_that_may_not_run_covers_nothing():
    def around(count):
        loop = ir.For(Var("i", count), (step("x", "a"),))
        return outline(step("a"), loop, step("y", "a"), a=0).count("| a has been written")

    assert (around(constant(3)), around(size("n"))) == (1, 2)


def test_a_result_over_its_operand_waits_for_global_memory():
    body = step("a", "old"), step("x", "a"), step("new")
    assert outline(*body, a=0)[-2:] == ["x", "new"]
    assert outline(*body, overwrites=(("new", "old"),), a=0)[-2] == "|| new reuses the bytes of old"


def test_no_barrier_goes_where_threads_part():
    with pytest.raises(BrokenIR, match="threads would part"):
        outline(ir.For(Var("i", GROUP.thread.index), (step("a"), step("out", "a"))), a=0)


@pytest.mark.gpu
@pytest.mark.slow
def test_oclgrind_finds_nothing():
    assert under_oclgrind("-m", "support.gpu_programs", "opencl").split() == list(PROGRAMS)


@pytest.mark.gpu
@pytest.mark.slow
def test_oclgrind_finds_nothing_on_the_least_of_devices():
    names = ["layer_norm", "product", "scans_in_place", "sort"]
    least = "--max-wgsize", "16", "--local-mem-size", "1024"
    assert (
        under_oclgrind("-m", "support.gpu_programs", "opencl", *names, options=least).split()
        == names
    )


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("attention", "reuses the bytes"),
        ("product", "has been read"),
        ("scans", "has been written"),
    ],
)
def test_oclgrind_finds_a_race_when_a_barrier_is_taken_out(program, reason):
    printed = under_oclgrind("-m", "support.gpu_programs", "opencl", program, "--without", reason)
    assert "data race at local memory" in printed
