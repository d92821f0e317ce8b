"""Take narrow products of the same rows as one, with their weights side by side.

    q = x @ a + c;  k = x @ b + d   ->   t = x @ [a b] + [c d];  q = t[:, :n];  k = t[:, n:]

With few rows, threads can share out only the columns. One product has more of those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.records import record
from tenfuse.expr import ONE, product, rewrite, substitute
from tenfuse.expr.value import Load, Value, axis, load
from tenfuse.ir.stages import Derived, Map, Stage, Stages, extent, flatten, indices
from tenfuse.ir.weights import Weight, regular_read
from tenfuse.system.files import release_pages

# A product with this many columns has enough tiles by itself.
_WIDE = 1024
_FEW_ROWS, _LEAST_WEIGHTS = 12, 1 << 15
_CONSTANT, _PREVIOUS = "constant", "previous"


@record(eq=False)
class _Member:
    """`form` is the body for any column, constant and previous stage."""

    stage: Stage
    form: Value
    weight: Weight | None

    @property
    def key(self) -> object:
        return self.form, self.stage.axes[:-1], self.stage.kind, self.stage.allows


def join_products(program: Stages) -> Stages:
    siblings: dict[object, list[_Member]] = defaultdict(list)
    for stage in program.stages:
        if _is_narrow(stage, program) and (member := _member(stage, None, program)):
            siblings[member.key] += [member] if member.weight else []
    constants, before, slices = dict(program.constants), {}, dict[str, Load]()
    for members in siblings.values():
        if len(members) > 1 and (steps := _with_epilogues(members, program)):
            joined = before[members[0].stage.name] = _joined(steps, constants)
            widths = [x.stage.shape[-1].value or 0 for x in members]
            for member, start in zip(steps[-1], accumulate(widths, initial=0), strict=False):
                *rows, column = indices(member.stage.axes)
                place = (*rows, column + start)
                slices[member.stage.name] = Load(member.stage.dtype, joined[-1].name, place, ONE)

    def sliced(node: object) -> Value | None:
        if not isinstance(node, Load) or node.buffer not in slices:
            return None
        old, new = program.stages[program.position[node.buffer]], slices[node.buffer]
        at = dict(zip(old.axes, node.index, strict=True))
        return load(new.dtype, new.buffer, tuple(substitute(x, at) for x in new.index), node.guard)

    stages = tuple(
        x.transform(lambda y: rewrite(y, sliced)) if not slices.keys().isdisjoint(x.reads) else x
        for stage in program.stages
        for x in (*before.get(stage.name, ()), stage)
    )
    return replace(program, stages=stages, constants=constants).pruned()


def _is_narrow(stage: Stage, program: Stages) -> bool:
    if not stage.factors or len(stage.inner_axes) != 1 or not stage.axes:
        return False
    least = dict.fromkeys(program.signature.typical, 1)
    rows, columns = product(stage.shape[:-1]).evaluate(least), stage.shape[-1].value or _WIDE
    weights = columns * (extent(stage.inner_axes[0]).value or 0)
    return rows <= _FEW_ROWS and columns < _WIDE and weights >= _LEAST_WEIGHTS


def _member(stage: Stage, previous: str | None, program: Stages) -> _Member | None:
    """If it sees its column only through one constant, and the same place of `previous`."""
    column, own = stage.axes[-1], indices(stage.axes)
    spanned = {column, *stage.inner_axes}
    weight, renamed = None, dict[object, Value]()
    for read in stage.loads:
        found = regular_read(read, stage, program)
        if read.buffer == previous and read.index == own and read.guard is ONE:
            renamed[read] = Load(read.dtype, _PREVIOUS, (), ONE)
        elif found and not (weight or found.quantized) and found.strides.keys() == spanned:
            weight, renamed[read] = found, Load(read.dtype, _CONSTANT, (), ONE)
    form = rewrite(stage.body, renamed.get)
    is_early = previous is None or all(x.buffer in (_PREVIOUS, _CONSTANT) for x in form.loads)
    is_plain = column not in form.variables and stage.name not in program.homes
    return _Member(stage, form, weight) if is_early and is_plain else None


def _with_epilogues(members: list[_Member], program: Stages) -> list[list[_Member]] | None:
    """The products and then each map that they have alike, unless one would lose its epilogue."""
    readers = [[program.stages[n] for n in program.readers[x.stage.name]] for x in members]
    maps = [
        (each[0], member.stage.name)
        for member, each in zip(members, readers, strict=True)
        if len(each) == 1 and isinstance(each[0].kind, Map) and each[0].axes == member.stage.axes
    ]
    if not maps:
        return [members]
    following = [x for stage, name in maps if (x := _member(stage, name, program))]
    if len(following) < len(members) or len({x.key for x in following}) > 1:
        return None
    rest = _with_epilogues(following, program)
    return rest and [members, *rest]


def _joined(
    steps: Sequence[Sequence[_Member]], constants: dict[str, Array | Derived]
) -> list[Stage]:
    stages = list[Stage]()
    for members in steps:
        first, name = members[0].stage, f"{members[0].stage.name}j"
        axes = (
            *first.axes[:-1],
            axis("joined", sum(x.stage.shape[-1].value or 0 for x in members)),
        )
        order, weights = (*first.inner_axes, axes[-1]), _side_by_side(members, constants)
        places = {
            _CONSTANT: (weights, (flatten(indices(order), tuple(map(extent, order))),)),
            _PREVIOUS: (stages[-1].name if stages else "", indices(axes)),
        }
        reads = (x for x in members[0].form.loads if x.buffer in places)
        body = rewrite(
            members[0].form, {x: Load(x.dtype, *places[x.buffer], ONE) for x in reads}.get
        )
        views = frozenset().union(*({*x.stage.views, x.stage.source} for x in members))
        others = frozenset(x for x in views if x not in (None, first.source))
        stages.append(replace(first, name=name, axes=axes, body=body, views=others).numbered())
    return stages


def _side_by_side(members: Sequence[_Member], constants: dict[str, Array | Derived]) -> str:
    """The name of the new constant. Layers that share their weights share this too."""
    parts = [
        (x.weight, x.weight.array(constants, (*x.stage.inner_axes, x.stage.axes[-1])))
        for x in members
        if x.weight
    ]
    name = "_".join(f"{x.load.buffer}_{x.offset}_{y.shape}_{y.strides}" for x, y in parts)

    def concatenated() -> Array:
        whole = np.concatenate([array for _, array in parts], -1)
        release_pages(parts[0][1])
        return whole.reshape(-1)

    if parts:
        constants.setdefault(name, Derived(sum(array.nbytes for _, array in parts), concatenated))
    return name
