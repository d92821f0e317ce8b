"""The function by which the host program knows a kernel.

k0(launch, begin, end, thread) runs some tiles, and tf_count_tiles(k0, launch) asks it for all.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.expr import Var
from tenfuse.ir import loops as ir
from tenfuse.ir.stages import extent
from tenfuse.kernel.printer import Printer


def start_task(printer: Printer, kernel: ir.Kernel, symbols: Sequence[Var]) -> None:
    """Names the sizes of the launch, and what the kernel derives from them."""
    printer.line("const tf_launch *const launch = arguments;")
    printer.line("const i64 threads = launch->call->threads;")
    for number, symbol in enumerate(symbols):
        printer.line(f"const i64 {symbol} = launch->sizes[{number}];")
    printer.body(kernel.setup)
    printer.line(f"TF_TILES({printer.index(extent(kernel.tile))});")


def task_function(kernel: ir.Kernel, printer: Printer) -> str:
    """`printer` holds the body of the task."""
    head = f"TF_SHARED void {kernel.name}(const void *arguments, i64 begin, i64 end, i64 thread) {{"
    return "\n".join([head, *(f"  {line}" for line in printer.scopes[0].lines), "}\n"])
