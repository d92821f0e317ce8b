import itertools
import json
import pickle
import re
from functools import cache

import numpy as np
import pytest
from support.small_models import parse

import tenfuse
from tenfuse.base.dtypes import DType
from tenfuse.base.options import Options
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Builder
from tenfuse.frontends.primitives import contract, elementwise, gather
from tenfuse.ir.loops import THREADS
from tenfuse.memory.arrangement import offsets
from tenfuse.memory.check_plan import live_bytes
from tenfuse.pipeline import compile_graph
from tenfuse.report import explain, report_at, timed
from tenfuse.report.describe import describe
from tenfuse.report.limits import Limits, measure_limits
from tenfuse.report.tables import profile_table
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.system.target import host_target

WIDTH = 64
ROW_BYTES = 4 * WIDTH
NAMES = ["embed", "dense", "bend", "bend\x1b[2J\nagain", "grow"]


@cache
def compiled(**options):
    """Look rows up in a large table, multiply by a matrix, then apply three maps."""
    builder, random = Builder(), np.random.default_rng(0)
    tokens = builder.input("tokens", DType.INT64, ["n"])
    table, weights = (
        builder.constant(random.standard_normal((rows, WIDTH), np.float32))
        for rows in (5000, WIDTH)
    )
    with builder.operator(NAMES[0], "Gather"):
        shape = (*tokens.shape, WIDTH)
        x = gather(
            table, [views.reshape(tokens, (*tokens.shape, 1)), views.positions(builder, shape, 1)]
        )
    with builder.operator(NAMES[1], "MatMul"):
        x = contract(x, "mk", weights, "kn", "mn")
    for name, op in zip(NAMES[2:], (Op.TANH, Op.TANH, Op.EXP), strict=True):
        with builder.operator(name, op.name.title()):
            x = elementwise(op, x)
    return compile_graph(builder.finish({"y": x}), host_target(), Options(threads=2, **options))


def report(rows=100, **options):
    return explain(compiled(**options), {"tokens": (rows,)}, 2)


def test_traffic_and_arithmetic_follow_from_the_shape():
    apart = report(fusion="none")
    assert [launch.ops for launch in apart.kernels] == [[name] for name in NAMES]
    tensor = 100 * ROW_BYTES
    traffic = [800 + 2 * tensor, 2 * tensor + WIDTH * ROW_BYTES, *[2 * tensor] * 3]
    assert [launch.traffic_bytes for launch in apart.kernels] == traffic
    assert [x.flops for x in apart.kernels] == [0, 2 * 100 * WIDTH**2, *[100 * WIDTH] * 3]
    # More rows than the table has cannot read more than the table.
    gathered = report(9000, fusion="none").kernels[0].traffic_bytes
    assert gathered == 9000 * (8 + ROW_BYTES) + 5000 * ROW_BYTES


def test_fusion_removes_traffic_and_keeps_every_operator():
    apart, fused = report(fusion="none"), report(fusion="greedy", max_ops=3)
    assert [op for launch in fused.kernels for op in launch.ops] == NAMES
    assert apart.traffic_bytes - fused.traffic_bytes == 3 * 2 * 100 * ROW_BYTES
    assert fused.flops == apart.flops


def test_a_boundary_has_its_reason_in_the_users_names():
    fused = report(fusion="greedy", max_ops=3)
    (boundary,) = fused.boundaries
    assert (boundary.producer, boundary.consumer) == (0, 1)
    assert boundary.producer_op == fused.kernels[0].ops[-1]
    assert boundary.consumer_op == fused.kernels[1].ops[0]
    assert "max_ops" in boundary.reason and boundary.reason in str(fused)


@pytest.mark.parametrize("memory", ["color", "pack"])
@pytest.mark.parametrize("rows", [0, 1, 100, 3333])
def test_memory_figures_are_those_of_the_planner_and_of_the_code(memory, rows):
    options = {"fusion": "none"} if memory == "pack" else {"fusion": "none", "memory": memory}
    program, figures = compiled(**options), report(rows, **options)
    sizes = program.parts[0].loops.signature.bind({"tokens": (rows,)}) | {THREADS.variable: 2}
    executable = Executable(program.artifact, Resources(2))
    assert figures.workspace_bytes == executable.workspace_bytes({"tokens": (rows,)})
    assert figures.lower_bound_bytes == live_bytes(program.parts[0].loops, sizes)
    planned = offsets(program.parts[0].loops.plan, sizes)
    assert [x.offset for x in figures.buffers] == [
        planned[x.name] for x in program.parts[0].loops.blocks
    ]
    results = [(x.name, x.first, x.last) for x in figures.buffers if not x.scratch]
    assert results == [(name, n, n + 1) for n, name in enumerate(NAMES[:-1])]


def test_the_bytes_alive_count_a_result_once_with_the_operand_it_may_overwrite():
    figures = report(fusion="none")
    tensors = [1, 2, 1, 1, 1]
    scratch = {x.first: x.size for x in figures.buffers if x.scratch}
    alive = [x["live_bytes"] for x in figures.to_dict()["kernels"]]
    assert alive == [100 * ROW_BYTES * n + scratch.get(at, 0) for at, n in enumerate(tensors)]
    assert max(alive) == figures.lower_bound_bytes


def test_the_bytes_alive_include_what_passes_between_parts():
    graph = """g (bool c, float[n, 16] x) => (float[n, 16] y) {
        e = Exp(x)
        r = If(c) <then_branch = a() => (float[n, 16] s) { s = Sin(e) },
                   else_branch = b() => (float[n, 16] t) { t = Cos(e) }>
        y = Tanh(r) }"""
    figures = tenfuse.compile(parse(graph)).explain({"c": (), "x": (100, 16)})
    alive = {launch.op_kinds[-1]: launch.live_bytes for launch in figures.kernels if launch.ops}
    assert {kind: size // 6400 for kind, size in alive.items()} == {
        "Exp": 1,
        "Sin": 2,
        "Cos": 2,
        "Tanh": 1,
    }
    assert max(alive.values()) == figures.lower_bound_bytes


def test_the_tiles_are_those_that_the_code_launches():
    for rows in (0, 1, 100, 100_000):
        loops = compiled(fusion="none").parts[0].loops
        sizes = loops.signature.bind({"tokens": (rows,)}) | {THREADS.variable: 2}
        expected = []
        for launch in loops.launches:
            known = dict(sizes)
            for define in launch.kernel.setup:
                known[define.var] = define.index.evaluate(known)
            expected.append(launch.kernel.tile.extent.evaluate(known))
        assert [x["tiles"] for x in report(rows, fusion="none").to_dict()["kernels"]] == expected
    assert min(expected) > 2


def test_a_description_survives_json_and_serves_any_shape():
    saved = json.loads(json.dumps(describe(compiled(fusion="none"))))
    for rows in (7, 4000):
        original, loaded = report(rows, fusion="none"), report_at(saved, {"tokens": (rows,)}, 2)
        assert json.loads(json.dumps(original.to_dict())) == loaded.to_dict()
        assert original.to_html() == loaded.to_html()


def test_an_operator_is_not_listed_where_only_its_constant_is_read():
    builder = Builder()
    x = builder.input("x", DType.FLOAT32, [40])
    for name in ("first", "second"):
        with builder.operator(f"{name} turn", "Slice"):
            x = views.slice_axis(x, 0, 39, 40, -1)
        with builder.operator(name, "Add"):
            x = elementwise(Op.TANH, x + 3)
    program = compile_graph(builder.finish({"y": x}), host_target(), Options(fusion="none"))
    ops = [launch.ops for launch in explain(program, {"x": (40,)}, 1).kernels]
    assert ops == [["first turn", "first"], ["second turn", "second"]]


def title(model):
    return re.search("<h1>(.*?) <small>", model.explain().to_html())[1]


def test_the_page_is_named_after_the_file_or_the_graph(tmp_path):
    proto = parse("rectifier (float[n] x) => (float[n] y) { y = Relu(x) }")
    (tmp_path / "first.onnx").write_bytes(proto.SerializeToString())
    model = tenfuse.compile(tmp_path / "first.onnx")
    model.save(tmp_path / "second.tenfuse")
    assert title(model) == title(pickle.loads(pickle.dumps(model))) == "first.onnx"
    assert title(tenfuse.load(tmp_path / "second.tenfuse")) == "second.tenfuse"
    assert title(tenfuse.compile(proto)) == "rectifier"
    assert title(tenfuse.compile(proto.SerializeToString())) == "Compiled model"


@pytest.mark.models
def test_the_page_of_a_torch_program_is_named_after_its_module():
    torch = pytest.importorskip("torch")
    program = torch.export.export(torch.nn.Sequential(torch.nn.Tanh()), (torch.ones(3),))
    assert title(tenfuse.compile(program)) == "Sequential"


def test_a_name_cannot_steer_the_terminal():
    text = str(report(fusion="none"))
    assert r"bend\x1b[2J\nagain" in text and "\x1b" not in text


def test_a_profile_sums_the_launches_of_a_kernel_and_puts_the_slowest_first():
    measured = timed(report(10_000, fusion="none"), [0.001, 0.002, 0.003, 0.002, 0.002])
    lines = profile_table(measured, Limits(2, gflops=80, copy_gbps=4)).splitlines()
    rows = [re.split(r"\s{2,}", line) for line in itertools.takewhile(bool, lines[1:])]
    tanh, dense, total = rows[0], rows[1], rows[-1]
    assert tanh[1:] == ["2", "5.000", "50.0%", "0.3", "0%", "2.0", "51%", "Tanh (bend)"]
    assert dense[1:6] == ["1", "2.000", "20.0%", "41.0", "51%"]
    assert total[:4] == ["all", "5", "10.000", "100.0%"]


def test_the_measured_limits_are_those_of_a_real_processor():
    limits = measure_limits(1)
    assert 0.5 < limits.gflops < 1000 and 0.1 < limits.copy_gbps < 500
