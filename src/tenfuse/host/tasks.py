"""The two functions by which the host program knows a kernel.

k0_tiles(launch)   ->   how many tiles;     k0(launch, begin, end, thread)   runs some of them
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.expr import Var
from tenfuse.ir import loops as ir
from tenfuse.ir.stages import extent
from tenfuse.kernel.printer import Printer


def start_task(printer: Printer, kernel: ir.Kernel, symbols: Sequence[Var]) -> None:
    """Names the sizes of the launch, and what the kernel derives from them."""
    printer.line("const i64 threads = launch->call->threads;")
    for number, symbol in enumerate(symbols):
        printer.line(f"const i64 {symbol} = launch->sizes[{number}];")
    printer.body(kernel.setup)


def task_functions(kernel: ir.Kernel, symbols: Sequence[Var], printer: Printer) -> str:
    """`printer` holds the body of the task."""
    counter = Printer()
    start_task(counter, kernel, symbols)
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
