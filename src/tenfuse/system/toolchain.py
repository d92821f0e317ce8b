"""Build C sources into a shared library, through a cache on disk.

    build_library({"add.c": "int add(int a, int b) { return a + b; }"}, [])   ->   a path

The cache holds each file's object and each library. An entry is named by the digest of what went in
and the digest of what came out. It appears by one rename and never changes, so processes need no
lock, and a damaged entry is seen and built again.

The environment gives the compiler (CC), extra flags (TENFUSE_CFLAGS) and the cache (TENFUSE_CACHE).
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

from tenfuse.base.errors import ResourceError
from tenfuse.system.commands import Commands, awaited
from tenfuse.system.compilers import Compiler, find_compiler

# The cache has 16 shelves for each kind, each bounded alone, so a build looks through few files.
_SHELVES = {".so": ("libraries", 64 << 20), ".o": ("objects", 8 << 20)}
# An entry that was asked for this recently stays, since its asker may not have opened it yet.
_GRACE_SECONDS = 600
_ABANDONED_SECONDS = 24 * 3600

Sources = Mapping[str, str]  # the text of each file, by its name


def build_library(sources: Sources, flags: Sequence[str]) -> Path:
    """Compile the `.c` files among `sources` and link them with libm."""
    with Compilation(flags) as compilation:
        return compilation.library(sources)


class Compilation(ExitStack):
    """Of one library, whose files may `start` before all are written. Leaving it stops them."""

    def __init__(self, flags: Sequence[str]) -> None:
        super().__init__()
        self._flags, self._objects = flags, dict[str, Future[Path]]()

    def start(self, sources: Sources) -> None:
        """Those `.c` files that have not started. The other `sources` are all their headers."""
        headers = {name: text for name, text in sources.items() if not name.endswith(".c")}
        units = sources.keys() - headers.keys() - self._objects.keys()
        for name in sorted(units, key=lambda name: -len(sources[name])):
            key = self._key({**headers, name: sources[name]})
            if found := _find_entry(key, ".o"):
                self._objects[name] = Future()
                self._objects[name].set_result(found)
                continue
            with _using_cache():
                for file in (name, *(x for x in headers if not (self._folder / x).exists())):
                    (self._folder / file).write_text(sources[file], encoding="utf-8")
            command = [*self._compiler.command, "-c", name]
            job = self._job(command, name.removesuffix(".c") + ".o", key)
            self._objects[name] = self._commands.submit(len(sources[name]), job)

    def library(self, sources: Sources) -> Path:
        if found := _find_entry(key := self._key(sources), ".so"):
            return found
        self.start(sources)
        objects = [str(awaited(result)) for _, result in sorted(self._objects.items())]
        command = [*self._compiler.linker, *objects, *self._compiler.output]
        return awaited(self._commands.submit(0, self._job(command, "library.so", key)))

    def _job(self, command: Sequence[str], output: str, key: str) -> Callable[[], Path]:
        return partial(
            _make_entry, partial(self._commands.run, command), self._folder / output, key
        )

    def _key(self, sources: Sources) -> str:
        command = self._compiler.command
        program = os.stat(command[0])
        recipe = [command, program.st_size, program.st_mtime_ns, sorted(sources.items())]
        return _digest(json.dumps(recipe).encode())

    @cached_property
    def _compiler(self) -> Compiler:
        return find_compiler(self._flags)

    @cached_property
    def _folder(self) -> Path:
        with _using_cache():
            (shelf := cache_folder() / "building").mkdir(mode=0o700, exist_ok=True)
            evict(shelf, ".so", 0, 0)  # It has no entries, only what killed builds left.
            return Path(self.enter_context(tempfile.TemporaryDirectory(dir=shelf)))

    @cached_property
    def _commands(self) -> Commands:
        places = dict.fromkeys(("TMPDIR", "ZIG_LOCAL_CACHE_DIR"), str(self._folder))
        places["ZIG_GLOBAL_CACHE_DIR"] = str(cache_folder() / "zig")  # its stubs of the C library
        commands = Commands(self._folder, places)
        self.callback(commands.stop)
        return commands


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


@contextmanager
def _using_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unusable_cache(cache_folder(), str(error)) from error


def _shelf(key: str, suffix: str) -> Path:
    return cache_folder() / f"{_SHELVES[suffix][0]}-{key[0]}"


@_using_cache()
def _find_entry(key: str, suffix: str) -> Path | None:
    for entry in _shelf(key, suffix).glob(f"{key}-*{suffix}"):
        with suppress(FileNotFoundError):  # another process has just evicted it
            os.utime(entry)
            if entry.stem == f"{key}-{_digest(entry.read_bytes())}":
                return entry
    return None


@_using_cache()
def _make_entry(run: Callable[[], None], output: Path, key: str) -> Path:
    (shelf := _shelf(key, output.suffix)).mkdir(mode=0o700, exist_ok=True)
    evict(shelf, output.suffix, _SHELVES[output.suffix][1], _GRACE_SECONDS)
    run()
    return output.replace(shelf / f"{key}-{_digest(output.read_bytes())}{output.suffix}")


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
