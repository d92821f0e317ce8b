"""Gather the kernels and the host program into C files.

3 kernels, one of which calls a routine   ->   kernels0.c, tf_pairs_4.c, host.c
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.backends.cpu.prelude import prelude
from tenfuse.backends.cpu.printer import KernelCode, print_kernel
from tenfuse.backends.cpu.sorting import sorting_code
from tenfuse.base.dtypes import DType
from tenfuse.host.artifacts import Code
from tenfuse.host.program import HostProgram, header
from tenfuse.ir.flow import Linked
from tenfuse.runtime.artifact import interface_header
from tenfuse.system.target import Cpu

# Files compile in parallel, and each pays for the prelude, so a file should be worth that.
_CHARACTERS_PER_FILE = 60_000
_MOST_FILES = 8
_ROUTINE_TYPES = frozenset({DType.INT8, DType.UINT8, DType.UINT32, DType.FLOAT16, DType.BFLOAT16})
_READ = """static int tf_read(tf_call *call, void *to, const void *from, int64_t bytes) {
  return __builtin_memcpy(to, from, bytes), 0;
}
"""


def generate_c(program: Linked, cpu: Cpu) -> Code:
    kernels = {x.name: print_kernel(x, own, cpu.lanes) for x, own in program.kernels.items()}
    host = HostProgram(program)
    alone = {name: code.text for name, code in kernels.items()}
    for loop in host.inline_loops:  # Each must share a file with its kernels.
        kernels[loop.name] = _joined([kernels.pop(x.name) for x in loop.kernels], loop.text)
    count = sum(len(code.text) for code in kernels.values()) // _CHARACTERS_PER_FILE
    shares: list[list[KernelCode]] = [
        [] for _ in range(min(max(count + count % 2, 1), _MOST_FILES))
    ]
    for code in sorted(kernels.values(), key=lambda code: -len(code.text)):
        min(shares, key=lambda share: sum(len(x.text) for x in share)).append(code)
    sources = {f"kernels{number}.c": _file(share) for number, share in enumerate(shares) if share}
    routines = dict(unit for kernel in program.kernels for unit in kernel.routines)
    sources |= {
        f"{name}.c": "\n".join([prelude(_ROUTINE_TYPES), text]) for name, text in routines.items()
    }
    sources["host.c"] = host.text + _READ
    return Code(sources, alone, tuple(host.faults), host.open_outputs)


def _joined(kernels: Sequence[KernelCode], last: str) -> KernelCode:
    return KernelCode(
        "\n".join([*(code.text for code in kernels), last]),
        frozenset(x for code in kernels for x in code.types),
        frozenset(x for code in kernels for x in code.calls),
        frozenset(x for code in kernels for x in code.sorted_types),
        max((code.zero_bytes for code in kernels), default=0),
        frozenset(x for code in kernels for x in code.declarations),
    )


def _file(kernels: Sequence[KernelCode]) -> str:
    parts = [
        interface_header(),
        prelude(
            {x for code in kernels for x in code.types}, {x for code in kernels for x in code.calls}
        ),
        header("launch.h"),
        *sorted({x for code in kernels for x in code.declarations}),
    ]
    sorts = {x for code in kernels for x in code.sorted_types}
    parts += sorting_code({x for x, keys in sorts if not keys}, {x for x, keys in sorts if keys})
    if zeros := max((code.zero_bytes for code in kernels), default=0):
        parts.append(f"static char tf_zeros[{zeros}] __attribute__((aligned(64)));")
    return "\n".join([*parts, *(code.text for code in kernels)])
