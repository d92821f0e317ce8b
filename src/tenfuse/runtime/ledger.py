"""The `tf_ledger` of `interface.h`: how a call learns of sizes that depend on values.

A call that finds its workspace too small stops, and starts again with a larger one. The model
remembers that size, so later calls seldom do.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.artifact import Artifact, TensorInfo
from tenfuse.runtime.blocks import address
from tenfuse.runtime.workspaces import Workspaces

# The estimate may count an arm that is not taken, so it is trusted only this far beyond the need.
_TRUSTED_BYTES = 64 << 20


class Ledger:
    def __init__(self, artifact: Artifact, workspaces: Workspaces, least_bytes: int) -> None:
        self._ports = [artifact.outputs[position] for position in artifact.open_outputs or ()]
        self._words = np.zeros(2 + sum(1 + len(port.shape) for port in self._ports), np.int64)
        self._workspaces, self.address = workspaces, address(self._words)
        self._words[0] = self.workspace_bytes = max(least_bytes, workspaces.learned_bytes)

    def grow(self) -> bool:
        """After a call that failed: whether it is worth another attempt with `workspace_bytes`."""
        (needed, likely), workspaces = self._words[:2].tolist(), self._workspaces
        if needed <= self.workspace_bytes:
            return False
        workspaces.check(needed)
        size = max(needed, min(likely, needed + _TRUSTED_BYTES))
        size = max(size + size // 4, 2 * self.workspace_bytes)
        size = size if workspaces.limit is None else min(size, workspaces.limit)
        self._words[0] = self.workspace_bytes = size
        return True

    def outputs(self) -> Iterator[tuple[TensorInfo, int, Shape]]:
        """After a call that succeeded: each open output, with its offset and its shape."""
        workspaces, words = self._workspaces, iter(self._words[2:].tolist())
        workspaces.learned_bytes = max(workspaces.learned_bytes, self.workspace_bytes)
        for port in self._ports:
            yield port, next(words), tuple(next(words) for _ in port.shape)
