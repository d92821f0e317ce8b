"""Gather a GPU program: one source for the device, and the host program in C.

    Linked   ->   host.c, and DeviceCode with the CUDA or OpenCL of every kernel

The host is the one that runs a CPU model, with all its checks, offsets and order of launches. Only
the tasks differ: each picks a variant of its kernel, and hands its tiles to the device.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.resources import files

from tenfuse.backends.gpu.dialects import LAUNCHERS, OPENINGS
from tenfuse.backends.gpu.printer import COMMON_WORDS, Variant, print_variants
from tenfuse.base.dtypes import DType
from tenfuse.expr import Var
from tenfuse.host.artifacts import Code
from tenfuse.host.program import HostProgram
from tenfuse.host.tasks import start_task, task_function
from tenfuse.ir.flow import Linked
from tenfuse.ir.loops import Kernel, Loops
from tenfuse.kernel.printer import Printer
from tenfuse.runtime.artifact import DeviceCode
from tenfuse.system.target import Gpu


def generate_gpu(program: Linked, gpu: Gpu) -> tuple[Code, DeviceCode]:
    kernels = {
        x: print_variants(x, part.signature.typical, _aligned(x, part), OPENINGS[gpu.kind])
        for part in program.parts
        for x in part.kernels
    }
    variants = [variant for each in kernels.values() for variant in each]
    source = [_header(f"{gpu.kind}.h"), _header("operators.h"), *_definitions(variants)]
    device = DeviceCode(
        gpu.kind,
        gpu.number,
        "\n".join([*source, "", *(variant.text for variant in variants)]),
        tuple((x.name, k.group.threads) for k, each in kernels.items() for x in each if k.group),
        max(map(_most_shared, kernels), default=0),
        any(variant.checks for variant in variants),
    )
    host, symbols = HostProgram(program), program.kernels
    tasks = [_task(x, each, variants.index(each[0]), symbols[x]) for x, each in kernels.items()]
    text = "\n".join([host.text, *map(_header, LAUNCHERS[gpu.kind]), *tasks])
    texts = {kernel.name: each[0].text for kernel, each in kernels.items()}
    return Code({"host.c": text}, texts, tuple(host.faults), host.open_outputs), device


def _aligned(kernel: Kernel, part: Loops) -> set[str]:
    """Weights and the workspace's blocks are. A caller's tensor, or a row of one, may not be."""
    own = part.weights.keys() | {block.name for block in part.blocks}
    bound = zip(*(x.buffers for x in part.launches if x.kernel is kernel), strict=True)
    return {
        x.name for x, buffers in zip(kernel.parameters, bound, strict=True) if own >= {*buffers}
    }


def _definitions(variants: Sequence[Variant]) -> Iterator[str]:
    """Only those in use, since a device need not have float64."""
    types = {dtype for variant in variants for dtype in variant.types}
    for dtype in (x for x in DType if x in types and x.is_integer):
        bits = 8 * dtype.bytes
        yield f"TF_INTEGER({dtype.value}, {bits}, u{max(bits, 32)}, {int(dtype.is_signed)})"
    if DType.FLOAT64 in types:
        yield "typedef double f64;\nTF_FLOAT(f64, u64)"
    yield from sorted({f"TF_VECTOR({x.value}, {n})" for each in variants for x, n in each.vectors})


def _most_shared(kernel: Kernel) -> int:
    assert kernel.group
    fixed, limit = kernel.scratch_bytes.value, kernel.group.shared_bytes
    return limit if fixed is None else fixed * (fixed <= limit)


def _task(kernel: Kernel, variants: Sequence[Variant], first: int, symbols: Sequence[Var]) -> str:
    """`first` is the number of the kernel's first variant."""
    task = Printer()
    start_task(task, kernel, symbols)
    buffers = {x.name: f"(i64)launch->buffers[{n}]" for n, x in enumerate(kernel.parameters)}
    words = ["0"] * len(COMMON_WORDS) + [*map(str, variants[0].symbols), *buffers.values()]
    task.line(f"i64 words[] = {{{', '.join(words)}}};")
    task.line(f"const i64 slices = {task.index(kernel.scratch_copies)};")
    number = str(first)
    if remainders := [
        f"(({buffers[x] if isinstance(x, str) else task.index(x)}) & {multiple - 1})"
        for x, multiple in variants[0].assumptions
    ]:
        number = f"{' | '.join(remainders)} ? {first + 1} : {number}"
    if variants[-1].spills and not variants[0].spills:
        number = f"slices ? {first + len(variants) - 1} : {number}"
    size = task.index(kernel.scratch_bytes)
    task.line(f"tf_enqueue(launch, {number}, end, {size}, slices, words, {len(words)});")
    return task_function(kernel, task)


def _header(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
