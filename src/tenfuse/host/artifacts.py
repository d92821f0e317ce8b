"""Describe a program as plain data.

Linked and Code   ->   Artifact: its C files, its weights, its ports and its faults
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from tenfuse.base.records import record
from tenfuse.ir.flow import Linked
from tenfuse.ir.signature import Port, Signature
from tenfuse.runtime.artifact import Artifact, Fault, TensorInfo

# Is told of C files, by name, as soon as they are written.
Start = Callable[[Mapping[str, str]], None]


@record
class Code:
    """`files` are whole sources by name, and `kernels` the text of each kernel alone."""

    files: Mapping[str, str]
    kernels: Mapping[str, str]
    faults: tuple[Fault, ...]
    open_outputs: tuple[int, ...] | None = None  # as in `Artifact`


def make_artifact(program: Linked, code: Code) -> Artifact:
    """Its library is yet to be built."""
    signature = program.signature
    return Artifact(
        b"",
        tuple(describe_port(port, signature) for port in signature.fed),
        tuple(describe_port(port, signature) for port in signature.outputs),
        {x.name: tuple(dim.evaluate(signature.typical) for dim in x.shape) for x in signature.fed},
        tuple(program.weights.values()),
        code.faults,
        open_outputs=code.open_outputs,
        draws=signature.draws,
        sources=code.files,
        state=signature.state,
    )


def describe_port(port: Port, signature: Signature) -> TensorInfo:
    labels = {symbol.var.name: symbol.label for symbol in signature.symbols}
    shape = (
        re.sub(r"\bn\d+", lambda found: labels[found[0]], str(dim))
        if dim.value is None
        else dim.value
        for dim in port.shape
    )
    return TensorInfo(port.name, port.dtype.numpy, tuple(shape))
