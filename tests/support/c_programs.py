"""Build and run a C program for each instruction set and compiler that this machine has."""

import os
import shutil
import subprocess
from dataclasses import dataclass

import pytest

from tenfuse.system.compilers import BASE_FLAGS
from tenfuse.system.target import named_target, runnable_targets


def require_programs(*programs):
    """CI installs every tool, so there a missing one is a failure."""
    for program in programs:
        if not shutil.which(program):
            give_up = pytest.fail if os.environ.get("TENFUSE_TEST_TOOLS") else pytest.skip
            give_up(f"{program} is not installed; .ci/run lists the Debian packages")


@dataclass(frozen=True)
class Platform:
    target: str
    compiler: tuple[str, ...]
    emulator: tuple[str, ...] = ()

    @property
    def lanes(self):
        return named_target(self.target).lanes

    def run(self, source, folder, given=b"", flags=()):
        """What the program prints when it reads `given`."""
        require_programs(self.compiler[0], *self.emulator)
        (folder / "main.c").write_text(source)
        flags = [*BASE_FLAGS, *named_target(self.target).flags, *flags]
        build = [*self.compiler, *flags, "-Wall", "-Werror", "main.c", "-lm", "-o", "main"]
        _succeed(build, folder, b"")
        return _succeed([*self.emulator, "./main"], folder, given)


def _succeed(command, folder, given):
    done = subprocess.run(command, cwd=folder, input=given, capture_output=True, timeout=900)
    assert done.returncode == 0, done.stderr.decode()[:3000]
    return done.stdout


def platforms():
    """Parameters for a test. All but the host's best with its own compiler are marked slow."""
    # An extension changes only the products of bytes, which are tested on every target elsewhere.
    runnable = runnable_targets()
    native = [name for name in runnable if not any(x.startswith(f"{name}+") for x in runnable)]
    found = {f"{name}-{cc}": Platform(name, (cc,)) for cc in ("cc", "clang") for name in native}
    if "armv8-a" not in native:
        for cc in (("aarch64-linux-gnu-gcc",), ("clang", "--target=aarch64-linux-gnu")):
            found[f"armv8-a-{cc[0]}"] = Platform("armv8-a", (*cc, "-static"), ("qemu-aarch64",))
    return [
        pytest.param(platform, id=name, marks=[pytest.mark.slow] if index else [])
        for index, (name, platform) in enumerate(found.items())
    ]
