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
from collections.abc import Iterable
from functools import cache, cached_property
from importlib.resources import files
from typing import Any, ClassVar

import numpy as np

from tenfuse.backends.cpu.winograd import TRANSFORMED
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.options import loosest
from tenfuse.base.records import record
from tenfuse.expr import Var
from tenfuse.expr.value import Convert, Load, Value, unconverted
from tenfuse.ir.graph import Quantized
from tenfuse.ir.quantized import BlockFormat
from tenfuse.ir.stages import Stage, Stages, extent
from tenfuse.ir.weights import Weight, weight_of
from tenfuse.system.target import Cpu

_HALVES = DType.BFLOAT16, DType.FLOAT16
_MANY_PANELS = 16
MOST_ROWS = 12  # of a register tile, as in routine.h


@record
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
    def _axes(self) -> tuple[list[Var], ...]:
        assert self.weight
        axes = [x for x in self.stage.axes if x in self.weight.strides]
        batch = [x for x in axes if x in self.activations.variables]
        depth = [x for x in self.stage.inner_axes if x in self.weight.strides]
        return batch, depth, [x for x in axes if x not in batch]

    @property
    def shape(self) -> list[int]:
        """Of the weight, as [matrix, depth, column]. Each row meets one matrix."""
        return [math.prod(extent(x).value or 0 for x in axes) for axes in self._axes]

    @cached_property
    def matrices(self) -> Array:
        assert self.weight
        order = [x for axes in self._axes for x in axes]
        return self.weight.array(self.program.constants, order).reshape(self.shape)

    @cached_property
    def is_float32(self) -> bool:
        """Whether it sums in float32, and reads a weight of floats that is not quantized."""
        weight = self.weight
        if self.stage.dtype is not DType.FLOAT32 or not weight or weight.quantized:
            return False
        factor = self.stage.factors[self.stage.factors[0] is self.activations]
        widened = isinstance(factor, Convert) and factor.operand is weight.load
        return weight.load is factor or (widened and weight.load.dtype in _HALVES)

    @cached_property
    def exact_type(self) -> DType | None:
        """A float type of 16 bits that holds every weight."""
        assert self.weight
        if self.weight.load.dtype in _HALVES:
            return self.weight.load.dtype
        if self.weight.load.buffer.endswith(TRANSFORMED):
            return None
        flat = np.asarray(self.program.constants[self.weight.load.buffer])
        if (flat[:: len(flat) // 64 | 1].view(np.uint32) & 0x1FFF).any():  # as is usual
            return None
        if not np.bitwise_or.reduce(flat.view(np.uint32)) & 0xFFFF:
            return DType.BFLOAT16
        with np.errstate(all="ignore"):
            return DType.FLOAT16 if np.array_equal(flat.astype(np.float16), flat) else None

    @property
    def byte_types(self) -> tuple[DType, DType] | None:
        """Of the rows and the weights, if it sums products of bytes in int32."""
        stored = [x.operand if isinstance(x, Convert) else None for x in self.stage.factors]
        if self.stage.dtype is not DType.INT32 or not self.weight:
            return None
        if all(isinstance(x, Load) and x.dtype in (DType.INT8, DType.UINT8) for x in stored):
            return unconverted(self.activations).dtype, self.weight.load.dtype
        return None

    @property
    def allows(self) -> str | None:
        """The precision for this product. A Winograd transform would magnify its error."""
        transformed = self.weight and self.weight.load.buffer.endswith(TRANSFORMED)
        return None if transformed else permission(self.stage, self.precision)

    @property
    def rows(self) -> int:
        """How many meet each weight, at the typical sizes."""
        assert self.weight
        return self.program.iterations(self.stage) // max(self.weight.size, 1)


@record
class Placement:
    """How the factors lie, once the lanes are chosen."""

    packed: bool  # the panel is a constant, which can be laid out anew
    run: int | None  # the length of the innermost sum, if a row's terms lie side by side along it
    whole: bool  # a packed panel spans all of the sum, or another has one axis to sum over
    copies: bool  # there is room in scratch to copy operands


@record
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

    @property
    def weight_bytes(self) -> float | None:
        """Of one packed weight, if not those of its type."""
        return None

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
    only the first `columns` count. One that suits a panel which is no constant also defines:

        void $_pack(void *panel, const void *source, i64 stride, i64 columns, i64 depth);
    """

    preparing_cycles: ClassVar[float]  # for one vector of a row
    widening_cycles: ClassVar[float] = 0  # for one vector of a panel, in each tile
    row_granule: ClassVar[int] = 1  # records and results have room for a multiple of this many

    @property
    @abstractmethod
    def headers(self) -> tuple[str, ...]: ...

    @property
    def feature(self) -> str | None:
        """Of the processor, if it needs one beyond what the compiler's flags allow."""
        return None

    def suits(self, placement: Placement) -> bool:
        return placement.packed and placement.whole and placement.copies

    @abstractmethod
    def row_bytes(self, depth: Any) -> Any:
        """Of a record. This and the next two sizes are whole cache lines."""

    def head_bytes(self, depth: int) -> int:
        return 0

    @property
    def format(self) -> BlockFormat | None:
        """Of a routine that reads a quantized matrix as it is. It needs neither of the next two."""
        return None

    def panel_bytes(self, depth: Any, width: int) -> Any:
        raise NotImplementedError(self)

    def pack(self, matrix: Array, width: int, head: Array, panels: Array) -> None:
        """Fills the bytes of `head` and of each of `panels`."""
        raise NotImplementedError(self)

    @property
    def parameters(self) -> dict[str, int]:
        return {}

    def unit(self, vectors: int) -> tuple[str, str]:
        return unit(self.headers, TF_VECTORS=vectors, **self.parameters)


@cache
def unit(headers: tuple[str, ...], **numbers: int) -> tuple[str, str]:
    """The name that a routine's functions start with, and their C."""
    name = "_".join(["tf", headers[-1].removesuffix(".h"), *map(str, numbers.values())])
    lines = [f"#define {macro} {value}" for macro, value in numbers.items()]
    paths = (files(__package__).joinpath(x) for x in ("routine.h", *headers))
    lines += [x.read_text(encoding="utf-8").replace("$", name) for x in paths]
    return name, "\n".join(lines)


def permission(stage: Stage, precision: str | None) -> str | None:
    """The option adds to what the program allows, but "float32" forbids all."""
    return precision if precision == "float32" else loosest(precision, stage.allows)


def panel_vectors(accumulators: int, needed: int) -> int:
    """For about six rows. A narrower panel is worth it only if it leaves no ragged last one."""
    widest = max(1, accumulators // 6)
    even = [n for n in (widest, widest - 1) if n > 1 and needed % n == 0]
    return min(needed, even[0] if even else widest)


def narrowed(vectors: int, needed: int) -> int:
    """With few rows, only panels can be shared out. Two vectors still hide latency."""
    return min(vectors, max(2, needed // _MANY_PANELS))


def as_panels(matrix: Array, width: int, panels: Iterable[Array], group: int = 1) -> None:
    """Fills each panel as [depth // group, column, depth % group], with zeros around the matrix."""
    for number, flat in enumerate(panels):
        part, panel = (
            matrix[:, number * width : (number + 1) * width],
            flat.reshape(-1, width, group),
        )
        if part.shape != (len(panel) * group, width):
            part = np.pad(part, [(0, len(panel) * group - len(part)), (0, width - part.shape[1])])
        panel[:] = part.reshape(-1, group, width).transpose(0, 2, 1)


def round_up(count: Any, multiple: int) -> Any:
    """For a number or a formula."""
    return (count + multiple - 1) // multiple * multiple


def type_number(dtype: DType | None) -> int:
    """As `routine.h` numbers them."""
    return (None, DType.UINT8, *_HALVES, DType.FLOAT32).index(dtype)
