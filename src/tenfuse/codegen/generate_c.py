"""Gather the kernels and the host program into C files, and build them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

from tenfuse.codegen.flow_host import FlowHost
from tenfuse.codegen.host import Host
from tenfuse.codegen.kernel import KernelCode, print_kernel
from tenfuse.codegen.prelude import prelude
from tenfuse.expr import Var
from tenfuse.ir.flow import Linked
from tenfuse.ir.loops import Kernel, Loops
from tenfuse.ir.signature import Port, Signature
from tenfuse.runtime.artifact import Artifact, Fault, TensorInfo, interface_header
from tenfuse.system.target import Target, foreign_machine
from tenfuse.system.toolchain import build_library

# Files compile in parallel, and each pays for the prelude, so a file should be worth that.
_CHARACTERS_PER_FILE = 60_000
_MOST_FILES = 8
_READ = """static int tf_read(tf_call *call, void *to, const void *from, int64_t bytes) {
  return __builtin_memcpy(to, from, bytes), 0;
}
"""


@dataclass(frozen=True)
class Code:
    """`files` are whole sources by name, and `kernels` the text of each kernel alone."""

    files: Mapping[str, str]
    kernels: Mapping[str, str]
    faults: tuple[Fault, ...]
    open_outputs: tuple[int, ...] | None = None  # as in `Artifact`


def generate_c(loops: Loops | Linked, target: Target) -> Code:
    kernels = {x.name: print_kernel(x, own, target.lanes) for x, own in with_symbols(loops).items()}
    host = host_of(loops, target.lanes)
    count = sum(len(code.text) for code in kernels.values()) // _CHARACTERS_PER_FILE
    shares: list[list[KernelCode]] = [
        [] for _ in range(min(max(count + count % 2, 1), _MOST_FILES))
    ]
    for code in sorted(kernels.values(), key=lambda code: -len(code.text)):
        min(shares, key=lambda share: sum(len(x.text) for x in share)).append(code)
    texts = [_file(share) for share in shares if share or share is shares[0]]
    texts[-1] += _header("host.h") + host.text + _READ * isinstance(loops, Linked)
    sources = {f"kernels{number}.c": text for number, text in enumerate(texts)}
    alone = {name: code.text for name, code in kernels.items()}
    return Code(sources, alone, tuple(host.faults), host.open_outputs)


def with_symbols(loops: Loops | Linked) -> dict[Kernel, list[Var]]:
    """Each kernel, and the symbols in the `sizes` of its launches."""
    parts = loops.parts if isinstance(loops, Linked) else [loops]
    return {x: list(part.signature.typical) for part in parts for x in part.kernels}


def host_of(loops: Loops | Linked, lanes: int) -> Host | FlowHost:
    return FlowHost(loops, lanes) if isinstance(loops, Linked) else Host(loops, lanes)


def host_file(host: Host | FlowHost) -> str:
    """For a program whose tasks are added after it."""
    return _file([]) + _header("host.h") + host.text


def make_artifact(loops: Loops | Linked, code: Code, target: Target) -> Artifact:
    signature = loops.signature
    return Artifact(
        b"" if foreign_machine(target.flags) else build_library(code.files, target.flags),
        tuple(_describe(port, signature) for port in signature.fed),
        tuple(_describe(port, signature) for port in signature.outputs),
        {x.name: tuple(dim.evaluate(signature.typical) for dim in x.shape) for x in signature.fed},
        tuple(loops.weights.values()),
        code.faults,
        open_outputs=code.open_outputs,
        draws=signature.draws,
        sources=code.files,
    )


def _file(kernels: Sequence[KernelCode]) -> str:
    parts = [
        interface_header(),
        prelude(
            {x for code in kernels for x in code.types}, {x for code in kernels for x in code.calls}
        ),
        _header("launch.h"),
    ]
    if sorts := {f"TF_SORT({x.value})" for code in kernels for x in code.sorted_types}:
        parts += [_header("sort.h"), *sorted(sorts)]
    if zeros := max((code.zero_bytes for code in kernels), default=0):
        parts.append(f"static char tf_zeros[{zeros}] __attribute__((aligned(64)));")
    return "\n".join([*parts, *(code.text for code in kernels)])


def _header(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _describe(port: Port, signature: Signature) -> TensorInfo:
    labels = {symbol.var.name: symbol.label for symbol in signature.symbols}
    shape = (
        re.sub(r"\bn\d+", lambda found: labels[found[0]], str(dim))
        if dim.value is None
        else dim.value
        for dim in port.shape
    )
    return TensorInfo(port.name, port.dtype.numpy, tuple(shape))
