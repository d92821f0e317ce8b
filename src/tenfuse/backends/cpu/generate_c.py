"""Gather the kernels and the host program into C files.

3 kernels, one of which calls a routine   ->   kernels0.c, tf_pairs_4.c, host.c
"""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.backends.cpu.prelude import prelude
from tenfuse.backends.cpu.printer import KernelCode, print_kernel
from tenfuse.backends.cpu.sorting import sorting_code
from tenfuse.base.dtypes import DType
from tenfuse.expr import Var
from tenfuse.host.artifacts import Code, Start, make_artifact
from tenfuse.host.program import HostProgram, header
from tenfuse.ir.flow import Linked
from tenfuse.ir.loops import Kernel
from tenfuse.runtime.artifact import Artifact, interface_header
from tenfuse.system.target import Cpu

# Each file pays for the prelude. So the first are small, to start early, and later ones grow.
_LEAST_CHARACTERS, _GROWTH = 30_000, 0.25
_ROUTINE_TYPES = frozenset({DType.INT8, DType.UINT8, DType.UINT32, DType.FLOAT16, DType.BFLOAT16})
_READ = """static int tf_read(tf_call *call, void *to, const void *from, int64_t bytes) {
  return __builtin_memcpy(to, from, bytes), 0;
}
"""


class CFiles:
    """Each file is handed to `start` once it is full, so the C compiler need not wait for all."""

    def __init__(self, cpu: Cpu, start: Start) -> None:
        self._lanes, self._start = cpu.lanes, start
        self._printed: dict[str, KernelCode] = {}
        self._sources: dict[str, str] = {}
        self._waiting: list[KernelCode] = []
        self._filed_characters = self._files = 0

    def add(self, kernel: Kernel, symbols: Sequence[Var]) -> None:
        """One that no later pass changes."""
        self._gather(self._print(kernel, symbols))

    def finish(self, program: Linked) -> tuple[Artifact, Code]:
        host, symbols = HostProgram(program), program.kernels
        for loop in host.inline_loops:  # Each must share a file with its kernels.
            self._gather(_joined([self._print(x, symbols[x]) for x in loop.kernels], loop.text))
        for kernel in symbols:
            if kernel.name not in self._printed:
                self.add(kernel, symbols[kernel])
        self._close_file()
        self._write("host.c", host.text + _READ)
        alone = {kernel.name: self._printed[kernel.name].text for kernel in symbols}
        code = Code(self._sources, alone, tuple(host.faults), host.open_outputs)
        return make_artifact(program, code), code

    def _print(self, kernel: Kernel, symbols: Sequence[Var]) -> KernelCode:
        for name, text in kernel.routines:
            if f"{name}.c" not in self._sources:
                self._write(f"{name}.c", "\n".join([prelude(_ROUTINE_TYPES), text]))
        self._printed[kernel.name] = print_kernel(kernel, symbols, self._lanes)
        return self._printed[kernel.name]

    def _gather(self, code: KernelCode) -> None:
        self._waiting.append(code)
        characters = sum(len(x.text) for x in self._waiting)
        if characters >= max(_LEAST_CHARACTERS, self._filed_characters * _GROWTH):
            self._filed_characters += characters
            self._close_file()

    def _close_file(self) -> None:
        if self._waiting:
            self._write(f"kernels{self._files}.c", _file(self._waiting))
            self._waiting, self._files = [], self._files + 1

    def _write(self, name: str, text: str) -> None:
        self._sources[name] = text
        self._start({name: text})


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
