"""What the runtime needs of a device. `cuda.py` and `opencl.py` each provide it.

with open_device("cuda", 0).queue as queue:
    memory = queue.allocate(64);  queue.write(memory, 0, array);  queue.finish()
"""

from __future__ import annotations

import importlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from ctypes import PyDLL
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from tenfuse.base.errors import InputError, ResourceError
from tenfuse.runtime.artifact import DeviceCode
from tenfuse.runtime.gpu.arrays import DeviceArray
from tenfuse.runtime.gpu.launcher import Launcher
from tenfuse.runtime.gpu.queue import Queue
from tenfuse.system.target import Gpu, baseline_target, runnable_targets

# What to install for each kind of device.
PACKAGES = {"cuda": "'cuda-core[cu13]'", "opencl": "pyopencl"}
KINDS = tuple(PACKAGES)


@dataclass(frozen=True)
class Limits:
    """The fields of `Gpu` that come from the device."""

    architecture: str
    shared_bytes: int
    group_threads: int
    warp: int
    units: int
    default_scratch: int


class NoDevice(ResourceError):
    """The extra is installed, so a model can be compiled, but there is nothing to run it on."""


class Device(ABC):
    # What a compile assumes where there is no device.
    DEFAULT_LIMITS: ClassVar[Limits]
    # Whether kernels can work on any memory, and not only on the arenas.
    ANY_ADDRESS: ClassVar[bool]
    ARRAY: ClassVar[type[DeviceArray]] = DeviceArray  # the class of its results
    name: str
    limits: Limits

    @abstractmethod
    def __init__(self, number: int) -> None: ...

    @staticmethod
    def built(code: DeviceCode, architecture: str) -> DeviceCode:
        """With whatever can be built ahead, with no device."""
        return code

    @property
    @abstractmethod
    def queue(self) -> Queue:
        """The default one."""

    @abstractmethod
    def load(self, code: DeviceCode, library: PyDLL) -> Launcher:
        """`library` is the host program. A queue must be entered."""

    def holds(self, value: Any) -> bool:
        """Whether the value is an array on a device of this kind."""
        return isinstance(value, DeviceArray)

    def borrow(self, arrays: Mapping[str, Any]) -> tuple[Queue, dict[int, DeviceArray]]:
        """The queue for a call on arrays that it `holds`, and by id those of other libraries.

        Later work on that queue sees what their owners wrote. The keys name them in messages.
        """
        for what, array in arrays.items():
            self.check_own(array, what)
        return self.queue, {}

    def check_own(self, array: DeviceArray, what: str) -> Queue:
        if array.queue is None or array.queue.name != self.name:
            raise InputError(f"{what} is on another device. Move it to {self.name}")
        return array.queue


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
