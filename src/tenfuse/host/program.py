"""Print the host program: for each routine, a function that runs it and one that sizes it.

    run part 0; if v2 { run part 1 }   ->   tf_run_part(frame, 0); if (holds) run0(frame); ...

`tf_sizes` allows for the larger arm of each branch. It takes a computed size at its declared
maximum, or else at 0; `tf_run` then checks, as each becomes known, that the workspace has room.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from typing import assert_never

from tenfuse.expr import Index, Var, product
from tenfuse.host.inline_loops import InlineLoop
from tenfuse.host.tables import TOO_LARGE, Tables, bind_symbols, function, listed, roughly, table
from tenfuse.ir import flow as f
from tenfuse.ir.control import LARGEST_SIZE
from tenfuse.ir.loops import Loops
from tenfuse.ir.signature import Check
from tenfuse.ir.stages import input_buffer, output_buffer
from tenfuse.kernel.printer import Printer
from tenfuse.runtime.artifact import interface_header

_NO_ROOM = "the sizes that the model has computed need a workspace of \0 bytes or more"


class HostProgram:
    """`text` is the C, but for `tf_read`. `open_outputs` are as in `Artifact`."""

    def __init__(self, linked: f.Linked) -> None:
        flow, parts = linked.flow, linked.parts
        self.flow, self.tables = flow, Tables()
        self.faults, self.signature = self.tables.faults, flow.signature
        self.numbers = {x.var: number for number, x in enumerate(flow.signature.symbols)}
        self._functions: list[str] = []
        self._linked, self._is_inside, self.inline_loops = linked, False, list[InlineLoop]()
        segments = list(f.segments(flow.main))
        # What has a memory plan: the parts, and then the segments that hold values.
        holding = [x for x in segments if x.plan]
        self._layout_of = {id(x): number for number, x in enumerate(holding, len(parts))}
        # The symbols that each plan depends on.
        holders: list[Loops | f.Segment] = [*parts, *holding]
        self._plans = [_variables(block.size for block in x.blocks) for x in holders]
        steps = [step for segment in segments for step in segment.steps]
        copies = [x.copy for x in steps if isinstance(x, f.Repeat) and x.copy]
        runs = {x.part: x for x in (*steps, *copies) if isinstance(x, f.Run)}
        computed = {x.var for x in flow.signature.symbols if x.computed}
        open_ended = (
            bool(flow.open_outputs)
            or any(not computed.isdisjoint(symbols) for symbols in self._plans)
            or any(isinstance(x, f.Repeat) and x.start for x in steps)
        )
        self.open_outputs = flow.open_outputs if open_ended else None
        self._first_steps: list[int] = []
        head, rows = self._layouts(holders, runs)
        main = self._routine(flow.main)
        text = [
            interface_header(),
            *map(header, ("base.h", "launch.h", "tables.h")),
            *head,
            f"enum {{ TF_TOO_LARGE = {self.tables.fault(TOO_LARGE)}, "
            f"TF_NO_ROOM = {self.tables.fault(_NO_ROOM)} }};",
            table("tf_layout", "layouts", rows),
            header("host.h"),
            *self._functions,
            *self._sizes(main),
            *self._run(main),
        ]
        self.text = "\n".join(text) + "\n"

    def _layouts(
        self, holders: Sequence[Loops | f.Segment], runs: dict[int, f.Run]
    ) -> tuple[list[str], list[str]]:
        """The tables and functions that the `tf_layout`s refer to, and the rows of those."""
        lines, rows, listed, offsets, most_sizes = [], [], list[int](), 0, 0
        for number, each in enumerate(holders):
            self._first_steps.append(first_step := len(self.tables.steps))
            if isinstance(each, Loops):
                ports = {input_buffer(n): value for n, value in enumerate(runs[number].inputs)}
                ports |= {output_buffer(n): value for n, value in enumerate(runs[number].outputs)}
                self.tables.add_launches(each, ports)
                own = [self.numbers[symbol.var] for symbol in each.signature.symbols]
            else:
                own = [int(block.name) for block in each.blocks]
            assert each.plan
            plan = self.tables.add_plan(each.plan, each.blocks, f"layout{number}_")
            printer = self._printer([*plan.sizes, *(x.size for x in each.blocks)], "symbols")
            for size in dict.fromkeys(block.size for block in each.blocks):
                printer.line(f"if ({roughly(printer, size)} > TF_TOO_MANY_BYTES) return 1;")
            for position, size in enumerate(plan.sizes):
                printer.line(f"bytes[{position}] = tf_imax({printer.index(size)}, 0);")
            head = f"static int measure{number}(const i64 *symbols, i64 threads, i64 *bytes)"
            lines += function(head, printer, "return 0;")
            rows.append(
                f"{{measure{number}, layout{number}_plans, {plan.count}, {offsets}, {first_step}, "
                f"{len(self.tables.steps) - first_step}, {len(listed)}, {len(own)}}}"
            )
            listed += own
            offsets, most_sizes = offsets + plan.slots, max(most_sizes, len(plan.sizes))
        count = len(self.numbers) + 1
        self._frame = (
            f"i64 symbols[{count}] = {{0}}, sizes[{count}], bytes[{most_sizes + 1}] = {{0}}, "
            f"offsets[{offsets + 1}];",
            f"char *values[{self.flow.values + 1}] = {{0}};",
            f"void *bound[{self.tables.most_buffers}];",
            f"tf_planned planned[{len(holders) + 1}] = {{{{0}}}};",
            "tf_frame frame[] = "
            "{{call, symbols, sizes, bytes, offsets, values, bound, planned, 0, INT64_MAX}};",
        )
        return [*self.tables.lines(), table("int32_t", "listed", listed), *lines], rows

    def _printer(self, sizes: Iterable[Index], symbols: str = "frame->symbols") -> Printer:
        """Symbols change as a program runs, so each use takes their values afresh."""
        printer = Printer()
        for number in sorted(self.numbers[x] for x in _variables(sizes) if x in self.numbers):
            printer.line(f"const i64 {self.signature.symbols[number].var} = {symbols}[{number}];")
        return printer

    def _using(self, sizes: Sequence[Index], text: Callable[..., str]) -> list[str]:
        """A block that ends with `text` of the sizes as C."""
        printer = self._printer(sizes)
        printer.line(text(*map(printer.index, sizes)))
        return function("", printer)

    def _routine(self, routine: f.Routine) -> int:
        """Defines `run<number>` and `need<number>`."""
        run, need = list[str](), ["i64 top = 0, most = 0;"]
        for segment in routine:
            run += self._checks(segment.checks)
            if segment.plan:
                run.append(f"TF_TRY(tf_place_values(frame, {self._layout_of[id(segment)]}));")
                need.append(f"top += tf_height(frame, {self._layout_of[id(segment)]});")
            for step in segment.steps:
                lines, height = self._step(step)
                run += lines
                stays = f.defined(step) and not isinstance(step, f.Read)
                need.append(
                    f"top += {height};" if stays else f"most = tf_imax(most, top + {height});"
                )
        number = len(self._functions)
        start = ["tf_call *const call = frame->call;", "char **const values = frame->values;"]
        unused = "__attribute__((unused)) " * self._is_inside
        both = [
            *_block(
                f"static {unused}int run{number}(tf_frame *frame)", [*start, *run, "return 0;"]
            ),
            *_block(
                f"static i64 need{number}(tf_frame *frame)", [*need, "return tf_imax(most, top);"]
            ),
        ]
        self._functions.append("\n".join(both))
        return number

    def _checks(self, checks: Sequence[Check]) -> list[str]:
        printer = self._printer(size for check in checks for size in (check.test, *check.details))
        self.tables.checks(printer, checks)
        return function("", printer) if checks else []

    def _step(self, step: f.Step) -> tuple[list[str], str]:
        """Its code, and an expression for the workspace that it needs."""
        match step:
            case f.Run(part):
                return [_run(step)], f"tf_height(frame, {part})"
            case f.Read(value, symbols):
                lines = [f"i64 read[{len(symbols)}];", _read("read", value)]
                lines += [
                    f"frame->symbols[{self.numbers[x]}] = "
                    f"tf_imin(tf_imax(read[{n}], 0), {LARGEST_SIZE});"
                    for n, x in enumerate(symbols)
                ]
                return _block("", [*lines, *self._outdate(symbols)]), "0"
            case f.Choose():
                return self._choose(step)
            case f.Repeat(inline=inline):
                return self._inline(step) if inline and not self._is_inside else self._repeat(step)
            case _:
                assert_never(step)

    def _outdate(self, symbols: Iterable[Var]) -> list[str]:
        changed = set(symbols)
        return [f"frame->planned[{n}].plan = 0;" for n, x in enumerate(self._plans) if x & changed]

    def _assign(self, assignments: f.Assignments) -> list[str]:
        def text(*sizes: str) -> str:
            pairs = zip(dict(assignments), sizes, strict=True)
            return " ".join(f"frame->symbols[{self.numbers[x]}] = {size};" for x, size in pairs)

        lines = self._using([size for _, size in assignments], text) if assignments else []
        return [*lines, *self._outdate(dict(assignments))]

    def _choose(self, step: f.Choose) -> tuple[list[str], str]:
        numbers = [self._routine(arm) for arm in step.arms]
        lines = ["const i64 mark = frame->top;", "char holds;"]
        if isinstance(step.condition, int):
            lines.append(_read("holds", step.condition))
        else:
            lines += self._using([step.condition], "holds = ({}) != 0;".format)
        for head, number, sizes in zip(
            ("if (holds)", "else"), numbers, step.assignments, strict=True
        ):
            lines += _block(head, [f"TF_TRY(run{number}(frame));", *self._assign(sizes)])
        lines += [] if f.defined(step) else ["frame->top = mark;"]
        return _block("", lines), "tf_imax(need{}(frame), need{}(frame))".format(*numbers)

    def _inline(self, step: f.Repeat) -> tuple[list[str], str]:
        """It has the addresses, and so the need, that it would have as a loop of launches."""
        self._is_inside = True
        need, self._is_inside = self._repeat(step)[1], False
        loop = InlineLoop(f"loop{len(self.inline_loops)}", step, self._linked, self.tables)
        self.inline_loops.append(loop)
        runs = (x for each in f.segments(step.body) for x in each.steps if isinstance(x, f.Run))
        first = next((self._first_steps[x.part] for x in runs), 0)
        lines = [
            f"TF_SHARED void {loop.name}(const void *, int64_t, int64_t, int64_t);",
            f"void *bound[{self.tables.bound + 1}];",
            "int outcome = 0, runs;",
            *self._using([step.count], "runs = ({}) > 0;".format),
            *_block("if (runs)", self._placing(step)),
            "const tf_loop loop = {call, frame->symbols, values, bound, faults, &outcome};",
            f"call->detail[0] = {first + 1};",
            f"TF_TRY(call->parallel_for(call, {loop.name}, &loop, 1));",
            "TF_TRY(outcome);",
        ]
        return _block("", lines), need

    def _placing(self, step: f.Step) -> list[str]:
        """Finds the addresses of all that the step will use, and runs nothing."""
        if isinstance(step, f.Run):
            return [f"TF_TRY(tf_bind_part(frame, {step.part}, bound));"]
        lines = ["const i64 mark = frame->top;"]
        for segment in f.routines(step)[0]:
            if segment.plan:
                lines.append(f"TF_TRY(tf_place_values(frame, {self._layout_of[id(segment)]}));")
            lines += [line for inner in segment.steps for line in self._placing(inner)]
        return _block("", [*lines, "frame->top = mark;"])

    def _repeat(self, step: f.Repeat) -> tuple[list[str], str]:
        number, carried = self._routine(step.body), step.carried
        before = [f"i64 count, i = 0, steps = 0, mark = frame->top, row[{len(step.rows) + 1}];"]
        before += self._using([step.count], "count = {};".format)
        before += [f"values[{x.current}] = values[{x.initial}];" for x in carried]
        before += self._assign(step.start)
        body = ["TF_TRY(tf_poll(call, &steps, 1));"]
        if step.conditional:
            body += ["char holds;", _read("holds", carried[0].current), "if (!holds) break;"]
        body.append(f"frame->symbols[{self.numbers[step.iteration]}] = i;")
        body += self._outdate([step.iteration])
        for n, row in enumerate(step.rows):
            before += self._using([row.size], f"row[{n}] = {{}};".format)
            position = "(count - 1 - i)" if row.reverse else "i"
            body.append(f"values[{row.row}] = values[{row.whole}] + {position} * row[{n}];")
        need = f"need{number}(frame)"
        copying = f"tf_height(frame, {step.copy.part})" if step.copy else "0"
        if step.start:
            before.append(f"i64 size, room[{len(carried) + 1}] = {{0}};")
            body += [f"TF_TRY(run{number}(frame));", *self._assign(step.each)]
            # A value that outgrows its place gets one of twice its size, above all else.
            for n, x in enumerate(carried):
                grow = f"TF_TRY(tf_push(frame, room[{n}] = 2 * size, &values[{x.current}]));"
                body += self._using([x.size], "size = {};".format)
                body += _block(f"if (size > room[{n}])", [grow, "mark = frame->top;"])
            body += [_run(step.copy)] if step.copy else []
            after = [f"values[{x.result}] = values[{x.current}];" for x in carried]
            after, need = after + self._assign(step.end), f"{need} + {copying}"
        else:
            body += [
                f"values[{x.following}] = values[(count - i) & 1 ? {x.result} : {x.spare}];"
                for x in carried
            ]
            body.append(f"TF_TRY(run{number}(frame));")
            body += [f"values[{x.current}] = values[{x.following}];" for x in carried]
            after = [f"if (!i || (count - i) & 1) {_run(step.copy)}"] if step.copy else []
            need = f"tf_imax({need}, {copying})"
        loop = _block("for (; i < count; i++)", [*body, "frame->top = mark;"])
        return _block("", [*before, *loop, *after]), need

    def _start(self) -> Printer:
        printer = Printer()
        bind_symbols(printer, self.signature)
        printer.scopes[0].lines += [*self._frame, "call->fault = 0;"]
        # A part that is timed alone has computed sizes among its inputs' dims.
        given = {dim.variable for port in self.signature.inputs for dim in port.shape}
        for number, symbol in enumerate(self.signature.symbols):
            if symbol.computed and symbol.var not in given:
                printer.line(f"const i64 {symbol.var} = {symbol.most or 0};")
            printer.line(f"symbols[{number}] = {symbol.var};")
        return printer

    def _sizes(self, main: int) -> list[str]:
        printer = self._start()
        self.tables.check_dims(printer, self.signature)
        for check in self.signature.checks:
            self.tables.check(printer, check)
        outputs = self.signature.outputs
        for count in dict.fromkeys(product(x.shape) for x in outputs):
            printer.line(f"if ({roughly(printer, count)} > TF_TOO_MANY_BYTES) return TF_TOO_LARGE;")
        for step in self.flow.main[0].steps:  # which run whatever the values are
            if isinstance(step, f.Run):
                printer.line(f"TF_TRY(tf_plan(frame, {step.part}));")
        dims = [dim for port in outputs for dim in port.shape]
        each = listed(printer, "given", dims := [*dims, *self.signature.state_sizes])
        printer.line(f"for (int i = 0; i < {len(dims)}; i++) output_dims[i] = tf_imax({each}, 0);")
        printer.line(f"*workspace_bytes = need{main}(frame);")
        printer.line("return 0;")
        head = "int tf_sizes(tf_call *call, int64_t *workspace_bytes, int64_t *output_dims)"
        return function(head, printer)

    def _run(self, main: int) -> list[str]:
        printer = self._start()
        first, outputs = len(self.signature.inputs), self.signature.outputs
        lines = printer.scopes[0].lines
        lines += [
            f"for (int i = 0; i < {first}; i++) values[i] = (char *)call->inputs[i];",
            f"for (int i = 0; i < {len(outputs)}; i++) values[{first} + i] = call->outputs[i];",
        ]
        if self.open_outputs is None:
            return function("int tf_run(tf_call *call)", printer, f"return run{main}(frame);")
        lines += [
            f"tf_ledger *const ledger = call->outputs[{len(outputs)}];",
            "frame->room = ledger->workspace_bytes;",
            f"const int status = run{main}(frame);",
            # The sizes known so far tell of later needs too, which saves attempts.
            "if (status == TF_NO_ROOM) ledger->workspace_bytes = call->detail[0], "
            f"ledger->likely_bytes = need{main}(frame);",
            "if (status) return status;",
            "i64 *entry = ledger->outputs;",
        ]
        for position in self.flow.open_outputs:
            lines.append(f"*entry++ = values[{first + position}] - (char *)call->workspace;")
            for dim in outputs[position].shape:
                lines += self._using([dim], "*entry++ = {};".format)
        return function("int tf_run(tf_call *call)", printer, "return 0;")


def header(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _run(step: f.Run) -> str:
    return f"TF_TRY(tf_run_part(frame, {step.part}));"


def _read(variable: str, value: int) -> str:
    return f"TF_TRY(tf_read(call, &{variable}, values[{value}], sizeof {variable}));"


def _block(head: str, lines: Sequence[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"  {line}" for line in lines), "}"]


def _variables(sizes: Iterable[Index]) -> frozenset[Var]:
    return frozenset[Var]().union(*(size.variables for size in sizes))
