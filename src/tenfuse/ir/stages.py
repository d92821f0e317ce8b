"""Stages: one tensor each, defined element by element. Views have become index expressions.

    t1[i0] = reduce add over r0 of in0[8*i0 + r0]
    t2[i0, i1] = div(in0[8*i0 + i1], t1[i0])

A stage's tensor is read with one index for each axis. Inputs and constants, whose layout is
given, are read with one flat index. No axis has the extent 1.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import field

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.records import cached_property, record, replace
from tenfuse.expr import (
    ONE,
    ZERO,
    Index,
    Op,
    Shape,
    Var,
    constant,
    product,
    rewrite,
    substitute,
    total,
)
from tenfuse.expr.value import Apply, Load, Value, load
from tenfuse.ir.graph import Quantized
from tenfuse.ir.signature import Signature, expect


@record
class Map:
    pass


@record
class Reduce:
    """A contraction is the sum of a product: see `Stage.factors`."""

    combiner: Op
    axes: tuple[Var, ...]


@record
class Scan:
    combiner: Op
    axis: Var
    reverse: bool


@record
class Scatter:
    """After the body has filled the tensor, `update` goes to `place` at each point of `axes`."""

    combiner: Op | None
    axes: tuple[Var, ...]
    place: Load
    update: Value
    fills: bool = True  # False if the tensor holds the body's values already


@record
class Sort:
    """The positions that sort the body along the last axis, or its `keys` in that order.

    Only those from `first` up to `wanted` are read.
    """

    descending: bool
    wanted: Index | None = None
    keys: bool = False
    first: Index = ZERO


@record
class Join:
    """Computes nothing: `parts` have their homes in this tensor, and together they fill it."""

    parts: tuple[str, ...]


Kind = Map | Reduce | Scan | Scatter | Sort | Join


@record(eq=False)
class Stage:
    """`source` is the user's operator that this is (part of); `views` vanished into its indices."""

    name: str
    axes: tuple[Var, ...]
    kind: Kind
    body: Value
    source: int | None
    views: frozenset[int] = frozenset()
    allows: str | None = None  # as the contraction that it came from

    @property
    def dtype(self) -> DType:
        return (
            DType.INT64 if isinstance(self.kind, Sort) and not self.kind.keys else self.body.dtype
        )

    @cached_property
    def shape(self) -> Shape:
        return tuple(map(extent, self.axes))

    @property
    def inner_axes(self) -> tuple[Var, ...]:
        """The axes that the stage runs over and its tensor does not have."""
        return self.kind.axes if isinstance(self.kind, Reduce | Scatter) else ()

    @property
    def fusible(self) -> bool:
        return isinstance(self.kind, Map | Reduce | Scan)

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        if isinstance(self.kind, Scatter):
            place = self.kind.place
            return self.body.loads + self.kind.update.loads + place.loads[:-1]
        return self.body.loads

    @cached_property
    def reads(self) -> tuple[str, ...]:
        if isinstance(self.kind, Join):
            return self.kind.parts
        return tuple(dict.fromkeys(load.buffer for load in self.loads))

    @property
    def factors(self) -> tuple[Value, ...]:
        return factors_of(self.kind, self.body)

    def transform(self, change: Callable[[Value], Value]) -> Stage:
        """The stage with `change` applied to each of its expressions."""
        kind = self.kind
        if isinstance(kind, Scatter):
            place = change(kind.place)
            assert isinstance(place, Load)
            kind = replace(kind, place=place, update=change(kind.update))
        return replace(self, kind=kind, body=change(self.body))

    def rename_axes(self, names: Mapping[Var, Var]) -> Stage:
        indices = {old: new.index for old, new in names.items() if old is not new}
        stage = self.transform(lambda value: substitute(value, indices))
        kind = stage.kind
        if isinstance(kind, Reduce | Scatter):
            kind = replace(kind, axes=tuple(names.get(axis, axis) for axis in kind.axes))
        elif isinstance(kind, Scan):
            kind = replace(kind, axis=names.get(kind.axis, kind.axis))
        return replace(stage, kind=kind, axes=tuple(names.get(axis, axis) for axis in self.axes))

    def numbered(self) -> Stage:
        """With its axes named by position, so that like stages have like bodies."""
        groups = ("i", self.axes), ("r", self.inner_axes)
        return self.rename_axes(
            {
                a: Var(f"{letter}{n}", a.extent)
                for letter, axes in groups
                for n, a in enumerate(axes)
            }
        )

    def reindexed(self, tensor: str, change: Callable[[Shape], Shape]) -> Stage:
        """The stage after `tensor` got other axes: `change` turns an old index into the new one."""

        def rule(node: object) -> Value | None:
            if isinstance(node, Load) and node.buffer == tensor:
                return load(node.dtype, tensor, change(node.index), node.guard)
            return None

        return self.transform(lambda value: rewrite(value, rule))

    def __str__(self) -> str:
        axes = ", ".join(f"{axis}<{axis.extent}" for axis in self.axes)
        inner = ", ".join(f"{axis}<{axis.extent}" for axis in self.inner_axes)
        how = self.kind.combiner.value if isinstance(self.kind, Reduce) else str(self.kind)
        how = "" if isinstance(self.kind, Map) else f"{how}{inner and ' over '}{inner} of "
        return f"{self.name}[{axes}] = {how}{self.body}"


@record
class Home:
    """Where a tensor's elements lie in a buffer, counted in elements."""

    buffer: str
    offset: Index
    strides: tuple[Index, ...]

    def address(self, index: tuple[Index, ...]) -> Index:
        return self.offset + total(i * s for i, s in zip(index, self.strides, strict=True))


@record(eq=False)
class Derived:
    """A flat constant that `np.asarray` makes anew each time, so that it is held only packed."""

    nbytes: int
    make: Callable[[], Array]

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self.make()


Constants = Mapping[str, Array | Derived]


@record(eq=False)
class Stages:
    """A program. Stages come after those that they read, and go by that position in fusion.

    A tensor that `homes` leaves out is, if stored at all, row-major in a buffer of its own name.
    Every output buffer is the home of some stage. Constants are flat arrays.
    Those in `quantized` are read as if they were the row-major matrix that they stand for.
    """

    signature: Signature
    stages: tuple[Stage, ...]
    constants: Constants
    homes: Mapping[str, Home] = field(default_factory=dict)
    quantized: Mapping[str, Quantized] = field(default_factory=dict)

    @cached_property
    def position(self) -> dict[str, int]:
        return {stage.name: number for number, stage in enumerate(self.stages)}

    @cached_property
    def readers(self) -> dict[str, list[int]]:
        """For every tensor, input and constant, the stages that read it."""
        readers: dict[str, list[int]] = {stage.name: [] for stage in self.stages}
        for number, stage in enumerate(self.stages):
            for name in stage.reads:
                readers.setdefault(name, []).append(number)
        return readers

    @cached_property
    def bytes(self) -> dict[str, Index]:
        """The size of every tensor, input and constant."""
        ports = enumerate(self.signature.inputs)
        return (
            {input_buffer(n): product(port.shape) * port.dtype.bytes for n, port in ports}
            | {name: constant(array.nbytes) for name, array in self.constants.items()}
            | {stage.name: product(stage.shape) * stage.dtype.bytes for stage in self.stages}
        )

    @cached_property
    def constant_bytes(self) -> int:
        """One that has two names counts once."""
        return sum({id(array): array.nbytes for array in self.constants.values()}.values())

    def iterations(self, stage: Stage, sizes: Mapping[Var, int] | None = None) -> int:
        """How often the stage's body is evaluated at these sizes, by default the typical ones."""
        is_idle = isinstance(stage.kind, Scatter) and not stage.kind.fills
        axes = (*(() if is_idle else stage.axes), *stage.inner_axes)
        return product(map(extent, axes)).evaluate(sizes or self.signature.typical)

    def home(self, stage: Stage) -> Home:
        return self.homes.get(stage.name) or Home(stage.name, ZERO, row_major(stage.shape))

    def pruned(self) -> Stages:
        """Without the stages and constants that no output depends on."""
        live = set(self.homes)
        for stage in reversed(self.stages):
            if stage.name in live:
                live.update(stage.reads)
        return replace(
            self,
            stages=tuple(stage for stage in self.stages if stage.name in live),
            constants={name: array for name, array in self.constants.items() if name in live},
        )

    def __str__(self) -> str:
        homes = (
            f"{name} lies in {home.buffer} from {home.offset} on, with strides {list(home.strides)}"
            for name, home in self.homes.items()
        )
        return "\n".join([*map(str, self.stages), *homes])

    def verify(self) -> None:
        ranks = {input_buffer(n): 1 for n in range(len(self.signature.inputs))}
        ranks |= dict.fromkeys(self.constants, 1)
        for stage in self.stages:
            axes = (*stage.axes, *stage.inner_axes)
            known = {*axes, *self.signature.typical}
            expect(stage.name not in ranks, f"{stage.name} is defined twice")
            expect(len(set(axes)) == len(axes), f"{stage.name} repeats an axis")
            expect(ONE not in stage.shape, f"{stage.name} has an axis of extent 1")
            expect(stage.body.variables <= known, f"{stage.name} uses an unbound variable")
            expect(all(name in ranks for name in stage.reads), f"{stage.name} reads too early")
            for read in stage.loads:
                expect(ranks[read.buffer] == len(read.index), f"{read.buffer} has another rank")
            ranks[stage.name] = len(stage.axes)
        filled = {home.buffer for home in self.homes.values()}
        for number in range(len(self.signature.outputs)):
            expect(output_buffer(number) in filled, f"nothing writes output {number}")


def factors_of(kind: Kind, body: Value) -> tuple[Value, ...]:
    """The two operands of a contraction, or nothing."""
    summed = isinstance(kind, Reduce) and kind.combiner is Op.ADD
    return body.operands if summed and isinstance(body, Apply) and body.op is Op.MUL else ()


def input_buffer(position: int) -> str:
    return f"in{position}"


def output_buffer(position: int) -> str:
    return f"out{position}"


def extent(axis: Var) -> Index:
    assert axis.extent is not None
    return axis.extent


def indices(axes: tuple[Var, ...]) -> tuple[Index, ...]:
    return tuple(axis.index for axis in axes)


def row_major(shape: Shape) -> tuple[Index, ...]:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def flatten(index: tuple[Index, ...], shape: Shape) -> Index:
    return total(i * stride for i, stride in zip(index, row_major(shape), strict=True))


def unflatten(flat: Index, shape: Shape) -> tuple[Index, ...]:
    """The inverse of `flatten`."""
    index = []
    for dim in reversed(shape[1:]):
        index.append(flat % dim)
        flat //= dim
    return (flat, *reversed(index))[: len(shape)]
