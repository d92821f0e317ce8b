"""Print the host program: check the sizes, place the blocks, launch the kernels in order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tenfuse import expr
from tenfuse.codegen.expressions import Expressions
from tenfuse.expr import ONE, Index, Var, product
from tenfuse.ir.loops import Loops
from tenfuse.ir.signature import Check, Signature
from tenfuse.ir.stages import input_buffer, output_buffer
from tenfuse.runtime.artifact import Fault

TOO_LARGE = "the inputs' shapes call for a tensor of more bytes than any machine has"


@dataclass(frozen=True)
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
        self._lines: list[str] = []
        self._buffers: list[str] = []
        self._range_faults: list[int] = []

    def fault(self, message: str, assumption: bool = False) -> int:
        fault = Fault(message, assumption)
        if fault not in self.faults:
            self.faults.append(fault)
        return self.faults.index(fault) + 1

    def check(self, printer: Expressions, check: Check) -> None:
        if check.test is not ONE:
            details = ", ".join([*map(printer.index, check.details), "0", "0"][:2])
            fault = self.fault(check.message, check.assumption)
            printer.line(
                f"if (!({printer.index(check.test)})) "
                f"return tf_fail(call, {fault}, {details}), {fault};"
            )

    def add(self, loops: Loops, prefix: str, ports: Mapping[str, str]) -> Plans:
        """Defines `<prefix>plans`. `ports` has the `tf_buffer` of each input and output."""
        blocks = {block.name: number for number, block in enumerate(loops.blocks)}
        found = {name: f"{{TF_BLOCK, {number}}}" for name, number in blocks.items()} | dict(ports)
        found |= {x: f"{{TF_WEIGHT, {n}}}" for n, x in enumerate(loops.weights, self._weights)}
        self._weights += len(loops.weights)
        for launch in loops.launches:
            name, scratch = launch.kernel.name, blocks[launch.scratch] if launch.scratch else -1
            self.steps.append(
                f"{{{name}, {name}_tiles, {len(self._buffers)}, {len(launch.buffers)}, "
                f"{scratch}, {len(self._range_faults)}}}"
            )
            self._buffers += [found[buffer] for buffer in launch.buffers]
            self._range_faults += [
                self.fault(_out_of_range(loops.signature, source)) for source in launch.faults
            ]
            self.most_buffers = max(self.most_buffers, len(launch.buffers))
        self._lines += [
            f"TF_SHARED void {kernel.name}(const void *, int64_t, int64_t, int64_t);\n"
            f"TF_SHARED int64_t {kernel.name}_tiles(const tf_launch *);"
            for kernel in loops.kernels
        ]
        return self._add_plans(loops, prefix)

    def lines(self) -> list[str]:
        return [
            *self._lines,
            table("tf_step", "steps", self.steps),
            table("tf_buffer", "buffers", self._buffers),
            table("int32_t", "faults", self._range_faults),
        ]

    def _add_plans(self, loops: Loops, prefix: str) -> Plans:
        assert loops.plan
        arrangements, plans = loops.plan.arrangements or ((),), []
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
                table("int32_t", names[2], (slot_of[block.name] for block in loops.blocks)),
            ]
            plans.append(f"{{{', '.join(names)}, {len(arrangement)}}}")
        self._lines.append(table("tf_arrangement", f"{prefix}plans", plans))
        return Plans(len(arrangements), max(map(len, arrangements)), tuple(sizes))


class Host:
    """For a straight line of launches. `text` is the C."""

    open_outputs = None

    def __init__(self, loops: Loops, lanes: int) -> None:
        self.loops, self.lanes, self.signature = loops, lanes, loops.signature
        self.tables, signature = Tables(), loops.signature
        self.faults = self.tables.faults
        ports = {input_buffer(n): f"{{TF_INPUT, {n}}}" for n in range(len(signature.inputs))}
        ports |= {output_buffer(n): f"{{TF_OUTPUT, {n}}}" for n in range(len(signature.outputs))}
        self.plans = self.tables.add(loops, "", ports)
        parts = [*self.tables.lines(), *self._measure(), *self._sizes(), *self._run()]
        self.text = "\n".join(parts) + "\n"

    def _start(self) -> tuple[Expressions, list[Check]]:
        printer = Expressions(self.lanes)
        return printer, bind_symbols(printer, self.signature)

    def _measure(self) -> list[str]:
        printer, _ = self._start()
        for number, size in enumerate(self.plans.sizes):
            printer.line(f"bytes[{number}] = {printer.index(size)};")
        for number, symbol in enumerate(self.signature.symbols):
            printer.line(f"sizes[{number}] = {symbol.var};")
        return function("static void measure(const tf_call *call, i64 *sizes, i64 *bytes)", printer)

    def _placing(self, printer: Expressions) -> None:
        printer.line(
            f"i64 sizes[{len(self.signature.symbols) + 1}], "
            f"bytes[{len(self.plans.sizes) + 1}] = {{0}}, "
            f"offsets[{self.plans.slots + 1}], height;"
        )
        printer.line("measure(call, sizes, bytes);")
        printer.line(
            f"const tf_arrangement *plan = "
            f"tf_choose(plans, {self.plans.count}, bytes, offsets, &height);"
        )

    def _sizes(self) -> list[str]:
        printer, checks = self._start()
        printer.line("call->fault = 0;")
        for check in (*checks, *self.signature.checks):
            self.tables.check(printer, check)
        outputs = self.signature.outputs
        counts = [
            *(block.size for block in self.loops.blocks),
            *(product(x.shape) for x in outputs),
        ]
        for count in dict.fromkeys(counts):
            printer.line(
                f"if ({roughly(printer, count)} > TF_TOO_MANY_BYTES) "
                f"return {self.tables.fault(TOO_LARGE)};"
            )
        for number, dim in enumerate(dim for port in outputs for dim in port.shape):
            printer.line(f"output_dims[{number}] = {printer.index(dim)};")
        self._placing(printer)
        printer.line("*workspace_bytes = height;")
        head = "int tf_sizes(tf_call *call, int64_t *workspace_bytes, int64_t *output_dims)"
        return function(head, printer, "return 0;")

    def _run(self) -> list[str]:
        printer = Expressions(self.lanes)
        self._placing(printer)
        return function(
            "int tf_run(tf_call *call)",
            printer,
            f"void *bound[{self.tables.most_buffers}];",
            "const tf_state state = "
            "{call, sizes, offsets, plan, buffers, faults, bound, call->workspace, 0};",
            "call->fault = 0;",
            f"return tf_launch_steps(&state, steps, {len(self.loops.launches)});",
        )


def bind_symbols(printer: Expressions, signature: Signature) -> list[Check]:
    """Names the symbols that are dims of inputs. The other dims must be checked against them."""
    printer.line("const i64 threads = call->threads;")
    labels = {symbol.var: symbol.label for symbol in signature.symbols}
    dims = [(port, axis, dim) for port in signature.inputs for axis, dim in enumerate(port.shape)]
    unbound, checks = set(labels), []
    for number, (port, axis, dim) in enumerate(dims):
        if dim.variable in unbound:
            unbound.remove(dim.variable)
            printer.line(f"const i64 {dim} = call->dims[{number}];")
            continue
        given = Var(f"call->dims[{number}]", None).index
        reason = f", as {labels[dim.variable]!r} is elsewhere" if dim.variable else ""
        message = f"axis {axis} of the input {port.name!r} is \0, but must be \1{reason}"
        checks.append(Check(expr.equal(given, dim), message, (given, dim), bool(dim.variable)))
    return checks


def _out_of_range(signature: Signature, source: int) -> str:
    sources = signature.sources
    where = f"{sources[source].kind} {sources[source].name!r}: " if sources else ""
    return f"{where}the index \0 is out of range for an axis of size \1"


def roughly(printer: Expressions, size: Index, *, magnitude: bool = False) -> str:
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


def function(head: str, printer: Expressions, *last: str) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"  {x}" for x in (*printer.scopes[0].lines, *last)), "}"]
