"""Ask a program's `tf_sizes` whether it takes some dims, and what a call with them needs."""

from __future__ import annotations

import ctypes
import math
import re
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import Error, InputError, ResourceError
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.artifact import Artifact
from tenfuse.runtime.blocks import address
from tenfuse.runtime.buffers import Kept
from tenfuse.runtime.results import Results


class AssumptionFailed(InputError):
    """The call may be valid, but needs the general variant of the program."""


class Call(ctypes.Structure):
    """The `tf_call` of `interface.h`."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("dims", "inputs", "outputs", "weights", "space")),
        ("threads", ctypes.c_int64),
        ("parallel_for", ctypes.c_void_p),
        ("fault", ctypes.c_int64),
        ("detail", ctypes.c_int64 * 2),
    )


class Plan(NamedTuple):
    workspace_bytes: int
    outputs: Sequence[tuple[str, Shape, np.dtype[Any], int, Results]]
    dims: Array
    request: bytes  # the fields of a `tf_request` before `interruptible`
    kept: Kept | None = None
    # For a call in slices: the first row and the plan of each, and each tensor's bytes a row.
    slices: tuple[tuple[int, Plan], ...] = ()
    row_bytes: tuple[int, ...] = ()


class Sizer:
    """It holds the dims, so a plan is good only until the next question.

    `request` is `Plan.request` without the dims. The first outputs get memory from `results`.
    """

    def __init__(
        self, artifact: Artifact, sizes: Any, request: Sequence[int], results: Sequence[Results]
    ) -> None:
        self._artifact, self._sizes = artifact, sizes
        self._dims = np.zeros(sum(len(port.shape) for port in artifact.inputs), np.int64)
        self._dim_bytes = self._dims.view(np.uint8).data
        count = sum(len(port.shape) for port in artifact.outputs)
        if artifact.state:
            count += 2 + sum(3 + 3 * len(slot.first_dims) for slot in artifact.state.slots)
        # What `tf_sizes` gives: the outputs' dims, and any sizes of the state.
        self.found = bytearray(8 * count)
        self._call, self._bytes = Call(address(self._dims), threads=request[3]), ctypes.c_int64()
        self._arguments = (
            ctypes.byref(self._call),
            ctypes.byref(self._bytes),
            (ctypes.c_int64 * count).from_buffer(self.found),
        )
        self._request = struct.pack("7Q", *request[:2], address(self._dims), *request[2:])
        self._results, start = [], 0
        for n, (port, held) in enumerate(zip(artifact.outputs, results, strict=False)):
            is_open = n in (artifact.open_outputs or ())
            unpack = None if is_open else struct.Struct(f"{start}x{len(port.shape)}q").unpack_from
            self._results.append((port.name, unpack, port.dtype, held))
            start += 8 * len(port.shape)

    def status(self, dims: bytes) -> int:
        self._dim_bytes[:] = dims
        status: int = self._sizes(*self._arguments)
        return status

    def run(self, dims: bytes) -> None:
        if status := self.status(dims):
            raise fault_of(self._artifact, status, self._call.detail)
        if self._bytes.value < 0:
            raise ResourceError("the sizes of this call overflow 64 bits. Use smaller inputs")

    def plan(self, kept: Kept | None = None) -> Plan:
        outputs = []
        for name, unpack, dtype, results in self._results:
            shape = unpack(self.found) if unpack else (0,)
            outputs.append((name, shape, dtype, math.prod(shape) * dtype.itemsize, results))
        return Plan(self._bytes.value, outputs, self._dims, self._request, kept)


def fault_of(artifact: Artifact, status: int, details: Sequence[int]) -> Error:
    fault = artifact.faults[status - 1]
    message = re.sub("[\0\1]", lambda found: str(details[ord(found[0])]), fault.message)
    return (AssumptionFailed if fault.assumption else InputError)(message)
