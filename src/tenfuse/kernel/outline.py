"""What the scheduler needs to know of one stage, worked out once for all groups that have it.

t3[i, j] = exp(t2[j, i])   ->   reads t2 at the address 8*j + i, is stored at 4*i + j
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache
from typing import Any

from tenfuse.base.records import cached_property
from tenfuse.expr import ONE, ZERO, rewrite, walk
from tenfuse.expr.value import FromIndex, InRange, Load, Value
from tenfuse.ir.stages import Home, Scatter, Stage, Stages, indices
from tenfuse.ir.weights import weight_of


class Outline:
    def __init__(self, stage: Stage, program: Stages, microkernels: tuple[Hashable, ...]) -> None:
        self.stage, self._program, self.microkernels = stage, program, microkernels
        self.axes = (*stage.axes, *stage.inner_axes)
        self.home = program.home(stage)
        self.place = self.home.address(indices(stage.axes))
        self.weight = weight_of(stage, program)
        self.loads = tuple(x for x in stage.loads if not self.weight or x is not self.weight.load)
        self.tensors = tuple(dict.fromkeys(load.buffer for load in self.loads))
        self.homes = {name: self._home(name) for name in self.tensors}
        self.addresses = {x: self.homes[x.buffer].address(x.index) for x in self.loads}
        parts: list[Value] = [stage.body]
        if isinstance(stage.kind, Scatter):
            parts += [stage.kind.place, stage.kind.update]
        nodes = list(walk(*parts))
        self.faults = tuple(dict.fromkeys(x.source for x in nodes if isinstance(x, InRange)))
        # The indices that are no addresses.
        self.tests = [x.index for x in nodes if isinstance(x, FromIndex)]
        self.tests += [load.guard for load in self.loads if load.guard is not ONE]

    @cached_property
    def signature(self) -> object:
        """Equal for stages that differ only in which tensors they read and write."""
        stage = self.stage
        numbers = {name: str(number) for number, name in enumerate(self.tensors)}

        def anonymous(node: Any) -> Any:
            if isinstance(node, Load):
                return Load(node.dtype, numbers.get(node.buffer, ""), node.index, node.guard)
            return None

        @cache
        def renumbered(node: Any) -> Any:
            children = tuple(map(renumbered, node.children))
            if isinstance(node, InRange):
                return InRange(children[0], children[1], self.faults.index(node.source))
            return node if children == node.children else node.rebuild(*children)

        stage = stage.transform(renumbered) if self.faults else stage
        stage = stage.transform(lambda value: rewrite(value, anonymous))
        layouts = tuple((home.offset, home.strides) for home in (self.home, *self.homes.values()))
        constants = tuple(name in self._program.constants for name in self.tensors)
        return stage.axes, stage.kind, stage.body, layouts, constants, self.microkernels

    def _home(self, tensor: str) -> Home:
        position = self._program.position.get(tensor)
        if position is None:
            return Home(tensor, ZERO, (ONE,))
        return self._program.home(self._program.stages[position])
