"""What a way to multiply says of itself. It runs the innermost tile of

    result[row, column] = sum over depth of rows[row, depth] * panel[depth, column]

with the columns on the lanes. Prologues, epilogues and streaming stay outside it.

A module's `offer(operands)` gives the microkernels that the types, the weights and the processor
allow. Each is a frozen value, so that products which have equal ones share a kernel. A `Step` is
one instruction in loops that the compiler prints. A `Routine` is the whole tile, written in C.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any, ClassVar

from tenfuse.base.dtypes import Array
from tenfuse.expr.value import Value, unconverted
from tenfuse.ir.graph import Quantized
from tenfuse.ir.quantized import BlockFormat
from tenfuse.ir.stages import Stage, Stages
from tenfuse.ir.weights import Weight, weight_of
from tenfuse.system.target import Cpu


@dataclass(frozen=True)
class Operands:
    """A contraction, before its loops are chosen."""

    stage: Stage
    program: Stages
    cpu: Cpu
    precision: str | None

    @cached_property
    def weight(self) -> Weight | None:
        return weight_of(self.stage, self.program)

    @property
    def quantized(self) -> Quantized | None:
        return self.weight.quantized if self.weight else None

    @property
    def activations(self) -> Value:
        """The factor that is not the weight."""
        first, second = self.stage.factors
        return second if self.weight and unconverted(first) is self.weight.load else first

    @cached_property
    def matrices(self) -> Array:
        """The weight as [matrix, depth, column]. Each row meets one matrix."""
        assert self.weight
        axes = [x for x in self.stage.axes if x in self.weight.strides]
        batch = [x for x in axes if x in self.activations.variables]
        depth = [x for x in self.stage.inner_axes if x in self.weight.strides]
        groups = batch, depth, [x for x in axes if x not in batch]
        view = self.weight.array(self.program.constants, [x for each in groups for x in each])
        sizes = iter(view.shape)
        return view.reshape([math.prod(next(sizes) for _ in each) for each in groups])

    @property
    def rows(self) -> int:
        """How many meet each weight, at the typical sizes."""
        assert self.weight
        return self.program.iterations(self.stage) // max(self.weight.size, 1)


@dataclass(frozen=True)
class Placement:
    """How the factors lie, once the lanes are chosen."""

    packed: bool  # the panel is a constant, which can be laid out anew
    run: int | None  # the length of the innermost sum, if a row's terms lie side by side along it
    preparable: bool  # there is room to copy whole rows, and the panel spans the whole depth


@dataclass(frozen=True)
class Microkernel(ABC):
    cpu: Cpu

    @property
    def note(self) -> str:
        """For reports."""
        return ""

    @property
    def terms(self) -> int:
        """How many of the innermost sum one step takes."""
        return 1

    @abstractmethod
    def suits(self, placement: Placement) -> bool: ...

    @abstractmethod
    def tile(self, needed: int) -> tuple[int, int]:
        """The accumulators, and how many of them lie side by side, for rows of `needed` vectors."""

    @abstractmethod
    def cycles(self, plain: float) -> float:
        """For one term of one vector of results. `plain` is that of its operators and loads."""


class Step(Microkernel):
    """Each lane of a packed panel holds the weights of a step's terms."""

    @abstractmethod
    def accumulate(self, total: Value, row: Value, panel: Value) -> Value:
        """The total after one step. For several terms, both operands are words that hold them."""


class Routine(Microkernel):
    """`headers` define these two, with the prelude, `TF_VECTORS` and their own `parameters`:

        void $_prepare(void *record, const void *row, const void *head, i64 depth);
        void $_multiply(void *results, const void *records, i64 rows, const void *panel,
                        i64 columns, i64 depth);

    A packed matrix is a head, then its panels of `TF_VECTORS` vectors. Results are as wide, but
    only the first `columns` count.
    """

    headers: ClassVar[tuple[str, ...]]
    preparing_cycles: ClassVar[float]  # for one vector of a row

    def suits(self, placement: Placement) -> bool:
        return placement.preparable

    @abstractmethod
    def row_bytes(self, depth: Any) -> Any:
        """Of a record. This and the next two sizes are whole cache lines."""

    def head_bytes(self, depth: int) -> int:
        return 0

    @property
    def format(self) -> BlockFormat | None:
        """Of a routine that reads a quantized matrix as it is. It needs neither of the next two."""
        return None

    def panel_bytes(self, depth: int, width: int) -> int:
        raise NotImplementedError(self)

    def pack(self, matrix: Array, width: int, head: Array, panels: Array) -> None:
        """Fills the bytes of `head` and of each of `panels`."""
        raise NotImplementedError(self)

    @property
    def parameters(self) -> dict[str, int]:
        return {}

    def unit(self, vectors: int) -> tuple[str, str]:
        """The name that its functions start with, and their C."""
        numbers = {"TF_VECTORS": vectors, **self.parameters}
        name = "_".join(["tf", self.headers[-1].removesuffix(".h"), *map(str, numbers.values())])
        lines = [f"#define {macro} {value}" for macro, value in numbers.items()]
        headers = (files(__package__).joinpath(x) for x in ("routine.h", *self.headers))
        lines += [x.read_text(encoding="utf-8").replace("$", name) for x in headers]
        return name, "\n".join(lines)


def panel_vectors(accumulators: int, needed: int) -> int:
    """For about six rows. A narrower panel is worth it only if it leaves no ragged last one."""
    widest = max(1, accumulators // 6)
    even = [n for n in (widest, widest - 1) if n > 1 and needed % n == 0]
    return min(needed, even[0] if even else widest)
