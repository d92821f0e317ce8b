"""Print a loop of small kernels as one C function, into which the C compiler inlines them.

    for i: launch k0(a, b); a = b   ->   for (i...) { k0(&launch, 0, 1, 0); memcpy(a, b, 8); }

A launch costs more than a step of a few scalars. Values of a small fixed size are local variables
there, and so end in registers. All others lie where the host program has put them beforehand.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial

from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, Index, Var
from tenfuse.host.tables import Tables
from tenfuse.ir import flow as f
from tenfuse.ir.loops import Kernel, Launch, Loops
from tenfuse.ir.stages import Stages, extent, input_buffer, output_buffer
from tenfuse.kernel.printer import Printer

# Of one part. With more, its launches take only a small share of the time.
_MOST_ITERATIONS = 2048
_MOST_LOCAL_BYTES = 256
_STEPS_BETWEEN_POLLS = 1 << 14


def inline_loops(program: f.Linked, stages: Sequence[Stages]) -> f.Linked:
    """Marks each loop of small parts whose memory plans are the same in every iteration."""

    def is_small(step: f.Step, changing: Set[Var]) -> bool:
        if isinstance(step, f.Run):
            own, part = stages[step.part], program.parts[step.part]
            fixed = all(changing.isdisjoint(x.size.variables) for x in part.blocks)
            plain = not any(kernel.routines or kernel.common for kernel in part.kernels)
            return fixed and plain and sum(map(own.iterations, own.stages)) <= _MOST_ITERATIONS
        if not isinstance(step, f.Repeat) or step.start:
            return False
        inner = {*changing, step.iteration}
        return all(
            all(inner.isdisjoint(x.size.variables) for x in segment.blocks)
            and all(is_small(x, inner) for x in segment.steps)
            for segment in step.body
        )

    def marked(step: f.Step) -> f.Step:
        return replace(step, inline=is_small(step, set())) if isinstance(step, f.Repeat) else step

    flow = program.flow
    main = f.with_segments(flow.main, lambda x: replace(x, steps=tuple(map(marked, x.steps))))
    return replace(program, flow=replace(flow, main=main))


class InlineLoop:
    """`text` defines the task `name`, which takes a `tf_loop`, and must follow the `kernels`."""

    def __init__(self, name: str, loop: f.Repeat, program: f.Linked, tables: Tables) -> None:
        self._parts, self._tables, self._printer = program.parts, tables, Printer()
        self.name, self.kernels = name, dict[Kernel, None]()
        runs = (x for y in f.segments(loop.body) for x in y.steps if isinstance(x, f.Run))
        self._dtypes = {
            value: port.dtype
            for run in runs
            for value, port in zip(run.inputs, self._parts[run.part].signature.inputs, strict=False)
        }
        self._repeat(loop)
        symbols = enumerate(program.signature.symbols)
        lines = [
            "tf_call *const call = loop->call;",
            "i64 keys[call->threads + TF_COUNTERS], steps = 0;",
            *(f"const i64 {x.var} = loop->symbols[{n}];" for n, x in symbols),
            *(f"char *v{x} = loop->values[{x}];" for x in range(program.flow.values)),
            *self._printer.scopes[0].lines,
            "return 0;",
        ]
        self.text = "\n".join(
            [
                f"static __attribute__((flatten)) int {name}_steps(const tf_loop *loop) {{",
                *(f"  {line}" for line in lines),
                "}",
                f"TF_SHARED void {name}(const void *loop, i64 begin, i64 end, i64 thread) {{",
                f"  *((const tf_loop *)loop)->status = {name}_steps(loop);",
                "}\n",
            ]
        )

    def _local(self, name: str, size: Index) -> bool:
        """Whether a block of this size has become one."""
        if size.value is None or not 0 < size.value <= _MOST_LOCAL_BYTES:
            return False
        self._printer.line(f"_Alignas(64) char {name}[{size}];")
        return True

    def _repeat(self, loop: f.Repeat) -> None:
        printer, i = self._printer, loop.iteration
        with printer.block(""):
            printer.line(f"const i64 count_{i} = {printer.index(loop.count)};")
            moves, tests, copies = [], [], []
            for x in loop.carried:
                copy = partial(_copy, self._dtypes.get(x.current), printer.index(x.size))
                copies.append(copy)
                if self._local(f"v{x.current}", x.size) and self._local(f"v{x.following}", x.size):
                    printer.line(copy(x.current, x.initial))
                    moves.append(copy(x.current, x.following))
                    tests.append("")
                    continue
                tests.append(f"if (v{x.current} != v{x.result}) ")
                printer.line(f"char *v{x.current} = v{x.initial};")
                printer.line(f"char *v{x.following} = count_{i} & 1 ? v{x.result} : v{x.spare};")
                other = f"v{x.following} == v{x.result} ? v{x.spare} : v{x.result}"
                moves.append(f"v{x.current} = v{x.following}, v{x.following} = {other};")
            rows = {x: printer.index(x.size) for x in loop.rows}
            with printer.block(f"for (i64 first = 0; first < count_{i};)"):
                printer.line(f"const i64 end = tf_imin(count_{i}, first + {_STEPS_BETWEEN_POLLS});")
                with printer.block(f"for (i64 {i} = first; {i} < end; {i}++)", i):
                    if loop.conditional:
                        printer.line(f"if (!*v{loop.carried[0].current}) goto after_{i};")
                    for row, size in rows.items():
                        place = f"(count_{i} - 1 - {i})" if row.reverse else i
                        printer.line(f"char *v{row.row} = v{row.whole} + {place} * ({size});")
                    self._routine(loop.body)
                    printer.scopes[-1].lines += moves
                printer.line("if (tf_poll(call, &steps, end - first)) return -1;")
                printer.line("first = end;")
            if loop.conditional:
                printer.line(f"after_{i}:;")
            for x, test, copy in zip(loop.carried, tests, copies, strict=True):
                printer.line(test + copy(x.result, x.current))

    def _routine(self, routine: f.Routine) -> None:
        for segment in routine:
            self._tables.checks(self._printer, segment.checks)
            for block in segment.blocks:
                self._local(f"v{block.name}", block.size)
            for step in segment.steps:
                if isinstance(step, f.Repeat):
                    self._repeat(step)
                else:
                    assert isinstance(step, f.Run)
                    self._run(step)

    def _run(self, run: f.Run) -> None:
        part = self._parts[run.part]
        names = {input_buffer(n): f"v{value}" for n, value in enumerate(run.inputs)}
        names |= {output_buffer(n): f"v{value}" for n, value in enumerate(run.outputs)}
        with self._printer.block(""):
            for number, block in enumerate(part.blocks):
                if self._local(f"block{number}", block.size):
                    names[block.name] = f"block{number}"
            for launch in part.launches:
                with self._printer.block(""):
                    self._printer.scopes[-1].lines += self._launch(part, launch, names)

    def _launch(self, part: Loops, launch: Launch, names: Mapping[str, str]) -> Iterator[str]:
        kernel, (first, fault) = launch.kernel, self._tables.starts[id(launch)]
        self.kernels[kernel] = None
        buffers = (names.get(x, f"loop->bound[{n}]") for n, x in enumerate(launch.buffers, first))
        scratch = names.get(launch.scratch or "", f"loop->bound[{first + len(launch.buffers)}]")
        sizes = ", ".join([*map(str, part.signature.typical), "0"])
        fields = (
            f"{{call, (const i64[]){{{sizes}}}, (void *const[]){{{', '.join(buffers)}}}, "
            f"{scratch}, loop->faults + {fault}, keys}}"
        )
        yield f"const tf_launch launch = {fields};"
        if kernel.scratch:
            yield "for (i64 key = 0; key < call->threads + TF_COUNTERS; key++) keys[key] = -1;"
        if kernel.in_sizes(extent(kernel.tile)) is ONE:
            yield f"{kernel.name}(&launch, 0, 1, 0);"
        else:  # A copy is handed out, so that the C compiler may still take the other apart.
            yield f"const i64 tiles = tf_count_tiles({kernel.name}, &launch);"
            yield f"if (tiles <= 1) {kernel.name}(&launch, 0, tiles, 0);"
            copy = f"&(const tf_launch){fields}"
            yield f"else if (call->parallel_for(call, {kernel.name}, {copy}, tiles)) return -1;"
        if launch.faults:
            yield "if (call->fault) return call->fault;"


def _copy(dtype: DType | None, size: str, target: int, origin: int) -> str:
    """gcc takes a float that is copied as bytes for an integer, and keeps it in memory."""
    if dtype in (DType.FLOAT32, DType.FLOAT64) and size == str(dtype.bytes):
        return f"*(f{8 * dtype.bytes} *)v{target} = *(f{8 * dtype.bytes} *)v{origin};"
    return f"__builtin_memcpy(v{target}, v{origin}, {size});"
