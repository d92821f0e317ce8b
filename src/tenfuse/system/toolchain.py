"""Build C sources into a shared library, through a cache on disk.

    build_library({"add.c": "int add(int a, int b) { return a + b; }"}, [])   ->   a path

An entry is named by the digest of what went in and the digest of what came out. It appears by one
rename and never changes, so processes need no lock, and a damaged entry is seen and built again.

The environment gives the compiler (CC), extra flags (TENFUSE_CFLAGS) and the cache (TENFUSE_CACHE).
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from tenfuse.base.errors import ResourceError
from tenfuse.system.compilers import Compiler, find_compiler
from tenfuse.system.target import default_threads

# The cache has 16 shelves, each bounded alone, so that a build looks through few files.
_SHELF_BYTES = 64 << 20
# An entry that was asked for this recently stays, since its asker may not have opened it yet.
_GRACE_SECONDS = 600
# A signal that reaches another thread does not end a wait, and is handled only after it.
_BETWEEN_SIGNALS = 0.1
_ABANDONED_SECONDS = 24 * 3600


def build_library(sources: Mapping[str, str], flags: Sequence[str]) -> Path:
    """Compile the `.c` files among `sources` (file name -> text) and link them with libm."""
    compiler = find_compiler(flags)
    program = os.stat(compiler.command[0])
    recipe = [compiler.command, program.st_size, program.st_mtime_ns, sorted(sources.items())]
    key = _digest(json.dumps(recipe).encode())
    shelf = cache_folder() / f"libraries-{key[0]}"
    try:
        return _find_entry(shelf, key) or _build_entry(shelf, key, compiler, sources)
    except OSError as error:
        raise _unusable_cache(shelf.parent, str(error)) from error


def cache_folder() -> Path:
    """The folder for all that tenfuse caches. It holds code, so nobody else may write there."""
    if not (name := os.environ.get("TENFUSE_CACHE")):
        import platformdirs  # which a checkout on a borrowed machine can thus do without

        name = platformdirs.user_cache_dir("tenfuse")
    folder = Path(name)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError as error:
        raise _unusable_cache(folder, str(error)) from error
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise _unusable_cache(folder, "other users can write there")
    return folder.absolute()


def _unusable_cache(folder: Path, cause: str) -> ResourceError:
    return ResourceError(
        f"cannot use the build cache {folder}: {cause}. "
        "Set TENFUSE_CACHE to a folder with free space that only you can write to"
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _find_entry(shelf: Path, key: str) -> Path | None:
    for entry in shelf.glob(f"{key}-*.so"):
        with suppress(FileNotFoundError):  # another process has just evicted it
            os.utime(entry)
            if entry.stem == f"{key}-{_digest(entry.read_bytes())}":
                return entry
    return None


def _build_entry(shelf: Path, key: str, compiler: Compiler, sources: Mapping[str, str]) -> Path:
    shelf.mkdir(mode=0o700, exist_ok=True)
    evict(shelf, ".so", _SHELF_BYTES, _GRACE_SECONDS)
    with tempfile.TemporaryDirectory(prefix="building-", dir=shelf) as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        units = sorted(name for name in sources if name.endswith(".c"))
        longest_first = sorted(units, key=lambda name: -len(sources[name]))
        _run([[*compiler.command, "-c", unit] for unit in longest_first], folder)
        objects = [unit.removesuffix(".c") + ".o" for unit in units]
        _run([[*compiler.linker, *objects, *compiler.output]], folder)
        library = Path(folder, "library.so")
        return library.replace(shelf / f"{key}-{_digest(library.read_bytes())}.so")


def _run(commands: Sequence[list[str]], folder: str) -> None:
    """Side by side. After a failure or an interrupt, none goes on running."""
    started: list[subprocess.Popen[str]] = []
    stopped, lock = threading.Event(), threading.Lock()

    def run_one(command: list[str]) -> None:
        with lock:
            if stopped.is_set():
                return
            started.append(process := _start(command, folder))
        printed, _ = process.communicate()
        if process.returncode:
            raise ResourceError(
                "the C compiler failed. It must be gcc 11, clang 14 or newer (set CC to choose "
                f"one), with room on disk.\n{shlex.join(command)}\n{printed[:4000]}"
            )

    with ThreadPoolExecutor(default_threads()) as pool:
        try:
            for job in [pool.submit(run_one, command) for command in commands]:
                while wait([job], _BETWEEN_SIGNALS).not_done:
                    continue
                job.result()
        finally:
            with lock:
                stopped.set()
            for process in started:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGTERM)


def _start(command: list[str], folder: str) -> subprocess.Popen[str]:
    """In a process group of its own, so that the programs that it starts can be stopped too."""
    places = {"TMPDIR": folder, "ZIG_LOCAL_CACHE_DIR": folder}
    places["ZIG_GLOBAL_CACHE_DIR"] = str(cache_folder() / "zig")  # its stubs of the C library
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | places,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=0,
        )
    except OSError as error:
        raise ResourceError(f"cannot start the C compiler: {error}. Set CC to another") from error


def evict(shelf: Path, suffix: str, most_bytes: int, grace_seconds: float) -> None:
    """Drop the least recently used entries beyond the bound, and what killed builds left."""
    entries = []
    for path in shelf.iterdir():
        with suppress(FileNotFoundError):
            status = path.stat()
            entries.append((time.time() - status.st_mtime, status.st_size, path))
    total = 0
    for age, size, path in sorted(entries):
        total += size
        surplus = path.suffix == suffix and total > most_bytes and age >= grace_seconds
        if surplus or (path.suffix != suffix and age > _ABANDONED_SECONDS):
            shutil.rmtree(path, ignore_errors=True)
            path.unlink(missing_ok=True)
