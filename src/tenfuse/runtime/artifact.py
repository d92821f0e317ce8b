"""A compiled model as plain data: machine code, weights and descriptions. It holds no IR."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from tenfuse.base.dtypes import ALIGNMENT, Array
from tenfuse.base.state import StateLayout

# The shape of an input or output whose rank is known only at each call.
OPEN_RANK = ("...",)


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A free dim appears by its name, or as a formula of such names."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


@dataclass(frozen=True)
class Fault:
    """`message` shows the call's two details where it has "\\x00" and "\\x01".

    A failed assumption is no fault of the caller: a more general compile can take the call.
    """

    message: str
    assumption: bool = False


@dataclass(frozen=True)
class Slicing:
    """A call may take some rows at a time, of the `inputs` at these positions and of every output.

    It does so once its workspace would pass `workspace_bytes`, or its limit.
    """

    inputs: tuple[int, ...]
    workspace_bytes: int


@dataclass(frozen=True)
class DeviceCode:
    """The kernels of a model for a GPU. `kernels` pairs each one's name with its threads.

    `binary` is the CUDA `source` as built for `architecture`. No work-group takes more shared
    memory than `shared_bytes`. `checks` says whether any kernel may report a fault.
    """

    kind: str
    number: int
    source: str
    kernels: tuple[tuple[str, int], ...]
    shared_bytes: int
    checks: bool
    architecture: str = ""
    binary: bytes = b""


@dataclass(frozen=True, eq=False)
class Artifact:
    """`library` has the functions of `interface.h`. The generated code checks every dim.

    With `open_outputs`, `tf_run` takes a `tf_ledger`, which has the outputs at these positions.
    If it `draws` random numbers, it takes a key after the `inputs`.
    With `state`, its ports are those that `base.state` lists.
    """

    library: Path | bytes
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    typical_shapes: Mapping[str, tuple[int, ...]]
    weights: tuple[Array, ...]
    faults: tuple[Fault, ...]
    device: DeviceCode | None = None
    slicing: Slicing | None = None
    open_outputs: tuple[int, ...] | None = None
    draws: bool = False
    # The C files by name, which a saved file lacks. For a processor of another family `library`
    # is empty until it is saved, so that an export needs no cross compiler.
    sources: Mapping[str, str] = field(default_factory=dict)
    state: StateLayout | None = None

    @property
    def feeds(self) -> tuple[TensorInfo, ...]:
        """The inputs but for those that a stream binds."""
        state = self.state
        return self.inputs[: len(state.inputs) - len(state.slots)] if state else self.inputs

    @property
    def states(self) -> tuple[TensorInfo, ...]:
        return self.inputs[len(self.feeds) : len(self.state.inputs)] if self.state else ()

    @property
    def results(self) -> tuple[TensorInfo, ...]:
        state = self.state
        return self.outputs[: len(state.outputs) - len(state.slots)] if state else self.outputs

    def code(self) -> bytes:
        return self.library if isinstance(self.library, bytes) else self.library.read_bytes()


def interface_header() -> str:
    return files(__package__).joinpath("interface.h").read_text(encoding="utf-8")


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    count = int(np.prod(shape)) * dtype.itemsize
    raw = np.empty(count + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + count].view(dtype).reshape(shape)
