"""The host program: which parts run, under which branches and loops. A straight line has one.

    run part 0: v0 -> v2;  if v2 { run part 1: v0 -> v1 } else { run part 2: v0 -> v1 }

A part is a straight-line graph. What passes between parts is a value, dense and row-major, which
goes by its number. The first values are the model's inputs, and the next its outputs.

The workspace is a stack. A segment puts its values on it once their sizes are known, and each of
its steps works above those.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from tenfuse.base.dtypes import Array
from tenfuse.base.records import record
from tenfuse.expr import Index, Var
from tenfuse.ir.graph import Graph
from tenfuse.ir.loops import Kernel, Loops
from tenfuse.ir.memory import Block, MemoryPlan
from tenfuse.ir.signature import Check, Signature, expect

Assignments = tuple[tuple[Var, Index], ...]


@record
class Run:
    part: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@record
class Read:
    """Gives each symbol an element of the value."""

    value: int
    symbols: tuple[Var, ...]


@record
class Choose:
    """`condition` is a test, or a value to read. An arm ends by making its `assignments`.

    If there are any, the arm has found room for the results itself, and leaves it on the stack.
    """

    condition: Index | int
    arms: tuple[Routine, ...]
    assignments: tuple[Assignments, ...]
    source: int | None


@record
class Carried:
    """The body reads `current` and writes `following`. `size` is that of `current`, in bytes."""

    initial: int
    current: int
    following: int
    result: int
    spare: int
    size: Index


@record
class Row:
    """In each iteration, `row` is the next `size` bytes of `whole`."""

    whole: int
    row: int
    size: Index
    reverse: bool


@record
class Repeat:
    """The carried values take turns in `result` and `spare`. `copy` moves them if they end amiss.

    Where their sizes change, symbols are assigned at the `start`, after `each` iteration and at the
    `end`. The body then finds room for them itself, and `copy` moves them out of its way.

    An `inline` loop is one C function with its kernels. What is updated in place is not `carried`.
    """

    body: Routine
    count: Index
    iteration: Var
    conditional: bool
    carried: tuple[Carried, ...]
    rows: tuple[Row, ...]
    copy: Run | None
    start: Assignments
    each: Assignments
    end: Assignments
    source: int | None
    inline: bool = False


Step = Run | Read | Choose | Repeat


@record
class Segment:
    """Steps of which only the last may define a symbol. The checks come first.

    `blocks` are the values that it finds room for, each named by its number. `uses` has those that
    each step touches, and then those that outlive the segment. Memory planning fills in `plan`.
    """

    checks: tuple[Check, ...]
    steps: tuple[Step, ...]
    blocks: tuple[Block, ...] = ()
    uses: tuple[frozenset[str], ...] = ()
    plan: MemoryPlan | None = None


Routine = tuple[Segment, ...]


@record(eq=False)
class Flow:
    """The checks of `signature` need only the inputs' shapes. `open_outputs` lie on the stack."""

    signature: Signature
    parts: tuple[Graph, ...]
    main: Routine
    values: int
    open_outputs: tuple[int, ...]

    @property
    def has_loops(self) -> bool:
        return any(isinstance(x, Repeat) for segment in segments(self.main) for x in segment.steps)

    @property
    def is_straight(self) -> bool:
        return all(isinstance(x, Run) for segment in self.main for x in segment.steps)

    def __str__(self) -> str:
        parts = (f"part {number}:\n{part}" for number, part in enumerate(self.parts))
        return "\n".join([*map(str, self.main), *parts])

    def verify(self) -> None:
        for part in self.parts:
            part.verify()
        given = {symbol.var for symbol in self.signature.symbols if not symbol.computed}
        self._verify_symbols(self.main, given)

    def _verify_symbols(self, routine: Routine, outer: set[Var]) -> None:
        known = set(outer)
        for segment in routine:
            sizes = [block.size for block in segment.blocks]
            for size in (*sizes, *(check.test for check in segment.checks)):
                expect(size.variables <= known, "a segment uses a size before it is known")
            for step in segment.steps:
                if isinstance(step, Run):
                    used = self.parts[step.part].signature.typical
                    expect(known.issuperset(used), "a part uses a size before it is known")
                own = [step.iteration, *dict(step.start)] if isinstance(step, Repeat) else []
                for inner in routines(step):
                    self._verify_symbols(inner, known.union(own))
                known.update(defined(step))


@record(eq=False)
class Linked:
    """A flow with the loops of its parts, whose kernels have distinct names."""

    flow: Flow
    parts: tuple[Loops, ...]

    def __str__(self) -> str:
        return "\n".join(map(str, (*self.flow.main, *self.parts)))

    def verify(self) -> None:
        for part in self.parts:
            part.verify()

    @property
    def signature(self) -> Signature:
        return self.flow.signature

    @property
    def kernels(self) -> dict[Kernel, list[Var]]:
        """Each with the symbols in the `sizes` of its launches."""
        return {x: list(part.signature.typical) for part in self.parts for x in part.kernels}

    @property
    def weights(self) -> dict[str, Array]:
        parts = enumerate(self.parts)
        return {f"p{n}_{name}": x for n, part in parts for name, x in part.weights.items()}


def routines(step: Step) -> tuple[Routine, ...]:
    if isinstance(step, Choose):
        return step.arms
    return (step.body,) if isinstance(step, Repeat) else ()


def defined(step: Step) -> tuple[Var, ...]:
    """The symbols that are known after the step."""
    if isinstance(step, Choose | Repeat):
        return tuple(dict(step.end if isinstance(step, Repeat) else step.assignments[0]))
    return step.symbols if isinstance(step, Read) else ()


def segments(routine: Routine) -> Iterator[Segment]:
    """Nested ones too."""
    for segment in routine:
        yield segment
        for step in segment.steps:
            for inner in routines(step):
                yield from segments(inner)


def straight(signature: Signature, *graph: Graph) -> Flow:
    """The flow whose one part is the whole program."""
    inputs, count = len(signature.inputs), len(signature.inputs) + len(signature.outputs)
    run = Run(0, tuple(range(inputs)), tuple(range(inputs, count)))
    return Flow(signature, graph, (Segment((), (run,)),), count, ())


def with_segments(routine: Routine, change: Callable[[Segment], Segment]) -> Routine:
    """Changes nested ones too."""

    def inside(step: Step) -> Step:
        if isinstance(step, Choose):
            return replace(step, arms=tuple(with_segments(arm, change) for arm in step.arms))
        return (
            replace(step, body=with_segments(step.body, change))
            if isinstance(step, Repeat)
            else step
        )

    return tuple(change(replace(x, steps=tuple(map(inside, x.steps)))) for x in routine)
