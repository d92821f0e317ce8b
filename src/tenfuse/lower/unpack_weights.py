"""Rewrite each read of a quantized matrix that no microkernel will take as it is.

    t[i, k] = table[576*lookup(id[i]) + k]   ->   ((word >> shift & 15) - zero) * scale

On a back end that has such microkernels, a product that does not suit them, because it sums across
the columns say, gets the matrix in float32 instead. That takes more memory, and far less time.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from tenfuse.expr import ONE, rewrite
from tenfuse.expr.value import Load, Value, const, load, where
from tenfuse.ir.quantized import GROUP
from tenfuse.ir.stages import Stage, Stages, extent
from tenfuse.ir.weights import Weight, weight_of


def unpack_weights(program: Stages, has_microkernels: bool) -> Stages:
    if not program.quantized:
        return program
    constants = dict(program.constants)

    def unpacked(stage: Stage, node: object) -> Value | None:
        if not isinstance(node, Load) or not (quantized := program.quantized.get(node.buffer)):
            return None
        matrix, weight = quantized.matrix, weight_of(stage, program) if has_microkernels else None
        if weight and weight.load is node:
            if _is_matrix_product(stage, weight):
                return None
            if (name := f"{node.buffer}_real") not in constants:
                constants[name] = np.ascontiguousarray(matrix.dequantized()).reshape(-1)
            return load(node.dtype, name, node.index)
        constants[name := f"{node.buffer}_words"] = matrix.packed
        column, k = node.index[0] // matrix.depth, node.index[0] % matrix.depth
        value = matrix.format.element(name, column, k, node.guard)
        return value if node.guard is ONE else where(node.guard, value, const(0, node.dtype))

    stages = (
        stage.transform(partial(rewrite, rule=partial(unpacked, stage)))
        if not program.quantized.keys().isdisjoint(stage.reads)
        else stage
        for stage in program.stages
    )
    return replace(program, stages=tuple(stages), constants=constants).pruned()


def _is_matrix_product(stage: Stage, weight: Weight) -> bool:
    """Whether it sums over the whole depth, for runs of columns that each start a group."""
    assert weight.quantized
    depth, reach = weight.quantized.matrix.depth, 1
    for axis in sorted(stage.inner_axes, key=lambda axis: weight.strides.get(axis, 0)):
        if weight.strides.get(axis) != reach:
            return False
        reach *= extent(axis).value or 0
    columns = [axis for axis in stage.axes if axis in weight.strides]
    first, *others = sorted(weight.strides[axis] for axis in columns)
    rows = [x for x in stage.factors if x is not weight.load]
    return (
        (reach, first, len(rows)) == (depth, depth, 1)
        and rows[0].variables.isdisjoint(columns)
        and not any(x % (GROUP * depth) for x in (weight.offset, *others))
    )
