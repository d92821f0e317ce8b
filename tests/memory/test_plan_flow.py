"""The values between parts go through the same planner and checker as all other bytes."""

from dataclasses import replace

import numpy as np
import pytest
from support.small_models import parse

import tenfuse
from tenfuse.frontends.onnx import import_onnx
from tenfuse.ir.memory import MemoryPlan, Slot
from tenfuse.ir.signature import BrokenIR
from tenfuse.lower.split_graph import split_graph
from tenfuse.memory import plan_memory


def branch(result, x):
    return f"""{result} = If(c) <
        then_branch = t() => (float[n, w] a) {{ a = Neg({x}) }},
        else_branch = e() => (float[n, w] b) {{ b = Abs({x}) }}>"""


# A wide value dies early. Two narrow ones fit into its bytes, which only packing sees.
GRAPH = f"""g (float[n, 64] x, bool c) => (float[n, w] y) {{
    wide = Concat<axis = 1>(x, x, x, x)
    {branch("p", "wide")}
    q = Slice(p, zero, width, one)
    r = Sin(q)
    s = Cos(q)
    {branch("u", "r")}
    {branch("v", "s")}
    y = Add(u, v)
}}"""
MODEL = parse(GRAPH, zero=np.array([0]), width=np.array([64]), one=np.array([1]))


def test_the_memory_mode_holds_between_parts():
    x, sizes = np.linspace(-2, 2, 640, dtype=np.float32).reshape(10, 64), {}
    for memory in ("none", "color", "pack"):
        model = tenfuse.compile(MODEL, memory=memory)
        y = model.run({"x": x, "c": np.array(True)})["y"]
        np.testing.assert_allclose(y, -np.sin(-x) - np.cos(-x), atol=1e-6)
        sizes[memory] = model.workspace_bytes({"x": x.shape})
        assert model.explain({"x": x.shape}).workspace_bytes == sizes[memory]
    assert sizes["none"] > sizes["color"] > sizes["pack"]


def test_the_checker_sees_a_plan_between_parts(monkeypatch):
    def all_in_one(steps, blocks, mode, samples):
        size = max((x.size for x in blocks), key=lambda size: size.evaluate(samples[0]))
        return MemoryPlan(((Slot(tuple(x.name for x in blocks), size, ()),),))

    flow = split_graph(import_onnx(MODEL))
    assert replace(plan_memory.plan_flow(flow, "pack").main[0], plan=None) == flow.main[0]
    monkeypatch.setattr(plan_memory, "plan_blocks", all_in_one)
    with pytest.raises(BrokenIR, match=r"overlaps|took its bytes"):
        plan_memory.plan_flow(flow, "pack")
