"""The tables that drive the host program: launches, their buffers, memory plans and faults.

    launch k0(in0, t1, w0)   ->   {k0, 0, 3, ...} and {TF_VALUE, 0}, {TF_BLOCK, 0}, ...

A C compiler takes far longer over a function with thousands of calls than over tables.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tenfuse import expr
from tenfuse.base.records import record
from tenfuse.expr import ONE, Index
from tenfuse.ir.loops import Loops
from tenfuse.ir.memory import Block, MemoryPlan
from tenfuse.ir.signature import Check, Signature
from tenfuse.kernel.printer import Printer
from tenfuse.runtime.artifact import Fault

TOO_LARGE = "the inputs' shapes call for a tensor of more bytes than any machine has"


@record
class Plans:
    """There are `count` arrangements of at most `slots` slots, which have these `sizes`."""

    count: int
    slots: int
    sizes: tuple[Index, ...]


class Tables:
    """The plans and launches of one or more programs. `faults` are what statuses stand for."""

    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self.steps: list[str] = []
        self.most_buffers, self._weights = 1, 0
        # For each launch by its id: its place in a `tf_loop`'s `bound`, and that of its faults.
        self.starts: dict[int, tuple[int, int]] = {}
        self._lines: list[str] = []
        self._buffers: list[str] = []
        self._range_faults: list[int] = []

    def fault(self, message: str, assumption: bool = False) -> int:
        fault = Fault(message, assumption)
        if fault not in self.faults:
            self.faults.append(fault)
        return self.faults.index(fault) + 1

    def check(self, printer: Printer, check: Check) -> None:
        if check.test is not ONE:
            details = ", ".join([*map(printer.index, check.details), "0", "0"][:2])
            fault = self.fault(check.message, check.assumption)
            printer.line(
                f"if (!({printer.index(check.test)})) "
                f"return tf_fail(call, {fault}, {details}), {fault};"
            )

    def check_dims(self, printer: Printer, signature: Signature) -> None:
        """Of the inputs, once `bind_symbols` has named the first of each kind."""
        labels = {symbol.var: symbol.label for symbol in signature.symbols}
        dims, faults = list[Index](), list[int]()
        for port in signature.inputs:
            for axis, dim in enumerate(port.shape):
                reason = f", as {labels[dim.variable]!r} is elsewhere" if dim.variable else ""
                message = f"axis {axis} of the input {port.name!r} is \0, but must be \1{reason}"
                binds = dim.variable and dim not in dims
                faults.append(0 if binds else self.fault(message, bool(dim.variable)))
                dims.append(dim)
        wanted = listed(printer, "wanted", dims)
        printer.line(_numbers("misfits", faults))
        printer.line(f"for (int i = 0; i < {len(dims)}; i++)")
        printer.line(f"  if (call->dims[i] != {wanted})")
        printer.line(f"    return tf_fail(call, misfits[i], call->dims[i], {wanted}), misfits[i];")

    def checks(self, printer: Printer, checks: Sequence[Check]) -> None:
        """Computed sizes can be of any size, so that a product could wrap and pass a check."""
        seen: set[object] = set()
        for check in checks:
            for part in expr.walk(check.test):
                if isinstance(part, Index) and part not in seen and _may_wrap(part):
                    seen.add(part)
                    size = roughly(printer, part, magnitude=True)
                    printer.line(f"if ({size} > 0x1p62) return {self.fault(TOO_LARGE)};")
            self.check(printer, check)

    @property
    def bound(self) -> int:
        """How many buffers and blocks of scratch the launches so far have."""
        return len(self._buffers) + len(self.steps)

    def add_launches(self, loops: Loops, ports: Mapping[str, int]) -> None:
        """`ports` has the value that each input and output is."""
        blocks = {block.name: number for number, block in enumerate(loops.blocks)}
        found = {name: f"{{TF_BLOCK, {number}}}" for name, number in blocks.items()}
        found |= {name: f"{{TF_VALUE, {value}}}" for name, value in ports.items()}
        found |= {x: f"{{TF_WEIGHT, {n}}}" for n, x in enumerate(loops.weights, self._weights)}
        self._weights += len(loops.weights)
        for launch in loops.launches:
            name, scratch = launch.kernel.name, blocks[launch.scratch] if launch.scratch else -1
            self.starts[id(launch)] = self.bound, len(self._range_faults)
            self.steps.append(
                f"{{{name}, {len(self._buffers)}, {len(launch.buffers)}, "
                f"{scratch}, {len(self._range_faults)}}}"
            )
            self._buffers += [found[buffer] for buffer in launch.buffers]
            self._range_faults += [
                self.fault(_out_of_range(loops.signature, source)) for source in launch.faults
            ]
            self.most_buffers = max(self.most_buffers, len(launch.buffers))
        self._lines += [
            f"TF_SHARED void {kernel.name}(const void *, int64_t, int64_t, int64_t);"
            for kernel in loops.kernels
        ]

    def lines(self) -> list[str]:
        return [
            *self._lines,
            table("tf_step", "steps", self.steps),
            table("tf_buffer", "buffers", self._buffers),
            table("int32_t", "faults", self._range_faults),
        ]

    def add_plan(self, plan: MemoryPlan, blocks: Sequence[Block], prefix: str) -> Plans:
        """Defines `<prefix>plans`."""
        arrangements, plans = plan.arrangements or ((),), []
        sizes: dict[Index, int] = {}
        for number, arrangement in enumerate(arrangements):
            slots, below, slot_of = [], list[int](), dict[str, int]()
            for position, slot in enumerate(arrangement):
                size = sizes.setdefault(slot.size, len(sizes))
                slots.append(f"{{{size}, {len(below)}, {len(slot.below)}}}")
                below += slot.below
                slot_of |= dict.fromkeys(slot.members, position)
            names = [f"{prefix}{name}{number}" for name in ("slots", "below", "slot_of")]
            self._lines += [
                table("tf_slot", names[0], slots),
                table("int32_t", names[1], below),
                table("int32_t", names[2], (slot_of[block.name] for block in blocks)),
            ]
            plans.append(f"{{{', '.join(names)}, {len(arrangement)}}}")
        self._lines.append(table("tf_arrangement", f"{prefix}plans", plans))
        return Plans(len(arrangements), max(map(len, arrangements)), tuple(sizes))


def bind_symbols(printer: Printer, signature: Signature) -> None:
    """Names the symbols that are dims of inputs."""
    printer.line("const i64 threads = call->threads;")
    unbound = {symbol.var for symbol in signature.symbols}
    for number, dim in enumerate(dim for port in signature.inputs for dim in port.shape):
        if dim.variable in unbound:
            unbound.remove(dim.variable)
            printer.line(f"const i64 {dim} = call->dims[{number}];")


def listed(printer: Printer, name: str, sizes: Sequence[Index]) -> str:
    """The C for the i-th size. Hundreds of statements would keep the C compiler for a second."""
    distinct = {size: number for number, size in enumerate(dict.fromkeys(sizes))}
    printer.line(f"const i64 {name}[] = {{{', '.join([*map(printer.index, distinct), '0'])}}};")
    printer.line(_numbers(f"{name}_at", map(distinct.__getitem__, sizes)))
    return f"{name}[{name}_at[i]]"


def _numbers(name: str, numbers: Iterable[int]) -> str:
    return f"static const int32_t {name}[] = {{{', '.join(map(str, [*numbers, 0]))}}};"


def _may_wrap(size: Index) -> bool:
    return any(
        sum(not atom.is_test for atom in atoms) + (abs(factor) > 1 << 12) > 1
        for atoms, factor in size.terms
    )


def _out_of_range(signature: Signature, source: int) -> str:
    sources = signature.sources
    where = f"{sources[source].kind} {sources[source].name!r}: " if sources else ""
    return f"{where}the index \0 is out of range for an axis of size \1"


def roughly(printer: Printer, size: Index, *, magnitude: bool = False) -> str:
    """In floating point, where a product cannot wrap. A `magnitude` is that of all terms."""
    terms = (
        " * ".join([f"{coefficient}.0", *(f"({printer.index(atom.index)})" for atom in monomial)])
        for monomial, coefficient in size.terms
    )
    return " + ".join(f"__builtin_fabs({term})" if magnitude else term for term in terms) or "0"


def table(kind: str, name: str, rows: Iterable[object]) -> str:
    """With one row more than asked for, since C has no empty array."""
    separator = ", " if kind == "int32_t" else ",\n  "
    text = separator.join([*map(str, rows), "0" if kind == "int32_t" else "{0}"])
    return f"static const {kind} {name}[] = {{{text}}};"


def function(head: str, printer: Printer, *last: str) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"  {x}" for x in (*printer.scopes[0].lines, *last)), "}"]
