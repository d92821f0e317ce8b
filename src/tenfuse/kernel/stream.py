"""Take a reduced axis block by block, so that no whole row of it need be stored.

    m = max(x);  s = sum(exp(x - m))   ->   in each block, a new m, and s = s * rescale + its sum

Each reduction over the axis keeps a running value. A term may depend on values that are not yet
known in two ways, which these identities undo:

    sum(f * c) == sum(f) * c                      where f is an exponential and c the same for all
    exp(x - b) == exp(x - a) * exp(a - b)         where a is a running maximum of x

In the second, b is the next running maximum or, at the end, whatever the program subtracts: the
maximum itself, say, or a log-sum-exp. It also holds with the exponents times a positive constant.
The nearest finite number stands in for an infinite maximum, so that results are infinite or NaN
just where the plain formula's are. A term that replaces NaN with zero streams too, since e / sum(e)
is NaN exactly where sum(e) is, for such exponentials e.
"""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from tenfuse.base.records import record, replace
from tenfuse.expr import ONE, Index, Op, Var, less
from tenfuse.expr.operators import identity
from tenfuse.expr.value import Apply, Const, Load, Value, call, const, where
from tenfuse.ir.stages import Map, Reduce, extent
from tenfuse.kernel.hidden_blocks import needed_bounds, probe
from tenfuse.kernel.region import Region, Task


@record
class Shift:
    """Exponentials of `scale` times the distance from the running value of `maximum`."""

    maximum: Task
    scale: Value | None = None

    def rescale(self, old: Value, new: Value) -> Value:
        distance = call(Op.SUB, old, new)
        return call(Op.EXP, call(Op.MUL, distance, self.scale) if self.scale else distance)


@record
class Running:
    """What `value` holds after some blocks: their terms under `combiner`, perhaps with a shift."""

    value: Load
    combiner: Op
    shift: Shift | None
    cleaned: bool  # as in `_Term`


@record
class Sections:
    """The tasks before, in and after the loop over blocks of `axis`."""

    before: tuple[Task, ...]
    axis: Var | None = None
    loop: tuple[Task, ...] = ()
    after: tuple[Task, ...] = ()
    running: tuple[Running, ...] = ()
    # A block in which one of these is nowhere positive changes nothing.
    bounds: tuple[Index, ...] = ()
    # Nor does one for which the last of these tasks gives 0. They run first in each block.
    probe: tuple[Task, ...] = ()


@record
class _Term:
    """`value` is what a block computes, in the place of a value that it cannot know yet.

    With a `shift` it has the running maximum taken off, where the program takes off `subtracted`.
    `deferred` are the multiplications and divisions left for the finished sum.
    """

    value: Value
    shift: Shift | None = None
    subtracted: Value | None = None
    deferred: tuple[tuple[Op, Value], ...] = ()
    is_exponent: bool = False
    # The value is just the exponential, so it is at most 1.
    bounded: bool = False
    # The value tests whether this is NaN.
    tests: Value | None = None
    # The value is 0 where it would be NaN.
    cleaned: bool = False

    @property
    def exact(self) -> bool:
        return self.shift is None and not self.deferred


class _NotStreamable(Exception):
    pass


def streamings(region: Region, axes: Set[Var]) -> list[Sections]:
    """One for each of the axes that the group reduces and can take in blocks."""
    kept = axes - region.whole
    found = []
    for axis in dict.fromkeys(x for task in region.tasks for x in task.inner if x in kept):
        try:
            found.append(_Streaming(region, axis).sections())
        except _NotStreamable:
            continue
    return found


class _Streaming:
    def __init__(self, region: Region, axis: Var) -> None:
        self.region, self.axis = region, axis
        self.before: list[Task] = []
        self.loop: list[Task] = []
        self.after: list[Task] = []
        # Tasks that are known only once the loop has ended.
        self.late: dict[str, Task] = {}
        self.terms: dict[str, tuple[Load, _Term]] = {}
        self.maxima: dict[str, Task] = {}
        self.rescales: dict[Shift, Load] = {}
        self.running: dict[str, Running] = {}

    def sections(self) -> Sections:
        for task in self.region.tasks:
            if self.axis in task.inner:
                self._add_total(task)
            elif self.axis in task.axes:
                self._add_term(task)
            elif any(load.buffer in self.late for load in task.loads):
                self.after.append(task)
                self.late[task.name] = task
            else:
                self.before.append(task)
        loop = [self._keeping_old(task) for task in self.loop]
        loop += [_map(maximum, "sum", _read(maximum, "new")) for maximum in self.maxima.values()]
        after: list[Task] = []
        for task in reversed(self.after):  # a finished maximum may have no reader left
            if task.place or any(x.buffer == task.name for other in after for x in other.loads):
                after.insert(0, task)
        parts = tuple(self.before), self.axis, tuple(loop), tuple(after)
        return Sections(*parts, tuple(self.running.values()), *self._ways_to_skip())

    def _ways_to_skip(self) -> tuple[tuple[Index, ...], tuple[Task, ...]]:
        """Where the loop yields only one maximum and sums of exponentials below it."""
        plain = {name for name, each in self.running.items() if not each.shift}
        if len(self.maxima) != 1 or plain != self.maxima.keys() or any(x.place for x in self.loop):
            return (), ()
        (maximum,) = self.maxima.values()
        maps = {x.own: x.body for x in (*self.before, *self.loop) if isinstance(x.kind, Map)}
        tasks = {x.name for x in (*self.region.tasks, *self.loop)}
        is_scaled = any(shift.scale for shift in self.rescales)
        found = () if is_scaled else probe(maximum, _read(maximum, "sum"), maps, tasks)
        return needed_bounds(maximum.body, maps), found

    def _add_term(self, task: Task) -> None:
        term = self._term(task.body)
        if term.exact:
            self.loop.append(task)
            return
        if task.place or not isinstance(task.kind, Map):
            raise _NotStreamable
        if not isinstance(term.value, Load):
            self.loop.append(replace(task, body=term.value))
            term = replace(term, value=task.own)
        self.terms[task.name] = task.own, term

    def _add_total(self, task: Task) -> None:
        term, dtype = self._term(task.body), task.body.dtype
        assert isinstance(task.kind, Reduce)
        combiner, result, zero = task.kind.combiner, _read(task, "sum"), const(0, dtype)
        if not term.exact and (combiner is not Op.ADD or term.is_exponent):
            raise _NotStreamable
        outside = [factor for _, factor in term.deferred]
        outside += (
            [term.shift.maximum.own, term.subtracted] if term.shift and term.subtracted else []
        )
        if any(not value.variables.isdisjoint(task.inner) for value in outside):
            raise _NotStreamable
        self.before.append(_map(task, "sum", const(identity(combiner, dtype), dtype)))
        initial: Value = result
        final: Value = result
        if term.shift and term.subtracted:
            rescale = self._rescale(term.shift)
            initial = call(
                Op.MUL, result, unless_nan(rescale, rescale, zero) if term.cleaned else rescale
            )
            final = call(Op.MUL, result, self._last_rescale(term.shift, term.subtracted))
        for number, (op, factor) in enumerate(term.deferred):
            final = call(op, final, factor)
            if term.cleaned and number == 0:
                final = unless_nan(factor, final, call(Op.MUL, result, zero))
        final = final if term.exact else where(less(0, extent(self.axis)), final, zero)
        self.running[task.name] = Running(result, combiner, term.shift, term.cleaned)
        self.loop.append(
            replace(task, name=result.buffer, body=term.value, place=None, initial=initial)
        )
        self.after.append(Task(task.name, task.axes, Map(), final, task.place))
        self.late[task.name] = task

    def _term(self, value: Value) -> _Term:
        if not any(x.buffer in self.late or x.buffer in self.terms for x in value.loads):
            return _Term(value)
        if isinstance(value, Load) and value is self.terms.get(value.buffer, (None,))[0]:
            return self.terms[value.buffer][1]
        if not isinstance(value, Apply) or not value.operands[-1].dtype.is_float:
            raise _NotStreamable
        first, last = value.operands[0], value.operands[-1]
        if value.op is Op.NE and first is last and self._is_share(term := self._term(last)):
            # An infinite score gives NaN in the plain formula, and infinity here.
            spoiled = call(Op.NOT, call(Op.LE, term.value, const(2, last.dtype)))
            return replace(term, value=spoiled, tests=last)
        zeroes = value.op is Op.SELECT and value.operands[1] is const(0, value.dtype)
        if zeroes and (test := self._term(first)).tests is last:
            term = self._term(last)
            cleaned = call(Op.SELECT, test.value, value.operands[1], term.value)
            return replace(term, value=cleaned, bounded=False, cleaned=True)
        if value.op is Op.SUB and self._is_late_factor(last) and (maximum := self._maximum(first)):
            distance = call(Op.SUB, first, _read(maximum, "clamped"))
            return _Term(distance, Shift(maximum), last, is_exponent=True)
        if value.op is Op.EXP and (term := self._term(first)).is_exponent:
            return replace(term, value=call(Op.EXP, term.value), is_exponent=False, bounded=True)
        if value.op is Op.MUL and not any(x.buffer in self.terms for x in first.loads):
            first, last = (first, last) if self._is_late_factor(last) else (last, first)
        if value.op in (Op.MUL, Op.DIV):
            return self._scaled(self._term(first), value.op, last)
        raise _NotStreamable

    def _scaled(self, term: _Term, op: Op, factor: Value) -> _Term:
        if term.is_exponent:
            if not (term.shift and isinstance(factor, Const) and 0 < factor.number < np.inf):
                raise _NotStreamable
            before = term.shift.scale.number if isinstance(term.shift.scale, Const) else 1
            scale = before * factor.number if op is Op.MUL else before / factor.number
            shift = replace(term.shift, scale=const(scale, factor.dtype))
            return replace(term, value=call(op, term.value, factor), shift=shift)
        if self._is_late_factor(factor) and (not term.exact or self._is_exponential(term.value)):
            return replace(term, deferred=(*term.deferred, (op, factor)))
        if self._term(factor).exact:
            return replace(term, value=call(op, term.value, factor), bounded=False)
        raise _NotStreamable

    def _is_late_factor(self, value: Value) -> bool:
        return self.axis not in value.variables and any(x.buffer in self.late for x in value.loads)

    def _is_exponential(self, value: Value) -> bool:
        bodies = (task.body for task in self.loop if task.own is value)
        return any(isinstance(body, Apply) and body.op is Op.EXP for body in bodies)

    def _is_share(self, term: _Term) -> bool:
        """Whether the term is an exponential below its maximum, over the sum of them all."""
        return (
            term.bounded
            and term.shift is not None
            and term.subtracted is term.shift.maximum.own
            and any(
                term.deferred == ((Op.DIV, total.own),) and total.body is term.value
                for total in self.late.values()
                if total.kind == Reduce(Op.ADD, (self.axis,))
            )
        )

    def _maximum(self, of: Value) -> Task | None:
        """The task that finds the maximum of this value along the axis."""
        kind = Reduce(Op.MAX, (self.axis,))
        maximum = next((x for x in self.late.values() if x.kind == kind and x.body is of), None)
        if maximum and maximum.name not in self.maxima:
            self.maxima[maximum.name] = maximum
            self.loop.append(_map(maximum, "clamped", finite(_read(maximum, "new"))))
        return maximum

    def _rescale(self, shift: Shift) -> Load:
        """From the last block's maximum to this one's. It is worked out beside the clamping."""
        if shift not in self.rescales:
            maximum, part = shift.maximum, "rescale" + "_" * len(self.rescales)
            old, clamped = finite(_read(maximum, "sum")), _read(maximum, "clamped")
            place = next(n for n, task in enumerate(self.loop) if task.name == clamped.buffer)
            self.loop.insert(place + 1, _map(maximum, part, shift.rescale(old, clamped)))
            self.rescales[shift] = _read(maximum, part)
        return self.rescales[shift]

    def _last_rescale(self, shift: Shift, subtracted: Value) -> Value:
        body = shift.rescale(finite(_read(shift.maximum, "sum")), subtracted)
        if subtracted is not shift.maximum.own:
            return body
        if not (found := next((x for x in self.after if x.body is body), None)):
            self.after.append(found := _map(shift.maximum, f"last{len(self.after)}", body))
        return found.own

    def _keeping_old(self, task: Task) -> Task:
        """A running maximum's old value is needed beside its new one until the end of the block."""
        name = task.name.removesuffix("_sum")
        return replace(task, name=f"{name}_new") if name in self.maxima else task


def finite(maximum: Value) -> Value:
    limits = np.finfo(maximum.dtype.numpy)
    least, most = const(limits.min, maximum.dtype), const(limits.max, maximum.dtype)
    return call(Op.MIN, call(Op.MAX, maximum, least), most)


def unless_nan(tested: Value, value: Value, otherwise: Value) -> Value:
    return call(Op.SELECT, call(Op.NE, tested, tested), otherwise, value)


def _read(task: Task, part: str) -> Load:
    own = task.own
    return Load(own.dtype, f"{task.name}_{part}", own.index, ONE)


def _map(task: Task, part: str, body: Value) -> Task:
    return Task(f"{task.name}_{part}", task.axes, Map(), body)
