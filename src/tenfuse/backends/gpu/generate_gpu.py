"""Gather a GPU program: one source for the device, and the host program in C.

    Linked   ->   host.c, and DeviceCode with the CUDA or OpenCL of every kernel

The host is the one that runs a CPU model, with all its checks, offsets and order of launches. Only
the tasks differ: each hands its tiles to the device.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.resources import files

from tenfuse.backends.gpu.dialects import OPENINGS
from tenfuse.backends.gpu.printer import COMMON_WORDS, Function, print_forms
from tenfuse.base.dtypes import DType
from tenfuse.expr import Var
from tenfuse.host.artifacts import Code
from tenfuse.host.program import HostProgram
from tenfuse.host.tasks import start_task, task_functions
from tenfuse.ir.flow import Linked
from tenfuse.ir.loops import Kernel
from tenfuse.kernel.printer import Printer
from tenfuse.runtime.artifact import DeviceCode
from tenfuse.system.target import Gpu


def generate_gpu(program: Linked, gpu: Gpu) -> tuple[Code, DeviceCode]:
    symbols = program.kernels
    forms = {x: print_forms(x, symbols[x], OPENINGS[gpu.kind]) for x in program.kernels}
    functions = [function for each in forms.values() for function in each]
    types = {dtype for function in functions for dtype in function.types}
    source = [_header(f"{gpu.kind}.h"), _header("operators.h"), *_definitions(types)]
    device = DeviceCode(
        gpu.kind,
        gpu.number,
        "\n".join([*source, "", *(function.text for function in functions)]),
        tuple((x.name, k.group.threads) for k, each in forms.items() for x in each if k.group),
        max((_most_shared(kernel) for kernel in program.kernels), default=0),
        any(function.checks for function in functions),
    )
    host = HostProgram(program)
    tasks = [_task(x, each, functions.index(each[0]), symbols[x]) for x, each in forms.items()]
    text = "\n".join([host.text, _header("launch.h"), *tasks])
    kernels = {kernel.name: "\n".join(x.text for x in each) for kernel, each in forms.items()}
    return Code({"host.c": text}, kernels, tuple(host.faults), host.open_outputs), device


def _definitions(types: set[DType]) -> Iterator[str]:
    """Only those in use, since a device need not have float64."""
    for dtype in (x for x in DType if x in types and x.is_integer):
        bits = 8 * dtype.bytes
        yield f"TF_INTEGER({dtype.value}, {bits}, u{max(bits, 32)}, {int(dtype.is_signed)})"
    if DType.FLOAT64 in types:
        yield "typedef double f64;\nTF_FLOAT(f64, u64)"


def _most_shared(kernel: Kernel) -> int:
    assert kernel.group
    fixed, limit = kernel.scratch_bytes.value, kernel.group.shared_bytes
    return limit if fixed is None else fixed * (fixed <= limit)


def _task(kernel: Kernel, forms: Sequence[Function], first: int, symbols: Sequence[Var]) -> str:
    """`first` is the number of the kernel's first form. With two, the second is for spills."""
    task = Printer()
    start_task(task, kernel, symbols)
    words = ["0"] * len(COMMON_WORDS) + [symbol.name for symbol in forms[0].symbols]
    words += [f"(i64)launch->buffers[{number}]" for number in range(len(kernel.parameters))]
    task.line(f"i64 words[] = {{{', '.join(words)}}};")
    task.line(f"const i64 slices = {task.index(kernel.scratch_copies)};")
    number = f"{first} + (slices > 0)" if len(forms) > 1 else first
    size = task.index(kernel.scratch_bytes)
    task.line(f"tf_enqueue(launch, {number}, end, {size}, slices, words, {len(words)});")
    return task_functions(kernel, symbols, task)


def _header(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
