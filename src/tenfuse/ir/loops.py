"""Loops: kernels of plain statements, and the host program that launches them.

A kernel is the work of one tile. Its buffers and scratch blocks are flat. An expression that
mentions the `lane` variable is a vector, with one element for each value of that variable.
A kernel with a `WorkGroup` has no vectors: each of the group's threads runs its whole body.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import field
from functools import cached_property
from typing import Any, Literal

from tenfuse.base.dtypes import ALIGNMENT, Array, DType
from tenfuse.base.records import record
from tenfuse.expr import (
    ONE,
    ZERO,
    Index,
    Op,
    Var,
    ceil_divide,
    constant,
    less,
    minimum,
    round_up,
    size,
    substitute,
    total,
    walk,
)
from tenfuse.expr.node import Node, Text
from tenfuse.expr.value import Load, Value
from tenfuse.ir.memory import Block, MemoryPlan
from tenfuse.ir.signature import Signature, expect

THREADS = size("threads")


def lane(lanes: int) -> Var:
    return Var("lane", constant(lanes))


@record(eq=False)
class Local(Value):
    """A register: a vector if it has the lane variable."""

    dtype: DType
    name: str
    lane: Var | None

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset({self.lane} if self.lane else ())

    def spell(self, text: Text) -> str:
        return self.name


@record(eq=False)
class Across(Value):
    """An operation across the lanes of a vector. Only "reduce" gives a scalar."""

    dtype: DType
    how: Literal["reduce", "scan", "reverse", "splat_last"]
    combiner: Op | None
    operand: Value
    lane: Var

    @property
    def children(self) -> tuple[Value]:
        return (self.operand,)

    def rebuild(self, *children: Any) -> Value:
        return Across(self.dtype, self.how, self.combiner, children[0], self.lane)

    @cached_property
    def variables(self) -> frozenset[Var]:
        others = self.operand.variables - {self.lane}
        return others if self.how == "reduce" else others | {self.lane}

    def spell(self, text: Text) -> str:
        return (
            f"{self.how}{f'_{self.combiner.value}' if self.combiner else ''}({text(self.operand)})"
        )


@record(eq=False)
class Shuffle(Value):
    """The operand's value in the thread `origin`, which wraps around within the warp.

    All threads of a warp must evaluate it together.
    """

    dtype: DType
    operand: Value
    origin: Index

    @property
    def children(self) -> tuple[Value, Index]:
        return self.operand, self.origin

    def rebuild(self, *children: Any) -> Value:
        return Shuffle(self.dtype, *children)

    def spell(self, text: Text) -> str:
        return f"shuffle({text(self.operand)}, {self.origin})"


@record(eq=False)
class Intrinsic(Value):
    """A function of the prelude that no operator stands for."""

    dtype: DType
    routine: str
    operands: tuple[Value, ...]

    @property
    def children(self) -> tuple[Value, ...]:
        return self.operands

    def rebuild(self, *children: Any) -> Value:
        return Intrinsic(self.dtype, self.routine, children)

    def spell(self, text: Text) -> str:
        return f"{self.routine}({', '.join(map(text, self.operands))})"


@record
class Define:
    """Names an index for the rest of the enclosing body. It must lie in the variable's range."""

    var: Var
    index: Index


@record
class Let:
    """Declares a local for the rest of the enclosing body."""

    local: Local
    value: Value


@record
class Assign:
    local: Local
    value: Value


@record
class Store:
    """Writes where `place` would read. `stream` asks to bypass the caches."""

    place: Load
    value: Value
    stream: bool = False


@record
class Pointer:
    """Names, as a buffer to read, `count` elements from `place` on: zeros if its guard fails."""

    name: str
    place: Load
    count: int
    dtype: DType  # what their bytes are read as


@record
class Prefetch:
    """A hint. The place need not be in bounds."""

    place: Load


@record
class For:
    """Runs `var` through its range, in order unless the iterations are `independent`."""

    var: Var
    body: Body
    independent: bool = False


@record
class If:
    test: Index
    then: Body
    otherwise: Body = ()


@record
class Once:
    """Skipped if the thread's last tile in this launch had the same `key`, which is not negative.

    What it leaves in scratch must outlast the statements that follow it.
    """

    key: Index
    body: Body


@record
class Phase:
    """The unit of liveness in a kernel: all the scratch that it touches is alive at once.

    What the blocks in `defines` held before is dead. Each pair (new, old) in `overwrites` has
    equal element sizes and addresses, so `new` may take the bytes of `old` if that dies here.
    """

    comment: str
    body: Body
    defines: tuple[str, ...] = ()
    overwrites: tuple[tuple[str, str], ...] = ()


@record
class SortRow:
    """Fills `count` int64 from `order` on with the positions that sort as many from `keys` on.

    With `wanted`, all but that many first ones may hold anything. With `first`, it fills in the
    keys themselves, and those before that place may be anything too.
    """

    order: Load
    keys: Load
    count: Index
    descending: bool
    wanted: Index | None = None
    first: Index | None = None


@record
class TransposeBlock:
    """Fills `rows` by `columns`, at most a vector's lanes each, from the transposed origin."""

    target: Load
    target_stride: Index
    origin: Load
    origin_stride: Index
    rows: Index
    columns: Index


@record
class Call:
    """Calls a C function that writes from `target` on. A place is passed as its address."""

    function: str
    target: Load
    operands: tuple[Load | Index, ...]


@record
class Barrier:
    """The work-group's threads meet. It orders scratch, and with `buffers` the parameters too."""

    reason: str
    buffers: bool = False


Statement = (Define | Let | Assign | Store | Pointer | Prefetch | For | If | Once | Phase) | (
    SortRow | TransposeBlock | Call | Barrier
)
Body = tuple[Statement, ...]


@record
class Parameter:
    name: str
    dtype: DType
    written: bool


@record
class WorkGroup:
    """The threads that run one tile together on a GPU.

    Scratch of up to `shared_bytes` lies in their shared memory. More than that lies in the
    workspace, and then `slices` groups run at a time.
    """

    threads: int
    shared_bytes: int
    slices: int

    @property
    def thread(self) -> Var:
        return Var("thread", constant(self.threads))


@record(eq=False)
class Kernel:
    """`body` runs once for each value of `tile`, on any thread, with scratch of its own.

    `setup` holds definitions that depend on sizes alone. `overwrites` pairs parameters as
    `Phase.overwrites` pairs blocks. Memory planning fills in `offsets` and `scratch_bytes`.
    """

    name: str
    parameters: tuple[Parameter, ...]
    scratch: tuple[Block, ...]
    setup: tuple[Define, ...]
    tile: Var
    body: Body
    overwrites: tuple[tuple[str, str], ...] = ()
    offsets: Mapping[str, Index] = field(default_factory=dict)
    scratch_bytes: Index = ZERO
    notes: tuple[str, ...] = ()  # how it is scheduled, for reports
    group: WorkGroup | None = None
    common: tuple[Block, ...] = ()  # scratch that all threads share, which follows their own
    routines: tuple[tuple[str, str], ...] = ()  # the name and the C of each that it calls
    features: frozenset[str] = frozenset()  # of the processor, that those need

    def in_sizes(self, size: Index) -> Index:
        """`size` without the definitions of `setup`, which only the kernel knows."""
        for define in reversed(self.setup):
            size = substitute(size, {define.var: define.index})
        return size

    @property
    def scratch_copies(self) -> Index:
        """How many tiles have their scratch in the workspace at once."""
        if self.group is None:
            common = total(round_up(block.size, ALIGNMENT) for block in self.common)
            return THREADS + (ceil_divide(common, self.scratch_bytes) if self.common else 0)
        tiles = minimum(self.tile.extent if self.tile.extent is not None else 1, self.group.slices)
        return less(self.group.shared_bytes, self.scratch_bytes) * tiles

    def __str__(self) -> str:
        parameters = ", ".join(
            f"{p.name}: {p.dtype.value}{'!' * p.written}" for p in self.parameters
        )
        scratch = [
            f"  scratch {b.name}: {b.size} bytes"
            + (f" at {self.offsets[b.name]}" if self.offsets else "")
            for b in self.scratch
        ]
        body = _show((*self.setup, For(self.tile, self.body)), "  ")
        return "\n".join([f"kernel {self.name}({parameters}):", *scratch, *body])

    def verify(self) -> None:
        buffers = {p.name for p in self.parameters} | {block.name for block in self.scratch}
        buffers |= {block.name for block in self.common}
        buffers |= {x.name for x in statements(self.body) if isinstance(x, Pointer)}
        read_only = {p.name for p in self.parameters if not p.written}
        for statement in statements(self.body):
            expect(buffers.issuperset(touched(statement)), f"{self.name}: unknown buffer")
            expect(read_only.isdisjoint(written(statement)), f"{self.name}: writes an operand")
        given: set[Node] = {self.group.thread} if self.group else set()
        _verify_scopes(self.name, (*self.setup, For(self.tile, self.body)), given)


@record
class Launch:
    """Binds a kernel's parameters, in order, to the program's buffers.

    `stages` are the positions of those that the launch carries out. `faults` are the user's
    operators that the kernel's range checks name, by position. Each thread's scratch is a slice of
    the workspace block `scratch`, which memory planning adds.
    """

    kernel: Kernel
    buffers: tuple[str, ...]
    stages: tuple[int, ...]
    faults: tuple[int, ...] = ()
    scratch: str | None = None


@record(eq=False)
class Loops:
    """A program. A buffer is an input, an output, a weight or one of the workspace's `blocks`."""

    signature: Signature
    launches: tuple[Launch, ...]
    weights: Mapping[str, Array]
    blocks: tuple[Block, ...]
    plan: MemoryPlan | None = None

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(dict.fromkeys(launch.kernel for launch in self.launches))

    def __str__(self) -> str:
        blocks = [f"block {block.name}: {block.size}" for block in self.blocks]
        launches = [f"launch {x.kernel.name}({', '.join(x.buffers)})" for x in self.launches]
        return "\n".join([*map(str, self.kernels), *blocks, *launches])

    def verify(self) -> None:
        for kernel in self.kernels:
            kernel.verify()
        unwritten = {block.name for block in self.blocks}
        for launch in self.launches:
            bound = list(zip(launch.kernel.parameters, launch.buffers, strict=True))
            for parameter, buffer in bound:
                expect(parameter.written or buffer not in unwritten, f"{buffer} is read unwritten")
            unwritten -= {buffer for parameter, buffer in bound if parameter.written}


def bodies(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, For | Once | Phase) else ()


def statements(body: Body) -> Iterator[Statement]:
    """Every statement, nested ones too, in the order of the text."""
    for statement in body:
        yield statement
        for inner in bodies(statement):
            yield from statements(inner)


def expressions(statement: Statement) -> list[Node]:
    """The expressions that the statement itself evaluates."""
    if isinstance(statement, For):
        return [ONE if statement.var.extent is None else statement.var.extent]
    if isinstance(statement, Define | Let):
        return [statement.index if isinstance(statement, Define) else statement.value]
    if isinstance(statement, Call):
        return [statement.target, *statement.operands]
    return [part for part in vars(statement).values() if isinstance(part, Node)]


def touched(statement: Statement) -> set[str]:
    """The buffers and blocks that the statement itself reads or writes."""
    return {node.buffer for node in walk(*expressions(statement)) if isinstance(node, Load)}


def written(statement: Statement) -> set[str]:
    match statement:
        case Store(place) | SortRow(place) | TransposeBlock(place) | Call(_, place):
            return {place.buffer}
        case _:
            return set()


def _verify_scopes(kernel: str, body: Body, outer: set[Node]) -> None:
    bound = set(outer)
    for statement in body:
        for node in walk(*expressions(statement)):
            needs_binding = isinstance(node, Local) or (
                isinstance(node, Var) and node.extent is not None and node.name != "lane"
            )
            if needs_binding:
                expect(node in bound, f"{kernel}: {node} is not bound")
        for inner in bodies(statement):
            _verify_scopes(
                kernel, inner, bound | {statement.var} if isinstance(statement, For) else bound
            )
        if isinstance(statement, Define | Let):
            bound.add(statement.var if isinstance(statement, Define) else statement.local)


def _show(body: Body, indent: str) -> Iterator[str]:
    for statement in body:
        match statement:
            case For(var):
                yield f"{indent}for {var} < {var.extent}:"
            case Define(name, value) | Let(name, value):
                yield f"{indent}let {name} = {value}"
            case Assign(place, value) | Store(place, value, False):
                yield f"{indent}{place} = {value}"
            case _:
                parts = (x for x in vars(statement).values() if not isinstance(x, tuple))
                yield f"{indent}{type(statement).__name__.lower()} {', '.join(map(str, parts))}"
        for number, inner in enumerate(bodies(statement)):
            if number and inner:
                yield f"{indent}else"
            yield from _show(inner, indent + "  ")
