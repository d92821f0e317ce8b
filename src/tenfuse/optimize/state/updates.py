"""Find the states whose output is the input with some rows written, and write just those.

    y = concat(x, rows)   ->   b = overwrite(rows at len(x));  x = buffer[:len(x)];  y = b[:len(y)]

More generally the output is concat(x[:start], rows), followed by the rest of x or by zeros, and
only those parts of x are read. A branch on sizes may do that in one arm, and in others leave x as
it is or ignore it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tenfuse import expr
from tenfuse.base.records import record
from tenfuse.expr import ONE, ZERO, Index, Shape, Var
from tenfuse.ir import graph as g
from tenfuse.ir.control import Branch
from tenfuse.optimize.state.editing import input_node, readers, rows_of, with_dim


@record(eq=False)
class Path:
    """How the result at `position` of a graph comes of `past`, which is None if nothing reads it.

    If a branch gives the result, `arms` has the same for each of its arms.
    """

    graph: g.Graph
    past: g.Node | None
    position: int
    arms: tuple[Path, ...]

    @staticmethod
    def of(graph: g.Graph, past: g.Node | None, position: int) -> Path:
        result, arms = graph.results[position], []
        if isinstance(taken := result.primitive, g.Result):
            (node,) = result.operands
            if isinstance(branch := node.primitive, Branch):
                for number, arm in enumerate(branch.arms):
                    operands = node.operands[branch.operands_of(number)]
                    own = input_node(arm, operands.index(past)) if past in operands else None
                    arms.append(Path.of(arm, own, taken.position))
        return Path(graph, past, position, tuple(arms))

    @property
    def result(self) -> g.Node:
        return self.graph.results[self.position]

    @property
    def is_empty(self) -> bool:
        return ZERO in self.result.shape

    def leaves(self) -> Iterator[Path]:
        if not self.arms:
            yield self
        for arm in self.arms:
            yield from arm.leaves()


class Window(NamedTuple):
    """As `Slot` describes it."""

    start: Index
    stop: Index
    end: Index


@record
class _Written:
    """`joined` is the concatenation, and `old` are the reads of the rows that it overwrites."""

    axis: int
    window: Window
    joined: g.Node
    rows: tuple[g.Node, ...]
    old: tuple[g.Node, ...]


@dataclass
class Edits:
    """The arguments of `editing.edited`."""

    nodes: dict[g.Node, g.Node] = field(default_factory=dict)
    results: dict[tuple[int, int], g.Node] = field(default_factory=dict)


@record
class Update:
    """One in place. `held` are the input's dims."""

    path: Path
    held: Shape
    axis: int
    spare: bool
    written: dict[Path, _Written]

    @property
    def reads_saved(self) -> bool:
        return any(x.old for x in self.written.values())

    @property
    def window(self) -> Window:
        def of(leaf: Path) -> Shape:
            if leaf in self.written:
                return self.written[leaf].window
            if leaf.is_empty or leaf.result is leaf.past:
                return (self.held[self.axis],) * 3
            return ZERO, *(leaf.result.shape[self.axis],) * 2

        return Window(*_chosen(self.path, of))

    @property
    def following(self) -> Shape:
        """The state's dims after the call."""
        return _chosen(self.path, lambda x: self.held if x.is_empty else x.result.shape)

    def carry_out(self, edits: Edits, capacity: Index, saved: g.Input) -> None:
        """`saved` is the input that has a copy of the overwritten rows."""
        axis = self.axis

        def whole(node: g.Node) -> g.Node:
            extent = capacity if self.spare else node.shape[axis]
            return replace(node, shape=with_dim(node.shape, axis, extent))

        def overwritten(rows: g.Node, start: Index, like: g.Node) -> g.Node:
            place = g.Overwrite(axis, start)
            return g.Node(place, (rows,), like.dtype, whole(like).shape, rows.source)

        def visit(path: Path) -> None:
            past, result = path.past, path.result
            if past and self.spare:
                view = rows_of(whole(past), axis, ZERO, past.shape[axis])
                edits.nodes[past] = view.operands[0] if path.arms else view
            if path.arms:
                for arm in path.arms:
                    visit(arm)
                buffer = whole(result)
                edits.nodes[result] = rows_of(buffer, axis, ZERO, result.shape[axis])
            elif written := self.written.get(path):
                start, stop, end = written.window
                shape = with_dim(result.shape, axis, stop - start)
                rows = replace(written.joined, operands=written.rows, shape=shape)
                buffer = overwritten(rows if written.rows[1:] else written.rows[0], start, result)
                edits.nodes[written.joined] = rows_of(buffer, axis, ZERO, end)
                if written.old:
                    copy = replace(written.old[0], primitive=saved, operands=())
                    edits.nodes |= dict.fromkeys(written.old, copy)
            elif path.is_empty:
                return
            elif result is past:
                buffer = overwritten(rows_of(past, axis, ZERO, ZERO), ZERO, result)
            else:
                buffer = overwritten(result, ZERO, result)
            edits.results[id(path.graph), path.position] = buffer

        visit(self.path)


def update_in_place(path: Path, held: Shape, known: set[Var]) -> Update | None:
    """None if the state needs two buffers. `known` are the symbols known before the call runs."""
    if not held or not _passes_through(path):
        return None
    written, keeps = {}, False
    for leaf in path.leaves():
        if leaf.is_empty or leaf.result is leaf.past:
            keeps = True
        elif leaf.past:
            if (found := _written(leaf.graph, leaf.past, leaf.result)) is None:
                return None
            written[leaf] = found
    axes = {x.axis for x in written.values()}
    if len(axes) > 1 or not (written or keeps):
        return None
    axis = min(axes, default=0)
    spare = any(x.past and x.result.shape[axis] is not x.past.shape[axis] for x in written)
    update = Update(path, held, axis, spare, written)
    if update.reads_saved and path.arms:
        return None
    sizes = (*update.window, *update.following, *path.result.shape)
    return update if all(size.variables <= known for size in sizes) else None


def _passes_through(path: Path) -> bool:
    """Whether each branch on the way is decided by sizes, and alone reads the state."""
    if not path.arms:
        return True
    (node,) = path.result.operands
    branch = node.primitive
    assert isinstance(branch, Branch)
    return (
        branch.test is not None
        and not branch.defines
        and path.graph.results.count(path.result) == 1
        and (path.past is None or readers(path.graph, path.past) == [node])
        and all(map(_passes_through, path.arms))
    )


def _chosen(path: Path, of: Callable[[Path], Shape]) -> Shape:
    """The sizes of the leaf that the branches choose."""
    if not path.arms:
        return of(path)
    branch = path.result.operands[0].primitive
    assert isinstance(branch, Branch)
    assert branch.test is not None
    pairs = zip(*(_chosen(arm, of) for arm in path.arms), strict=True)
    return tuple(a if a is b else expr.select(branch.test, a, b) for a, b in pairs)


def _written(graph: g.Graph, past: g.Node, result: g.Node) -> _Written | None:
    padded = _padding(result) is ZERO
    joined = result.operands[0] if padded else result
    if not isinstance(joined.primitive, g.Concat):
        return None
    axis, (prefix, *rows) = joined.primitive.axis, joined.operands
    while prefix.primitive == joined.primitive:
        prefix, *rows = *prefix.operands, *rows
    if prefix is not past and (prefix.primitive, prefix.operands) != (
        g.Slice(axis, ZERO, 1),
        (past,),
    ):
        return None
    start, held, end = prefix.shape[axis], past.shape[axis], joined.shape[axis]
    holding = ONE, *(check.test for check in graph.signature.checks)
    is_whole = expr.less(end, result.shape[axis] + 1) in holding
    if padded and not (result.primitive == g.Pad(axis, ZERO) and is_whole):
        return None
    stop, rest = end, rows[-1]
    if rows[1:] and end is held and _offset(rest, past, axis) is end - rest.shape[axis]:
        stop -= rows.pop().shape[axis]
    old = []
    for reader in readers(graph, past) if start is not held else ():
        offset, count = _offset(reader, past, axis), reader.shape[axis:][:1]
        if offset is start and count == (stop - start,):
            old.append(reader)
        elif reader is not prefix and (reader is not rest or stop is end):
            return None
    return _Written(axis, Window(start, stop, end), joined, tuple(rows), tuple(old))


def _padding(node: g.Node) -> Index | None:
    """For a node that pads with zeros, how many come first."""
    if isinstance(pad := node.primitive, g.Pad):
        fill = node.operands[1].primitive
        if isinstance(fill, g.Constant) and not any(fill.array.tobytes()):
            return pad.before
    return None


def _offset(node: g.Node, past: g.Node, axis: int) -> Index | None:
    """For consecutive rows of `past`, perhaps with zeros after its last, the first of them."""
    if node.operands[:1] == (past,):
        match node.primitive:
            case g.Slice(along, start, step) if (along, step) == (axis, 1):
                return start
            case g.Pad(along, before) if along == axis and _padding(node) is not None:
                return -before
    return None
