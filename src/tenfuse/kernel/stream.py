"""Take a reduced axis block by block, so that no whole row of it need be stored.

Each reduction over the axis keeps a running value. A term may depend on a reduction that is not
yet finished in two ways, which these identities undo:

    sum(f * c) == sum(f) * c                          where c is the same along the axis
    exp(x - new) == exp(x - old) * exp(old - new)     where old and new are running maxima of x

While a maximum is still minus infinity the least finite number stands in for it, and one that
stays so turns its sums to NaN at the end, as the plain formula does. A term that replaces NaN with
zero streams too, since e / sum(e) is NaN exactly where sum(e) is, for such exponentials e.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, replace

import numpy as np

from tenfuse.expr import ONE, Index, Op, Var, less
from tenfuse.expr.operators import identity
from tenfuse.expr.value import Apply, Load, Value, call, const, where
from tenfuse.ir.stages import Map, Reduce, extent
from tenfuse.kernel.hidden_blocks import needed_bounds
from tenfuse.kernel.region import Region, Task


@dataclass(frozen=True)
class Sections:
    """The tasks before, in and after the loop over blocks of `axis`."""

    before: tuple[Task, ...]
    axis: Var | None = None
    loop: tuple[Task, ...] = ()
    after: tuple[Task, ...] = ()
    # A block in which one of these is nowhere positive changes nothing.
    bounds: tuple[Index, ...] = ()


@dataclass(frozen=True)
class _Term:
    """`value` is what a block computes, in the place of a value that it cannot know yet.

    With a running `maximum` it is short of a factor exp(running - final), or if `shifted`
    of its logarithm. `deferred` are the multiplications and divisions left for the finished sum.
    """

    value: Value
    maximum: Task | None = None
    shifted: bool = False
    deferred: tuple[tuple[Op, Value], ...] = ()
    # The value is just the exponential, so it is at most 1.
    bounded: bool = False
    # The value tests whether this is NaN.
    tests: Value | None = None
    # The value is 0 where it would be NaN.
    cleaned: bool = False

    @property
    def exact(self) -> bool:
        return self.maximum is None and not self.deferred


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
        self.plain_totals: set[str] = set()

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
        return Sections(tuple(self.before), self.axis, tuple(loop), tuple(after), self._bounds())

    def _bounds(self) -> tuple[Index, ...]:
        """Where the loop yields only one maximum and sums of exponentials below it."""
        if (
            len(self.maxima) != 1
            or self.plain_totals != self.maxima.keys()
            or any(x.place for x in self.loop)
        ):
            return ()
        (maximum,) = self.maxima.values()
        return needed_bounds(
            maximum.body, {x.own: x.body for x in self.loop if isinstance(x.kind, Map)}
        )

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
        combiner, result = task.kind.combiner, _read(task, "sum")
        if not term.exact and (combiner is not Op.ADD or term.shifted or not term.maximum):
            raise _NotStreamable
        outside = [factor for _, factor in term.deferred] + (
            [term.maximum.own] if term.maximum else []
        )
        if any(not value.variables.isdisjoint(task.inner) for value in outside):
            raise _NotStreamable
        self.before.append(_map(task, "sum", const(identity(combiner, dtype), dtype)))
        initial: Value = result
        final: Value = result
        if term.maximum:
            rescale, zero = _read(term.maximum, "rescale"), const(0, dtype)
            initial = call(
                Op.MUL, result, _unless_nan(rescale, rescale, zero) if term.cleaned else rescale
            )
            final = call(Op.MUL, result, _read(term.maximum, "final_rescale"))
            for number, (op, factor) in enumerate(term.deferred):
                final = call(op, final, factor)
                if term.cleaned and number == 0:
                    final = _unless_nan(factor, final, call(Op.MUL, result, zero))
            final = where(less(0, extent(self.axis)), final, zero)
        else:
            self.plain_totals.add(task.name)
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
            return replace(term, value=call(Op.NE, term.value, term.value), tests=last)
        zeroes = value.op is Op.SELECT and value.operands[1] is const(0, value.dtype)
        if zeroes and (test := self._term(first)).tests is last:
            term = self._term(last)
            cleaned = call(Op.SELECT, test.value, value.operands[1], term.value)
            return replace(term, value=cleaned, bounded=False, cleaned=True)
        if value.op is Op.SUB and (maximum := self._maximum(last, first)):
            return _Term(call(Op.SUB, first, _read(maximum, "clamped")), maximum, shifted=True)
        if value.op is Op.EXP and (term := self._term(first)).shifted:
            return _Term(call(Op.EXP, term.value), term.maximum, bounded=True)
        if value.op is Op.MUL and not any(x.buffer in self.terms for x in first.loads):
            first, last = last, first
        if value.op in (Op.MUL, Op.DIV) and not (term := self._term(first)).shifted:
            if self.axis not in last.variables and any(x.buffer in self.late for x in last.loads):
                return replace(term, deferred=(*term.deferred, (value.op, last)))
            if self._term(last).exact:
                return replace(term, value=call(value.op, term.value, last), bounded=False)
        raise _NotStreamable

    def _is_share(self, term: _Term) -> bool:
        """Whether the term is an exponential over the sum of them all."""
        return term.bounded and any(
            term.deferred == ((Op.DIV, total.own),) and total.body is term.value
            for total in self.late.values()
            if total.kind == Reduce(Op.ADD, (self.axis,))
        )

    def _maximum(self, value: Value, of: Value) -> Task | None:
        """The task that `value` reads, if that is the maximum of `of` along the axis."""
        maximum = self.late.get(value.buffer) if isinstance(value, Load) else None
        if maximum is None or maximum.kind != Reduce(Op.MAX, (self.axis,)):
            return None
        if maximum.own is not value or maximum.body is not of:
            return None
        if maximum.name not in self.maxima:
            self.maxima[maximum.name] = maximum
            least = const(np.finfo(of.dtype.numpy).min, of.dtype)
            old, clamped = call(Op.MAX, _read(maximum, "sum"), least), _read(maximum, "clamped")
            self.loop.append(_map(maximum, "clamped", call(Op.MAX, _read(maximum, "new"), least)))
            self.loop.append(_map(maximum, "rescale", call(Op.EXP, call(Op.SUB, old, clamped))))
            self.after.append(
                _map(
                    maximum, "final_rescale", call(Op.EXP, call(Op.SUB, old, _read(maximum, "sum")))
                )
            )
        return maximum

    def _keeping_old(self, task: Task) -> Task:
        """A running maximum's old value is needed beside its new one until the end of the block."""
        name = task.name.removesuffix("_sum")
        return replace(task, name=f"{name}_new") if name in self.maxima else task


def _unless_nan(tested: Value, value: Value, otherwise: Value) -> Value:
    return call(Op.SELECT, call(Op.NE, tested, tested), otherwise, value)


def _read(task: Task, part: str) -> Load:
    own = task.own
    return Load(own.dtype, f"{task.name}_{part}", own.index, ONE)


def _map(task: Task, part: str, body: Value) -> Task:
    return Task(f"{task.name}_{part}", task.axes, Map(), body)
