"""Print a kernel as a C function over a range of its tiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

from tenfuse.base.dtypes import DType
from tenfuse.codegen.expressions import Expressions
from tenfuse.expr import ONE, Op, Var, walk
from tenfuse.expr.node import Node, remembered
from tenfuse.expr.value import Load
from tenfuse.ir import loops as ir
from tenfuse.ir.stages import extent


@dataclass(frozen=True)
class KernelCode:
    """`sorted_types` need a sort function, and `zero_bytes` of zeros must be there to read."""

    text: str
    types: frozenset[DType]
    calls: frozenset[tuple[Op, DType]]
    sorted_types: frozenset[DType]
    zero_bytes: int


def print_kernel(kernel: ir.Kernel, symbols: Sequence[Var], lanes: int) -> KernelCode:
    """Defines the `tf_task` of the kernel's name, and `<name>_tiles`, which counts the tiles."""
    printer = Statements(lanes)
    printer.start(symbols, kernel.setup)
    for number, parameter in enumerate(kernel.parameters):
        pointer = f"{'' if parameter.written else 'const '}{printer.type_of(parameter.dtype)} *"
        printer.line(f"{pointer}const {parameter.name} = launch->buffers[{number}];")
    if kernel.scratch:
        printer.line(
            "char *const scratch = "
            f"launch->scratch + thread * ({printer.index(kernel.scratch_bytes)});"
        )
    nodes = walk(
        *(x for statement in ir.statements(kernel.body) for x in ir.expressions(statement))
    )
    types = {node.buffer: node.dtype for node in nodes if isinstance(node, Load)}
    for block in kernel.scratch:
        if block.name in types:
            pointer, offset = (
                f"{printer.type_of(types[block.name])} *",
                printer.index(kernel.offsets[block.name]),
            )
            printer.line(f"{pointer}const {block.name} = ({pointer})(scratch + ({offset}));")
    with printer.block(
        f"for (i64 {kernel.tile} = begin; {kernel.tile} < end; {kernel.tile}++)", kernel.tile
    ):
        printer.body(kernel.body)
    if any(isinstance(x, ir.Store) and x.stream for x in ir.statements(kernel.body)):
        printer.line("tf_stream_fence();")
    text = task_functions(kernel, symbols, printer)
    needs = frozenset(printer.types), frozenset(printer.calls), frozenset(printer.sorted)
    return KernelCode(text, *needs, printer.zero_bytes)


def task_functions(kernel: ir.Kernel, symbols: Sequence[Var], printer: Statements) -> str:
    """The two functions that the host calls. `printer` holds the body of the task."""
    counter = Statements(printer.lanes)
    counter.start(symbols, kernel.setup)
    counter.line(f"return {counter.index(extent(kernel.tile))};")
    text = [
        f"TF_SHARED i64 {kernel.name}_tiles(const tf_launch *launch) {{",
        *(f"  {line}" for line in counter.scopes[0].lines),
        "}",
        f"TF_SHARED void {kernel.name}(const void *arguments, i64 begin, i64 end, i64 thread) {{",
        "  const tf_launch *const launch = arguments;",
        *(f"  {line}" for line in printer.scopes[0].lines),
        "}\n",
    ]
    return "\n".join(text)


class Statements(Expressions):
    def __init__(self, lanes: int) -> None:
        super().__init__(lanes)
        self.sorted: set[DType] = set()

    def start(self, symbols: Sequence[Var], setup: ir.Body) -> None:
        self.line("const i64 threads = launch->call->threads;")
        for number, symbol in enumerate(symbols):
            self.line(f"const i64 {symbol} = launch->sizes[{number}];")
        self.body(setup)

    def body(self, body: ir.Body) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Define(var, index):
                self.line(f"const i64 {var} = {self.index(index)};")
                self.scopes[-1].bound.add(var)
            case ir.Let(local, value):
                text = self.vector(value) if local.lane else self.scalar(value)
                self.line(f"{self.type_of(local.dtype, bool(local.lane))} {local} = {text};")
            case ir.Assign(local, value):
                self.line(f"{local} = {self.vector(value) if local.lane else self.scalar(value)};")
                self.recent = {x: name for x, name in self.recent.items() if not _has_local(x)}
            case ir.Store():
                self._store(statement)
                self.recent = {}
            case ir.Pointer(name, place, count, dtype):
                zeros = self.zeros(place.dtype, count)
                found = f"{self.index(place.guard)} ? {self.address(place)} : {zeros}"
                pointer = f"const {self.type_of(dtype)} *"
                self.line(f"{pointer}const {name} = ({pointer})({found});")
            case ir.Prefetch(place):
                self.line(f"tf_prefetch({self.address(place)});")
            case ir.For(var, body):
                with self.block(
                    f"for (i64 {var} = 0; {var} < {self.index(extent(var))}; {var}++)", var
                ):
                    self.body(body)
            case ir.If(test, then, otherwise):
                arms = [(f"if ({self.index(test)})", then), ("else", otherwise)]
                lines: list[str] = []  # held back, so that no hoisted index parts the arms
                for head, arm in arms[: 1 + bool(otherwise)]:
                    with self.block(head, into=lines):
                        self.body(arm)
                self.scopes[-1].lines += lines
            case ir.Once(key, body):
                with self.block(f"if (tf_is_new(launch, thread, {self.index(key)}))"):
                    self.body(body)
            case ir.Phase(comment, body):
                with self.block(f"/* {comment} */"):
                    self.body(body)
            case ir.SortRow(order, keys, count, descending, wanted):
                self.sorted.add(keys.dtype)
                places = f"{self.address(order)}, {self.address(keys)}"
                counts = f"{self.index(count)}, {self.index(count if wanted is None else wanted)}"
                self.line(f"tf_sort_{keys.dtype.value}({places}, {counts}, {int(descending)});")
            case ir.TransposeBlock(target, target_stride, origin, origin_stride):
                sides = (origin, origin_stride), (target, target_stride)
                text = ", ".join(f"{self.address(x)}, {self.index(stride)}" for x, stride in sides)
                self.line(f"tf_transpose_32({text});")
            case ir.Barrier():
                raise AssertionError("a tile has one thread on a CPU")
            case _:
                assert_never(statement)

    def _store(self, store: ir.Store) -> None:
        place, value, guard = store.place, store.value, store.place.guard

        def element() -> str:
            text = f"{place.buffer}[{self.index(place.index[0])}] = {self.scalar(value)};"
            return text if guard is ONE else f"if ({self.index(guard)}) {text}"

        if not self.is_vector(place):
            self.line(element())
            return
        name, stride = self.type_of(place.dtype, True), place.index[0].stride(self.lane)
        step = None if stride is None else stride.value
        if step in (1, -1) and (guard is ONE or (mask := self.mask(guard))):
            start, text = self.address(place), self.vector(value)
            if step < 0:
                start, text = f"{start} - {self.lanes - 1}", f"tf_reverse_{name}({text})"
            if guard is ONE:
                self.line(f"tf_{'stream' if store.stream else 'store'}_{name}({start}, {text});")
            else:
                mask = f"tf_reverse_b8v{mask}" if step < 0 else mask
                self.line(f"tf_store_masked_{name}({start}, {text}, {mask});")
        elif stride is not None and guard is ONE:
            places = f"{self.address(place)}, {self.index(stride)}"
            self.line(f"tf_store_strided_{name}({places}, {self.vector(value)});")
        else:
            self.for_lanes([value, *place.children], element)


@remembered
def _has_local(node: Node) -> bool:
    return isinstance(node, ir.Local) or any(map(_has_local, node.children))
