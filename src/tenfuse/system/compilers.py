"""Find a C compiler, and spell its commands.

It is the one in CC, or else the system's, or else the `zig` that the extra `compiler` installs.
That one is clang with a linker and the C library's headers, so it needs nothing from the system.
"""

from __future__ import annotations

import os
import platform
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from tenfuse.base.errors import ResourceError
from tenfuse.system.target import foreign_machine

BASE_FLAGS = (
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-ffp-contract=off",  # a value that is computed twice must round alike both times
    "-fno-math-errno",
    "-fwrapv",
    "-fno-strict-aliasing",  # buffers of different types share bytes
)
# Zig names a processor where the others name an instruction set.
_ZIG_FLAGS = {
    "-march=x86-64": "-mcpu=x86_64",
    "-march=x86-64-v3": "-mcpu=x86_64_v3",
    "-march=x86-64-v4": "-mcpu=x86_64_v4",
    "-march=armv8-a": "-mcpu=generic",
    "-march=armv8.2-a+dotprod": "-mcpu=generic+v8_2a+dotprod",
}
# `zig cc -shared` would first build Zig's own runtime, which takes ten seconds and is not needed.
_ZIG_LINK = ("build-lib", "-dynamic", "-lc", "-OReleaseFast", "-fno-compiler-rt", "-fno-ubsan-rt")


@dataclass(frozen=True)
class Compiler:
    """`command` compiles. `linker` and `output` stand before and after the objects."""

    command: tuple[str, ...]
    linker: tuple[str, ...]
    output: tuple[str, ...] = ("-lm", "-o", "library.so")


def find_compiler(flags: Sequence[str]) -> Compiler:
    machine = foreign_machine(flags)
    chosen = shlex.split(os.environ.get("CC", ""))
    name, *arguments = chosen or [f"{machine}-linux-gnu-gcc" if machine else "cc"]
    flags = *BASE_FLAGS, *flags, *shlex.split(os.environ.get("TENFUSE_CFLAGS", ""))
    if path := shutil.which(name):
        command = os.path.abspath(path), *arguments, *flags
        return Compiler(command, (*command, "-shared"))
    if chosen:
        raise ResourceError(
            f"the C compiler {name!r} was not found. Install gcc or clang and set CC to its path, "
            "or unset CC and run `pip install 'tenfuse[compiler]'`"
        )
    if zig := _find_zig():
        return _zig_compiler(zig, machine, flags)
    raise ResourceError(
        f"the C compiler {name!r} was not found. Install gcc or clang, set CC to the path of one, "
        "or run `pip install 'tenfuse[compiler]'`, which brings one"
    )


def _find_zig() -> str | None:
    package = find_spec("ziglang")
    folders = package.submodule_search_locations if package else None
    return shutil.which("zig", path=os.pathsep.join(folders)) if folders else None


def _zig_compiler(zig: str, foreign: str | None, flags: Sequence[str]) -> Compiler:
    # With a target, Zig takes its own headers. NumPy's wheels need this release of glibc too.
    has_glibc = foreign or platform.libc_ver()[0] == "glibc"
    triple = f"{foreign or platform.machine()}-linux-gnu.2.28" if has_glibc else "native"
    spelled = (_ZIG_FLAGS.get(flag, flag) for flag in flags)
    return Compiler(
        (zig, "cc", "-target", triple, "-g0", "-fomit-frame-pointer", *spelled),
        (zig, *_ZIG_LINK, "-target", triple),
        ("-femit-bin=library.so",),
    )
