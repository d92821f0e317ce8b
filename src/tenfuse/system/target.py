"""What the compiler knows of a processor: its vector registers and its caches.

An instruction set is chosen by feature flags, never by the processor's name, since a C compiler
that is older than the processor guesses that name wrongly and then prefers narrow vectors.
"""

from __future__ import annotations

import ctypes
import itertools
import math
import os
import platform
import re
from collections.abc import Collection, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from tenfuse.base.dtypes import DType
from tenfuse.base.errors import InputError, UnsupportedError

KIB = 1024
MIB = 1024 * KIB
_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


@dataclass(frozen=True)
class Cpu:
    name: str
    lanes: int  # float32 values in one vector register
    registers: int
    flags: tuple[str, ...]  # for the C compiler
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    # Whether it adds vectors on units of their own, while it multiplies and adds at full rate.
    spare_adders: bool = field(default=False, kw_only=True)

    @property
    def host(self) -> Cpu:
        return self

    @property
    def features(self) -> frozenset[str]:
        """As NumPy names them, or in lower case as Linux does."""
        return frozenset(_FEATURES[self.name])

    @property
    def byte_dot(self) -> bool:
        """Whether one instruction sums four products of bytes."""
        return not self.features.isdisjoint(("AVX512VNNI", "avx_vnni", "ASIMDDP"))

    @property
    def dot_operand(self) -> DType:
        """What that instruction multiplies int8 by."""
        return DType.UINT8 if self.name.startswith("x86") else DType.INT8


@dataclass(frozen=True)
class Gpu:
    host: Cpu  # which runs the host program
    kind: str  # "cuda" or "opencl"
    number: int  # among the devices of that kind
    architecture: str  # for CUDA, such as "sm_80"
    shared_bytes: int  # for one work-group
    group_threads: int  # the most in one work-group, a power of two
    warp: int  # threads that can read each other's registers
    units: int  # multiprocessors
    default_scratch: int = 48 * KIB  # the `scratch_limit` where none is given

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A released pickle has the host's fields among the device's."""
        vars(self).update(state, host=state.get("host") or named_target(state["name"]))


Target = Cpu | Gpu


_V4_FLAGS = ("-march=x86-64-v4", "-mprefer-vector-width=512")
_VNNI_FLAGS = (*_V4_FLAGS, "-mavx512vnni")
_DOTPROD_FLAGS = ("-march=armv8.2-a+dotprod",)
# Best first. The caches are modest ones for each generation, since the machine is unknown.
_TARGETS = {
    target.name: target
    for target in (
        Cpu("x86-64-v4+amx", 16, 32, _VNNI_FLAGS, 48 * KIB, 2 * MIB, 16 * MIB),
        Cpu("x86-64-v4+bf16", 16, 32, _VNNI_FLAGS, 32 * KIB, MIB, 16 * MIB),
        Cpu("x86-64-v4+vnni", 16, 32, _VNNI_FLAGS, 32 * KIB, MIB, 16 * MIB),
        Cpu("x86-64-v4", 16, 32, _V4_FLAGS, 32 * KIB, MIB, 16 * MIB),
        Cpu("x86-64-v3+vnni", 8, 16, ("-march=x86-64-v3", "-mavxvnni"), 32 * KIB, MIB, 8 * MIB),
        Cpu("x86-64-v3", 8, 16, ("-march=x86-64-v3",), 32 * KIB, 512 * KIB, 8 * MIB),
        Cpu("x86-64", 4, 16, ("-march=x86-64",), 32 * KIB, 256 * KIB, 4 * MIB),
        Cpu("armv8.6-a", 4, 32, _DOTPROD_FLAGS, 64 * KIB, MIB, 4 * MIB),
        Cpu("armv8.2-a+dotprod", 4, 32, _DOTPROD_FLAGS, 64 * KIB, MIB, 4 * MIB),
        Cpu("armv8-a", 4, 32, ("-march=armv8-a",), 64 * KIB, 512 * KIB, 4 * MIB),
    )
}
_V3_FEATURES = ("SSE42", "POPCNT", "AVX", "AVX2", "FMA3", "F16C", "BMI", "BMI2", "LZCNT", "MOVBE")
_V4_FEATURES = (*_V3_FEATURES, "AVX512F", "AVX512CD", "AVX512BW", "AVX512DQ", "AVX512VL")
_FEATURES = {
    "x86-64-v4+amx": (*_V4_FEATURES, "AVX512VNNI", "avx512_bf16", "amx_bf16", "amx_int8"),
    "x86-64-v4+bf16": (*_V4_FEATURES, "AVX512VNNI", "avx512_bf16"),
    "x86-64-v4+vnni": (*_V4_FEATURES, "AVX512VNNI"),
    "x86-64-v4": _V4_FEATURES,
    "x86-64-v3+vnni": (*_V3_FEATURES, "avx_vnni"),
    "x86-64-v3": _V3_FEATURES,
    "x86-64": ("SSE2",),
    "armv8.6-a": ("ASIMD", "ASIMDDP", "bf16", "i8mm"),
    "armv8.2-a+dotprod": ("ASIMD", "ASIMDDP"),
    "armv8-a": ("ASIMD",),
}
_ASK_FOR_TILES = 158, 0x1023, 18  # arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)


def named_target(name: str) -> Cpu:
    if name not in _TARGETS:
        raise InputError(f"there is no cpu {name!r}; choose one of {', '.join(_TARGETS)}")
    return _TARGETS[name]


def least_target(cpu: Cpu, features: Set[str]) -> Cpu:
    """That runs code built for `cpu`. Matrix units are reached by assembly, which needs no flag."""
    alike = (x for x in reversed(_TARGETS.values()) if x.flags == cpu.flags)
    return next((x for x in alike if features <= x.features), cpu)


def best_first(names: Collection[str]) -> list[str]:
    return [name for name in _TARGETS if name in names]


def runnable_targets() -> tuple[str, ...]:
    """The names of the targets whose code this machine can run, best first."""
    # NumPy has asked both the processor and the operating system, on every platform.
    present = _multiarray_umath.__cpu_features__ | _linux_features()
    # An older release does not list the scalar extensions, which came with AVX2.
    return tuple(name for name in _TARGETS if all(present.get(x, True) for x in _FEATURES[name]))


@cache
def _linux_features() -> dict[str, bool]:
    """Those that NumPy does not know."""
    flags = set(_read(Path("/proc/cpuinfo")).partition("\n\n")[0].split())
    # A process must ask for the tiles, and is refused if it has a signal stack too small for them.
    if "amx_tile" not in flags or ctypes.CDLL(None).syscall(*map(ctypes.c_long, _ASK_FOR_TILES)):
        flags -= {"amx_bf16", "amx_int8"}
    return {x: x in flags for each in _FEATURES.values() for x in each if x.islower()}


def usable_targets() -> tuple[str, ...]:
    """Those that are runnable, from the one in TENFUSE_CPU down."""
    runnable = runnable_targets()
    if not runnable:
        raise UnsupportedError(f"{platform.machine()} is not supported; use x86-64 or 64-bit Arm")
    name = os.environ.get("TENFUSE_CPU") or runnable[0]
    if name not in runnable:
        raise InputError(
            f"TENFUSE_CPU is {name!r}, which this machine cannot run; "
            f"choose one of {', '.join(runnable)}"
        )
    return runnable[runnable.index(name) :]


def portable_targets(has_bytes: bool = False, precision: str | None = None) -> tuple[str, ...]:
    """Those that between them suit nearly every server of this machine's family.

    Matrix units and dot products of bytes get builds where a model can use them.
    """
    rounds, splits = precision == "bfloat16", precision == "bfloat16x3"
    wanted = {"x86-64-v3": True, "x86-64-v4": True, "x86-64-v4+vnni": has_bytes}
    wanted |= {"x86-64-v4+bf16": rounds, "x86-64-v4+amx": rounds or splits}
    if "armv8-a" in runnable_targets():
        wanted = {"armv8-a": True, "armv8.2-a+dotprod": has_bytes, "armv8.6-a": rounds}
    return tuple(filter(wanted.__getitem__, wanted))


def baseline_target(name: str) -> Cpu:
    """The one that every processor of the same family can run."""
    return _TARGETS["x86-64" if name.startswith("x86") else "armv8-a"]


def foreign_machine(flags: Sequence[str]) -> str | None:
    """The machine that these compiler flags are for, if it is of another family than this one."""
    for name, target in _TARGETS.items():
        if target.flags[0] in flags and baseline_target(name).name not in runnable_targets():
            return "x86_64" if name.startswith("x86") else "aarch64"
    return None


def host_target() -> Cpu:
    """The best target here, or the lesser one in TENFUSE_CPU, with this machine's caches."""
    target = _TARGETS[usable_targets()[0]]
    caches = _cache_sizes(Path("/sys/devices/system/cpu/cpu0/cache"))
    # AMD's cores have spare adders, but 16 registers are too few to keep them busy.
    is_amd = "AuthenticAMD" in _read(Path("/proc/cpuinfo"))
    return replace(
        target,
        l1_bytes=caches.get(1, target.l1_bytes),
        l2_bytes=caches.get(2, target.l2_bytes),
        l3_bytes=caches.get(3, target.l3_bytes),
        spare_adders=target.registers == 32 and is_amd and not os.environ.get("TENFUSE_CPU"),
    )


def default_threads() -> int:
    """As many threads as can run at once without being throttled."""
    quota = _cpu_quota(Path("/sys/fs/cgroup"), _read(Path("/proc/self/cgroup")))
    return max(1, int(min(len(usable_cores()), quota)))


def usable_cores() -> set[int]:
    """Those of the calling thread, before any OpenMP library bound it to one of its places."""
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    own = os.sched_getaffinity(0)
    places = _openmp_places() if openmp_may_bind() else []
    return own.union(*places) if own in places else own


def openmp_may_bind() -> bool:
    return any(name in os.environ for name in _BINDING_VARIABLES)


def _openmp_places() -> list[set[int]]:
    """Each library that is loaded has made its places of the cores that the process had then."""
    places = []
    for path in set(re.findall(r" (/.*/lib[gi]?omp[^/\n]*)", _read(Path("/proc/self/maps")))):
        with suppress(OSError, AttributeError):  # deleted since, or older than OpenMP 4.5
            library = ctypes.CDLL(path, os.RTLD_NOLOAD)
            for place in range(library.omp_get_num_places()):
                cores = (ctypes.c_int * library.omp_get_place_num_procs(place))()
                library.omp_get_place_proc_ids(place, cores)
                places.append(set(cores))
    return places


def _cache_sizes(folder: Path) -> dict[int, int]:
    return {
        int(_read(cache / "level")): int(size.removesuffix("K")) * KIB
        for cache in folder.glob("index*")
        if _read(cache / "type") != "Instruction" and (size := _read(cache / "size")).endswith("K")
    }


def _cpu_quota(root: Path, memberships: str) -> float:
    """The cores' worth of time that the tightest enclosing control group allows."""
    quota = math.inf
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        group, mounts = Path(path.lstrip("/")), [] if controllers else [root]
        if "cpu" in controllers.split(","):  # version 1, whose folders list them in any order
            mounts = [mount for mount in root.glob("*") if "cpu" in mount.name.split(",")]
        for mount, ancestor in itertools.product(mounts, (group, *group.parents)):
            folder = mount / ancestor
            version_1 = [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
            allowed, period = _read(folder / "cpu.max").split() or version_1
            if allowed.isdigit():
                quota = min(quota, int(allowed) / int(period))
    return quota


def _read(path: Path) -> str:
    """Empty where the system has no such file."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
