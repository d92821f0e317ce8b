"""Place the barriers that a planned kernel needs, and no others that can be seen to be needless.

    write a;  read a, write b;  read b, write c     where the plan put c in the bytes of a
    ->  a barrier before the second step, for a, and one before the third, for b and for c

A barrier goes before a step that touches bytes which an earlier step, since the last barrier, has
written, or writes bytes which one has read. A step is a run of statements with no phase among them:
within one, no thread touches what another writes. All threads run the loops around steps alike.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tenfuse.expr import at_most
from tenfuse.ir import loops as ir
from tenfuse.ir.signature import expect
from tenfuse.ir.stages import extent


@dataclass(frozen=True, order=True)
class _Access:
    buffer: str
    writes: bool


_Pending = frozenset[_Access]


def derive_barriers(loops: ir.Loops) -> ir.Loops:
    kernels = {
        kernel: replace(kernel, body=_Placing(kernel).body(kernel.body, frozenset())[0])
        for kernel in loops.kernels
    }
    launches = tuple(replace(x, kernel=kernels[x.kernel]) for x in loops.launches)
    return replace(loops, launches=launches)


class _Placing:
    def __init__(self, kernel: ir.Kernel) -> None:
        assert kernel.group
        self.kernel, self.thread = kernel, kernel.group.thread
        self.sizes = {block.name: block.size for block in kernel.scratch}
        self.watched = self.sizes.keys() | {name for pair in kernel.overwrites for name in pair}

    def body(self, body: ir.Body, pending: _Pending) -> tuple[ir.Body, _Pending]:
        """The body with its barriers, and the accesses that no barrier has followed at its end."""
        result: list[ir.Statement] = []
        own: _Pending = frozenset()  # the accesses of the step under way
        for statement in body:
            if isinstance(statement, ir.Barrier):
                pending, own = self._after(statement, pending), self._after(statement, own)
            elif not any(isinstance(x, ir.Phase) for x in ir.statements((statement,))):
                accesses = self._accesses(statement)
                if barrier := self._between(pending, accesses):
                    result.append(barrier)
                    pending, own = self._after(barrier, pending), self._after(barrier, own)
                own |= accesses
            elif isinstance(statement, ir.For):
                (statement, pending), own = self._loop(statement, pending | own), frozenset()
            else:
                assert isinstance(statement, ir.Phase), "a branch holds no phase"
                (inner, pending), own = self.body(statement.body, pending | own), frozenset()
                statement = replace(statement, body=inner)
            result.append(statement)
        return tuple(result), pending | own

    def _loop(self, loop: ir.For, pending: _Pending) -> tuple[ir.For, _Pending]:
        """What is pending at the end of one iteration is so at the start of the next."""
        expect(self.thread not in extent(loop.var).variables, "threads would part at a barrier")
        body = loop.body
        while True:
            body, at_end = self.body(body, pending)
            if at_end <= pending:
                return replace(loop, body=body), at_end if extent(loop.var).value else pending
            pending |= at_end

    def _accesses(self, step: ir.Statement) -> _Pending:
        statements = list(ir.statements((step,)))
        written = {name for x in statements for name in ir.written(x)}
        touched = {name for x in statements for name in ir.touched(x)}
        return frozenset(_Access(name, name in written) for name in touched & self.watched)

    def _between(self, earlier: _Pending, later: _Pending) -> ir.Barrier | None:
        clashes = [
            (old, new)
            for old in sorted(earlier)
            for new in sorted(later)
            if (old.writes or new.writes) and self._may_overlap(old.buffer, new.buffer)
        ]
        if not clashes:
            return None
        old, new = min(clashes, key=lambda pair: (pair[0].buffer != pair[1].buffer, pair[1].writes))
        if old.buffer != new.buffer:
            reason = f"{new.buffer} reuses the bytes of {old.buffer}"
        else:
            reason = f"{old.buffer} has been {'written' if old.writes else 'read'}"
        return ir.Barrier(reason, any(x.buffer not in self.sizes for x, _ in clashes))

    def _after(self, barrier: ir.Barrier, pending: _Pending) -> _Pending:
        return frozenset(x for x in pending if x.buffer not in self.sizes and not barrier.buffers)

    def _may_overlap(self, a: str, b: str) -> bool:
        """Two parameters do if the workspace's plan may put one over the other."""
        if a not in self.sizes or b not in self.sizes:
            return (a, b) in self.kernel.overwrites or (b, a) in self.kernel.overwrites
        offsets = self.kernel.offsets
        return not any(
            at_most(offsets[low] + self.sizes[low], offsets[high]) for low, high in ((a, b), (b, a))
        )
