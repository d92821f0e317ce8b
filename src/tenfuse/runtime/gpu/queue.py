"""A device's work in order: a CUDA stream, or an OpenCL command queue.

    with queue:  queue.write(memory, 0, x);  queue.read(memory, 0, y)

A method only asks for the work, unless it says that it waits. All must be called inside `with`,
which lets this thread use the device. The driver's errors come out as `ResourceError`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any, NamedTuple, Self

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import ResourceError


class Arena(IntEnum):
    """The three allocations that a call works in. The last has inputs, outputs and the status."""

    WEIGHTS = 0
    WORKSPACE = 1
    PORTS = 2


class Memory(NamedTuple):
    """No other memory in use has its addresses. It is freed when `handle` is dropped."""

    handle: Any
    address: int
    size: int


class Queue(ABC):
    name: str  # of its device

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...

    @abstractmethod
    def allocate(self, size: int, arena: Arena | None = None) -> Memory: ...

    @abstractmethod
    def fill(self, memory: Memory, offset: int, size: int, byte: int) -> None: ...

    @abstractmethod
    def write(self, memory: Memory, offset: int, array: Array) -> None:
        """The array is row-major and not empty, and must not change until the queue is done."""

    @abstractmethod
    def read(self, memory: Memory, offset: int, array: Array) -> None:
        """Waits until the array is filled."""

    @abstractmethod
    def copy(self, target: Memory, to: int, source: Memory, start: int, size: int) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Waits for all work so far."""

    def give_back(self) -> None:
        """Lets other programs have the memory that was freed."""
        self.finish()

    def mark(self) -> None:
        """Must follow any work that nobody waits for. Without events, that means to wait."""
        self.finish()

    def follow(self, other: Queue) -> None:  # noqa: B027
        """Later work starts only once the other queue has reached its last `mark`."""


def out_of_memory(device: str, cause: object) -> ResourceError:
    return ResourceError(
        f"{device} is out of memory ({cause}). Use smaller inputs, or call release() on the "
        "models that are not in use"
    )
