"""Give a graph the ports that `base.state` describes, and update its states in place.

    (x, past) -> (y, concat(past, f(x)))   ->   (x, past, sizes) -> (y, past's buffer, f(x) in it)

Ports keep their own dims, so checks and their messages stay as they are. The nodes of a state that
grows have the shape of its buffer. All such buffers have one capacity, so layers share kernels.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.state import SIZES, Formula, Slot, StateLayout
from tenfuse.expr import ONE, ZERO, Index, Var
from tenfuse.ir import graph as g
from tenfuse.ir.control import Branch
from tenfuse.ir.rewriting import Rewriter
from tenfuse.ir.signature import Port, Symbol
from tenfuse.optimize import view_rules
from tenfuse.optimize.state.early_sizes import early_symbols, measured_first, read_first
from tenfuse.optimize.state.editing import edited, input_node, with_dim
from tenfuse.optimize.state.scatter_windows import scatter_before_transpose, scatter_windows
from tenfuse.optimize.state.updates import Edits, Path, Update, Window, update_in_place

_RULES = (
    view_rules.drop_idle_view,
    view_rules.join_views,
    view_rules.slice_one_part,
    view_rules.view_before_broadcast,
    scatter_before_transpose,
)
_UPDATES = g.Concat | g.Pad | g.Scatter | g.Result | g.Input


def keep_state(graph: g.Graph, state: Mapping[str, str]) -> g.Graph:
    """`state` has, for each input's name, the name of the output that replaces it."""
    given = graph.signature
    graph = _states_last(_plain(graph), state)
    feeds, results = len(given.fed) - len(state), len(given.outputs) - len(state)

    def pasts() -> list[g.Node | None]:
        return [input_node(graph, feeds + n) for n in range(len(state))]

    def candidates() -> list[g.Node]:
        """Those that may be updated in place, unlike a counter that sizes may be read from."""
        pairs = zip(pasts(), graph.results[results:], strict=True)
        return [x for x, y in pairs if x and isinstance(y.primitive, _UPDATES)]

    graph = scatter_windows(graph, candidates())
    signature, early = graph.signature, early_symbols(graph, candidates())
    known = {x.var for x in signature.symbols if not x.computed}.union(early)
    ports = signature.fed[feeds:]
    paths = [Path.of(graph, past, results + n) for n, past in enumerate(pasts())]
    updates = [update_in_place(x, y.shape, known) for x, y in zip(paths, ports, strict=True)]
    capacity, measuring = (Var(f"n{len(signature.symbols) + n}", None) for n in range(2))
    sizes = _reported(ports, signature.outputs[results:], updates, capacity.index)
    measured = early if any(not size.variables.isdisjoint(early) for size in sizes) else []

    edits, inputs = Edits(), list(signature.fed)
    for port, update in zip(ports, updates, strict=True):
        if update:
            update.carry_out(edits, capacity.index, g.Input(len(inputs)))
            inputs += [Port(f"the saved rows of {port.name}", port.dtype, ())] * update.reads_saved
    dims = (ZERO, *(var.index for var in (capacity, measuring, *measured)))
    inputs.append(Port(SIZES, DType.BOOL, dims))
    if key := input_node(graph, len(signature.fed)):
        edits.nodes[key] = replace(key, primitive=g.Input(len(inputs)))

    places = _places(graph, feeds)
    layout = StateLayout(
        tuple(_slot(path, update, places) for path, update in zip(paths, updates, strict=True)),
        _positions(given.fed, signature.fed),
        _positions(given.outputs, signature.outputs),
        len(measured),
    )
    rows = (x.following[x.axis].evaluate(signature.typical) for x in updates if x and x.spare)
    symbols = Symbol(capacity, "capacity", max([1, *rows])), Symbol(measuring, "measuring", 1)
    windows = (x.window for x, y in zip(updates, layout.slots, strict=True) if x and not y.once)
    stepping = {var for x in windows for var in (x.stop - x.start).variables if var in places}
    signature = replace(
        signature,
        inputs=(*inputs, *signature.inputs[len(signature.fed) :]),
        symbols=(*(replace(x, steps=x.var in stepping) for x in signature.symbols), *symbols),
        state=layout,
        state_sizes=sizes,
    )
    graph = replace(edited(graph, edits.nodes, edits.results), signature=signature)
    return measured_first(graph, early, measuring.index) if measured else read_first(graph, early)


def _plain(graph: g.Graph) -> g.Graph:
    """Without the views that would hide how a state is updated, in arms too."""

    def plain_arms(_: Rewriter, node: g.Node) -> None:
        if isinstance(branch := node.primitive, Branch):
            arms[node] = replace(node, primitive=replace(branch, arms=(*map(_plain, branch.arms),)))

    arms: dict[g.Node, g.Node] = {}
    return edited(Rewriter([*_RULES, plain_arms]).run(graph), arms, {})


def _states_last(graph: g.Graph, state: Mapping[str, str]) -> g.Graph:
    signature = graph.signature

    def order(ports: Sequence[Port], last: Sequence[str]) -> list[int]:
        names = [port.name for port in ports]
        return [*(n for n, x in enumerate(names) if x not in last), *map(names.index, last)]

    inputs, outputs = order(signature.fed, [*state]), order(signature.outputs, [*state.values()])
    inputs += range(len(inputs), len(signature.inputs))
    moved = {
        node: replace(node, primitive=g.Input(inputs.index(node.primitive.position)))
        for node in graph.nodes
        if isinstance(node.primitive, g.Input)
    }
    graph = edited(graph, moved, {})
    signature = replace(
        signature,
        inputs=tuple(signature.inputs[n] for n in inputs),
        outputs=tuple(signature.outputs[n] for n in outputs),
    )
    return g.Graph(signature, graph.nodes, tuple(graph.results[n] for n in outputs))


def _positions(ports: Sequence[Port], among: Sequence[Port]) -> tuple[int, ...]:
    return tuple(map([port.name for port in among].index, (port.name for port in ports)))


def _reported(
    inputs: Sequence[Port], outputs: Sequence[Port], updates: Sequence[Update | None], room: Index
) -> tuple[Index, ...]:
    """What `tf_sizes` gives after the outputs' dims."""
    fits, wanted, left, following = ONE, list[Index](), list[Index](), list[Index]()
    for old, new, update in zip(inputs, outputs, updates, strict=True):
        following += (dims := update.following if update else new.shape)
        if update and update.spare:
            fixed, rows = old.shape[update.axis], dims[update.axis]
            fits *= expr.less(rows, room + 1) * (ONE if fixed.variable else expr.equal(rows, fixed))
            dims = with_dim(dims, update.axis, ZERO)
        wanted += dims
        left += dims if update else old.shape
    windows = (x.window if x else Window(ZERO, ZERO, ZERO) for x in updates)
    starts, stops, ends = zip(*windows, strict=True)
    return (*starts, fits, *wanted, *ends, ONE, *left, *stops, *following)


def _slot(path: Path, update: Update | None, places: Mapping[Var, int]) -> Slot:
    leaves = [x for x in path.leaves() if not x.is_empty and x.result is not x.past]
    steps = [(x.past.shape, x.result.shape) for x in leaves if x.past]
    longer = (
        axis
        for old, new in steps
        for axis, (a, b) in enumerate(zip(old, new, strict=True))
        if a is not b and expr.at_most(a, b)
    )
    growing = update.axis if update and update.spare else next(longer, None)
    kept = [(x.past.shape,) * 2 for x in path.leaves() if x.past and x.result is x.past]

    def first_dim(axis: int) -> Formula | None:
        steady = [old[axis] for old, new in (*steps, *kept) if old[axis] is new[axis]]
        if not steady or (kept and leaves and not steps):
            return ()
        return next((x for dim in steady if (x := _formula(dim, places)) is not None), None)

    return Slot(
        update.axis if update else None,
        bool(update and update.spare),
        bool(update and update.reads_saved),
        growing,
        not steps and len(leaves) < sum(1 for _ in path.leaves()),
        tuple(map(first_dim, range(len(path.result.shape)))),
    )


def _places(graph: g.Graph, feeds: int) -> dict[Var, int]:
    """For each symbol that is a dim of a feed, its position among all their dims."""
    places: dict[Var, int] = {}
    ports, nodes = graph.signature.inputs[:feeds], [input_node(graph, n) for n in range(feeds)]
    for spelled in (ports, [node or port for node, port in zip(nodes, ports, strict=True)]):
        for position, dim in enumerate(dim for x in spelled for dim in x.shape):
            if dim.variable:
                places.setdefault(dim.variable, position)
    return places


def _formula(size: Index, places: Mapping[Var, int]) -> Formula | None:
    if not all(atom in places for atom in size.atoms):
        return None
    return tuple(
        (factor, *(places[atom] for atom in atoms if isinstance(atom, Var)))
        for atoms, factor in size.terms
    )
