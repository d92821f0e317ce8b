"""Print the host program: check the sizes, place the blocks, launch the kernels in order."""

from __future__ import annotations

from collections.abc import Iterable

from tenfuse import expr
from tenfuse.artifact import Fault
from tenfuse.codegen.expressions import Expressions
from tenfuse.expr import ONE, Index, Var, product
from tenfuse.ir.loops import Loops
from tenfuse.ir.signature import Check
from tenfuse.ir.stages import input_buffer, output_buffer

_TOO_LARGE = "the inputs' shapes call for a tensor of more bytes than any machine has"


class Host:
    """`text` is the C, and `faults` are what its statuses stand for."""

    def __init__(self, loops: Loops, lanes: int) -> None:
        assert loops.plan
        self.loops, self.lanes, self.signature = loops, lanes, loops.signature
        self.arrangements = loops.plan.arrangements or ((),)
        self.faults: list[Fault] = []
        self.symbols = [symbol.var for symbol in self.signature.symbols]
        slots = (slot.size for arrangement in self.arrangements for slot in arrangement)
        self.sizes = {size: number for number, size in enumerate(dict.fromkeys(slots))}
        self.blocks = {block.name: number for number, block in enumerate(loops.blocks)}
        parts = [
            *self._plan_tables(),
            *self._step_tables(),
            *self._measure(),
            *self._sizes(),
            *self._run(),
        ]
        self.text = "\n".join(parts) + "\n"

    def _fault(self, message: str, assumption: bool = False) -> int:
        fault = Fault(message, assumption)
        if fault not in self.faults:
            self.faults.append(fault)
        return self.faults.index(fault) + 1

    def _plan_tables(self) -> list[str]:
        lines, plans = [], []
        for number, arrangement in enumerate(self.arrangements):
            slots, below, slot_of = [], list[int](), dict[str, int]()
            for position, slot in enumerate(arrangement):
                slots.append(f"{{{self.sizes[slot.size]}, {len(below)}, {len(slot.below)}}}")
                below += slot.below
                slot_of |= dict.fromkeys(slot.members, position)
            lines += [
                _table("tf_slot", f"slots{number}", slots),
                _table("int32_t", f"below{number}", below),
                _table("int32_t", f"slot_of{number}", (slot_of[name] for name in self.blocks)),
            ]
            plans.append(f"{{slots{number}, below{number}, slot_of{number}, {len(arrangement)}}}")
        return [*lines, _table("tf_arrangement", "plans", plans)]

    def _step_tables(self) -> list[str]:
        signature, loops = self.signature, self.loops
        kinds = {
            "TF_INPUT": map(input_buffer, range(len(signature.inputs))),
            "TF_OUTPUT": map(output_buffer, range(len(signature.outputs))),
            "TF_WEIGHT": loops.weights,
            "TF_BLOCK": self.blocks,
        }
        found = {
            x: f"{{{kind}, {n}}}" for kind, names in kinds.items() for n, x in enumerate(names)
        }
        steps, buffers, faults = [], list[str](), list[int]()
        for launch in loops.launches:
            name, scratch = (
                launch.kernel.name,
                self.blocks[launch.scratch] if launch.scratch else -1,
            )
            steps.append(
                f"{{{name}, {name}_tiles, {len(buffers)}, {len(launch.buffers)}, "
                f"{scratch}, {len(faults)}}}"
            )
            buffers += [found[buffer] for buffer in launch.buffers]
            faults += [self._fault(self._out_of_range(source)) for source in launch.faults]
        declarations = [
            f"TF_SHARED void {kernel.name}(const void *, int64_t, int64_t, int64_t);\n"
            f"TF_SHARED int64_t {kernel.name}_tiles(const tf_launch *);"
            for kernel in loops.kernels
        ]
        tables = (
            ("tf_step", "steps", steps),
            ("tf_buffer", "buffers", buffers),
            ("int32_t", "faults", faults),
        )
        return [*declarations, *(_table(*table) for table in tables)]

    def _out_of_range(self, source: int) -> str:
        sources = self.signature.sources
        where = f"{sources[source].kind} {sources[source].name!r}: " if sources else ""
        return f"{where}the index \0 is out of range for an axis of size \1"

    def _start(self) -> tuple[Expressions, list[Check]]:
        """Names the symbols. The other dims of the inputs must be checked against them."""
        printer, checks = Expressions(self.lanes), []
        printer.line("const i64 threads = call->threads;")
        labels = {symbol.var: symbol.label for symbol in self.signature.symbols}
        dims = [
            (port, axis, dim)
            for port in self.signature.inputs
            for axis, dim in enumerate(port.shape)
        ]
        unbound = set(self.symbols)
        for number, (port, axis, dim) in enumerate(dims):
            if dim.variable in unbound:
                unbound.remove(dim.variable)
                printer.line(f"const i64 {dim} = call->dims[{number}];")
                continue
            given = Var(f"call->dims[{number}]", None).index
            reason = f", as {labels[dim.variable]!r} is elsewhere" if dim.variable else ""
            message = f"axis {axis} of the input {port.name!r} is \0, but must be \1{reason}"
            checks.append(Check(expr.equal(given, dim), message, (given, dim), bool(dim.variable)))
        return printer, checks

    def _measure(self) -> list[str]:
        printer, _ = self._start()
        for size, number in self.sizes.items():
            printer.line(f"bytes[{number}] = {printer.index(size)};")
        for number, symbol in enumerate(self.symbols):
            printer.line(f"sizes[{number}] = {symbol};")
        return _function(
            "static void measure(const tf_call *call, i64 *sizes, i64 *bytes)", printer
        )

    def _placing(self, printer: Expressions) -> None:
        slots = max(map(len, self.arrangements))
        printer.line(
            f"i64 sizes[{len(self.symbols) + 1}], bytes[{len(self.sizes) + 1}], "
            f"offsets[{slots + 1}], height;"
        )
        printer.line("measure(call, sizes, bytes);")
        printer.line(
            f"const tf_arrangement *plan = "
            f"tf_choose(plans, {len(self.arrangements)}, bytes, offsets, &height);"
        )

    def _sizes(self) -> list[str]:
        printer, checks = self._start()
        printer.line("call->fault = 0;")
        for check in (*checks, *self.signature.checks):
            if check.test is not ONE:
                details = ", ".join([*map(printer.index, check.details), "0", "0"][:2])
                fault = self._fault(check.message, check.assumption)
                printer.line(
                    f"if (!({printer.index(check.test)})) "
                    f"return tf_fail(call, {fault}, {details}), {fault};"
                )
        outputs = self.signature.outputs
        counts = [
            *(block.size for block in self.loops.blocks),
            *(product(x.shape) for x in outputs),
        ]
        for count in dict.fromkeys(counts):
            printer.line(
                f"if ({_roughly(printer, count)} > TF_TOO_MANY_BYTES) "
                f"return {self._fault(_TOO_LARGE)};"
            )
        for number, dim in enumerate(dim for port in outputs for dim in port.shape):
            printer.line(f"output_dims[{number}] = {printer.index(dim)};")
        self._placing(printer)
        printer.line("*workspace_bytes = height;")
        printer.line("return 0;")
        return _function(
            "int tf_sizes(tf_call *call, int64_t *workspace_bytes, int64_t *output_dims)", printer
        )

    def _run(self) -> list[str]:
        printer, launches = Expressions(self.lanes), self.loops.launches
        self._placing(printer)
        printer.line(f"void *bound[{max((len(x.buffers) for x in launches), default=1)}];")
        printer.line("const tf_state state = {call, sizes, offsets, plan, buffers, faults, bound};")
        printer.line("call->fault = 0;")
        printer.line(f"return tf_launch_steps(&state, steps, {len(launches)});")
        return _function("int tf_run(tf_call *call)", printer)


def _roughly(printer: Expressions, size: Index) -> str:
    """In floating point, where a product cannot wrap."""
    terms = (
        " * ".join([f"{coefficient}.0", *(f"({printer.index(atom.index)})" for atom in monomial)])
        for monomial, coefficient in size.terms
    )
    return " + ".join(terms) or "0"


def _table(kind: str, name: str, rows: Iterable[object]) -> str:
    """With one row more than asked for, since C has no empty array."""
    separator = ", " if kind == "int32_t" else ",\n  "
    text = separator.join([*map(str, rows), "0" if kind == "int32_t" else "{0}"])
    return f"static const {kind} {name}[] = {{{text}}};"


def _function(head: str, printer: Expressions) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in printer.scopes[0].lines), "}"]
