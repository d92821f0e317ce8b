"""The ways to multiply matrices, one to a file. The scheduler takes the cheapest that suits.

microkernels_for(x @ w in float32)   ->   (MultiplyAdd(), Pairs())
"""

from __future__ import annotations

from tenfuse.backends.cpu.microkernels import byte_dot, multiply_add, pairs
from tenfuse.backends.cpu.microkernels.microkernel import Microkernel, Operands
from tenfuse.ir.stages import Stage, Stages
from tenfuse.system.target import Cpu

_OFFERS = (multiply_add.offer, byte_dot.offer, pairs.offer)


def microkernels_for(stage: Stage, program: Stages, cpu: Cpu) -> tuple[Microkernel, ...]:
    if not stage.factors:
        return ()
    operands = Operands(stage, program, cpu)
    return tuple(each for offer in _OFFERS for each in offer(operands))
