"""Build exported folders, and call them from a C program that stands for a user's."""

import io
import os
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support.c_programs import require_programs

from tenfuse import InputError
from tenfuse.export import export_c
from tenfuse.export.stored_call import encode
from tenfuse.system.target import runnable_targets

STRICT = "-O2 -Wall -Wno-unused -Werror"


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    emulator: str = ""
    words: tuple[str, ...] = ()  # for make

    def require(self):
        require_programs("make", self.compiler.split()[0], *self.emulator.split()[:1])
        return self

    def make(self, folder, *words, succeeds=True):
        """What it prints."""
        self.require()
        settings = [f"CC={self.compiler}", f"RUN={self.emulator}", f"CFLAGS={STRICT}"]
        settings += ["LDFLAGS=-static"] * bool(self.emulator)
        environment = {x: value for x, value in os.environ.items() if not x.startswith("MAKE")}
        command = ["make", "-s", "-j2", *settings, *self.words, *words]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
        printed = (done.stdout + done.stderr).decode(errors="replace")
        assert (done.returncode == 0) == succeeds, printed[:3000]
        return printed

    def link(self, source, *folders):
        """The command that runs `source` with the libraries of these folders."""
        for folder in folders:
            self.make(folder)
        program = folders[0] / "program"
        libraries = [x for folder in folders for x in folder.glob("lib*.a")]
        command = [*self.compiler.split(), *STRICT.split(), *(f"-I{x}" for x in folders), source]
        command += [*libraries, *["-static"] * bool(self.emulator), "-lm", "-pthread"]
        done = subprocess.run([*command, "-o", program], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[:3000]
        return [*self.emulator.split(), program]


_ON_ARM = "armv8-a" in runnable_targets()
GCC, CLANG = Toolchain("cc"), Toolchain("clang")
ARM_GCC = GCC if _ON_ARM else Toolchain("aarch64-linux-gnu-gcc", "qemu-aarch64")
ARM_CLANG = CLANG if _ON_ARM else Toolchain("clang --target=aarch64-linux-gnu", "qemu-aarch64")


class Refused(Exception):
    """With the status and the message."""


class Exported:
    """A folder that was exported under the name `model`, with a `run` like that of a model."""

    def __init__(self, folder, ports, toolchain=GCC, threads=2):
        self._command = toolchain.link(Path(__file__).with_name("exported.c"), folder)
        self._ports, self._threads = ports, threads

    @staticmethod
    def of(artifact, cpu, folder, toolchain, threads=2):
        export_c({cpu: [artifact]}, folder, "model", lambda feeds: {})
        return Exported(folder, artifact, toolchain, threads)

    def run(self, feeds):
        given, command = _sent(feeds, self._ports.inputs), [*self._command, str(self._threads)]
        done = subprocess.run(command, input=given, capture_output=True, timeout=600)
        if 0 < done.returncode < 10:
            raise Refused(done.returncode, done.stderr.decode())
        assert done.returncode == 0, (done.returncode, done.stderr.decode()[:3000])
        return _received(io.BytesIO(done.stdout), self._ports.outputs)


class ExportedStreams:
    """Exports a model with state. Each stream that it starts is a process, until `close`."""

    def __init__(self, model, folder, toolchain=GCC):
        model.export_c(folder)
        self._command = toolchain.link(Path(__file__).with_name("exported_stream.c"), folder)
        self._ports, self._stack = model._first.best.artifact, ExitStack()
        self.close = self._stack.close

    def start(self, initial=None):
        pipe = subprocess.PIPE
        process = self._stack.enter_context(
            subprocess.Popen(self._command, stdin=pipe, stdout=pipe)
        )
        zeroed = {x.name: np.zeros([0] * len(x.shape)) for x in self._ports.states}
        process.stdin.write(_sent(zeroed | (initial or {}), self._ports.states))
        return _Stream(process, self._ports)


class _Stream:
    def __init__(self, process, ports):
        self._process, self._ports = process, ports

    def run(self, feeds):
        return self._ask(b"r" + _sent(feeds, self._ports.feeds), self._ports.results)

    def truncate(self, length):
        self._ask(b"t" + np.int64(length).tobytes(), ())

    def state(self):
        return self._ask(b"s", self._ports.states, has_status=False)

    def _ask(self, command, ports, has_status=True):
        self._process.stdin.write(command)
        self._process.stdin.flush()
        if has_status:
            answer = self._process.stdout.read(257)
            assert answer, self._process.wait()
            if answer[0]:
                raise InputError(answer[1:].split(b"\0")[0].decode())
        return _received(self._process.stdout, ports)


def _sent(feeds, ports):
    pieces = encode([np.asarray(feeds[x.name], x.dtype) for x in ports], [])
    return b"".join(map(bytes, pieces[1:]))


def _received(file, ports):
    arrays = {}
    for port in ports:
        shape = np.frombuffer(file.read(8 * len(port.shape)), np.int64)
        data = file.read(int(shape.prod()) * port.dtype.itemsize)
        arrays[port.name] = np.frombuffer(data, port.dtype).reshape(shape)
    return arrays
