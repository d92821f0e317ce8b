"""What the runtime needs of a device. `cuda.py` and `opencl.py` each provide it."""

from __future__ import annotations

import importlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Any, ClassVar

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, ResourceError
from tenfuse.runtime.artifact import DeviceCode
from tenfuse.system.target import Gpu, baseline_target, runnable_targets

# What to install for each kind of device.
PACKAGES = {"cuda": "'cuda-core[cu12]'", "opencl": "pyopencl"}
KINDS = tuple(PACKAGES)


class Arena(IntEnum):
    """The three allocations that a call works in. The last has inputs, outputs and the status."""

    WEIGHTS = 0
    WORKSPACE = 1
    PORTS = 2


@dataclass(frozen=True)
class Memory:
    """Kernels find it at `address`. It is freed when the driver's `handle` is dropped."""

    handle: Any
    address: int
    size: int


@dataclass(frozen=True)
class Limits:
    """The fields of `Gpu` that come from the device."""

    architecture: str
    shared_bytes: int
    group_threads: int
    warp: int
    units: int


class NoDevice(ResourceError):
    """The extra is installed, so a model can be compiled, but there is nothing to run it on."""


class Device(ABC):
    """Work is done in the order in which it is asked for. All of it must lie within `active`."""

    # What a compile assumes where there is no device.
    DEFAULT_LIMITS: ClassVar[Limits]
    name: str
    limits: Limits

    @abstractmethod
    def __init__(self, number: int) -> None: ...

    @staticmethod
    def built(code: DeviceCode, architecture: str) -> DeviceCode:
        """With whatever can be built ahead, with no device."""
        return code

    @abstractmethod
    def active(self) -> AbstractContextManager[None]:
        """Lets this thread use the device, and turns the driver's errors into ours."""

    @abstractmethod
    def load(self, code: DeviceCode) -> list[Any]:
        """The kernels, in order."""

    @abstractmethod
    def allocate(self, size: int, arena: Arena) -> Memory: ...

    @abstractmethod
    def write(self, memory: Memory, offset: int, array: Array) -> None:
        """The array is dense and not empty, and may change as soon as this returns."""

    @abstractmethod
    def read(self, memory: Memory, offset: int, array: Array) -> None:
        """Waits until the array is filled."""

    @abstractmethod
    def launch(
        self,
        kernel: Any,
        groups: int,
        threads: int,
        shared_bytes: int,
        words: Sequence[int],
        arenas: Sequence[Memory],
    ) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Waits for all work so far."""

    def give_back(self) -> None:
        """Lets other programs have the memory that was freed."""
        self.finish()


def device_class(kind: str) -> type[Device]:
    try:
        module = importlib.import_module(f"{__package__}.{kind}")
    except ImportError as error:
        raise ResourceError(
            f"target={kind!r} needs a package that cannot be imported ({error}). "
            f"Run: pip install {PACKAGES[kind]}"
        ) from error
    found: type[Device] = module.DEVICE
    return found


def open_device(kind: str, number: int) -> Device:
    device, process = _opened(kind, number)
    if process != os.getpid():
        raise ResourceError(
            f"the {kind} device was opened before this process was forked, and no driver survives "
            "that. Start processes with the 'spawn' method, or compile and load after the fork"
        )
    return device


@cache
def _opened(kind: str, number: int) -> tuple[Device, int]:
    return device_class(kind)(number), os.getpid()


def gpu_target(name: object) -> Gpu:
    """For "cuda", "opencl:1" and the like: the device's limits, or defaults if there is none."""
    parts = re.fullmatch(f"({'|'.join(KINDS)})(?::([0-9]{{1,4}}))?", str(name))
    if not parts or not isinstance(name, str):
        raise InputError(
            f"target must be 'cpu', 'cuda', 'opencl' or a device such as 'cuda:1', not {name!r}"
        )
    kind, number = parts[1], int(parts[2] or 0)
    try:
        limits = open_device(kind, number).limits
    except NoDevice:
        limits = device_class(kind).DEFAULT_LIMITS
    host = baseline_target(runnable_targets()[0])
    return Gpu(host, kind, number, **vars(limits))


def out_of_memory(device: str, cause: object) -> ResourceError:
    return ResourceError(
        f"{device} is out of memory ({cause}). Use smaller inputs, or call release() on the "
        "models that are not in use"
    )
