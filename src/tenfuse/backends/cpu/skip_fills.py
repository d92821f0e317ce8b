"""A scatter in place need not first copy its data to where that already lies.

out0 = copy of in0;  out0[i] = u     where in0 is out0   ->   out0[i] = u
"""

from __future__ import annotations

from dataclasses import replace

from tenfuse.expr import ONE
from tenfuse.expr.value import Load
from tenfuse.ir import stages as s


def skip_fills(program: s.Stages) -> s.Stages:
    same = {s.output_buffer(new): s.input_buffer(old) for old, new in program.signature.in_place}

    def skipping(stage: s.Stage) -> s.Stage:
        home = program.home(stage)
        if not isinstance(stage.kind, s.Scatter) or home.buffer not in same:
            return stage
        itself = Load(stage.dtype, same[home.buffer], (home.address(s.indices(stage.axes)),), ONE)
        return replace(stage, kind=replace(stage.kind, fills=stage.body is not itself))

    return replace(program, stages=tuple(map(skipping, program.stages))) if same else program
