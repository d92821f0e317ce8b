"""A call of so few bytes that fresh memory is cheaper than the books on reused memory."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Sequence

import numpy as np

from tenfuse.base.dtypes import ALIGNMENT, Array
from tenfuse.runtime.blocks import address
from tenfuse.runtime.sizer import Plan
from tenfuse.runtime.stopping import PoolRun

MOST_BYTES = 32 << 10
_Outcome = ctypes.c_int64 * 3


class SmallCall:
    """For inputs of one set of shapes, which the caller knows to be dense and aligned."""

    def __init__(self, pool_run: PoolRun, plan: Plan, inputs: int, owner: object) -> None:
        self._pool_run, self._request, self._workspace = (
            pool_run,
            plan.request,
            plan.workspace_bytes,
        )
        self._outputs = [output[:3] for output in plan.outputs]
        self._pack = struct.Struct(f"{len(plan.request)}s{4 + inputs + len(plan.outputs)}Q").pack
        # Nothing reads the outcome, so threads may share it.
        self._outcome, self._alive = _Outcome(), (plan, owner)

    def run(self, inputs: Sequence[Array]) -> dict[str, Array] | None:
        """None if the call fails. The usual way to make it then says why."""
        outputs, pointers, start = {}, list(map(address, inputs)), 0
        for name, shape, dtype in self._outputs:
            outputs[name] = array = np.empty(shape, dtype)
            pointers.append(address(array))
        if self._workspace:
            workspace = np.empty(self._workspace + ALIGNMENT, np.uint8)
            start = (address(workspace) + ALIGNMENT) & -ALIGNMENT
        handles_signals = threading.get_ident() == threading.main_thread().ident
        request = self._pack(self._request, handles_signals, 0, 0, start, *pointers)
        return None if self._pool_run(request, self._outcome) else outputs
