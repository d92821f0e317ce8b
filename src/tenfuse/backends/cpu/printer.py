"""Print a kernel as a C function over a range of its tiles.

void k0_exp(arguments, begin, end, thread) { for (tile = begin; tile < end; tile++) { ... } }
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.backends.cpu.vector_printer import VectorPrinter
from tenfuse.base.dtypes import ALIGNMENT, DType
from tenfuse.base.records import record
from tenfuse.expr import Op, Var, round_up, walk
from tenfuse.expr.value import Load
from tenfuse.host.tasks import start_task, task_function
from tenfuse.ir import loops as ir


@record
class KernelCode:
    """`sorted_types` need a sort function, and `zero_bytes` of zeros must be there to read."""

    text: str
    types: frozenset[DType]
    calls: frozenset[tuple[Op, DType]]
    sorted_types: frozenset[tuple[DType, bool]]
    zero_bytes: int
    declarations: frozenset[str]


def print_kernel(kernel: ir.Kernel, symbols: Sequence[Var], lanes: int) -> KernelCode:
    """Defines the `tf_task` of the kernel's name."""
    printer = VectorPrinter(lanes)
    start_task(printer, kernel, symbols)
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
    start = ir.THREADS * kernel.scratch_bytes
    for block in kernel.common:
        pointer, place = f"{printer.type_of(types[block.name])} *", printer.index(start)
        printer.line(f"{pointer}const {block.name} = ({pointer})(launch->scratch + ({place}));")
        start += round_up(block.size, ALIGNMENT)
    with printer.block(
        f"for (i64 {kernel.tile} = begin; {kernel.tile} < end; {kernel.tile}++)", kernel.tile
    ):
        printer.body(kernel.body)
    if any(isinstance(x, ir.Store) and x.stream for x in ir.statements(kernel.body)):
        printer.line("tf_stream_fence();")
    text = task_function(kernel, printer)
    needs = frozenset(printer.types), frozenset(printer.calls), frozenset(printer.sorted)
    return KernelCode(text, *needs, printer.zero_bytes, frozenset(printer.declarations))
