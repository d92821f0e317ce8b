"""Keep whole variants on disk, so that compiling a model again imports neither ONNX nor any pass.

An entry is an archive named by the digest of all that decides it, tenfuse's own source included.
It appears by one rename. One that is missing, damaged or cannot be written only costs a compile.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from tenfuse.api.saving import build_entry, open_archive, read_build
from tenfuse.api.variants import Build
from tenfuse.base.errors import Error
from tenfuse.runtime.archive import ArchiveWriter
from tenfuse.system.files import atomic_write, stamp
from tenfuse.system.toolchain import cache_folder, evict

MOST_BYTES = 4 << 30
_QUICK_BYTES = 16 << 20
# These ask to see the passes run.
_BYPASSING = ("TENFUSE_DUMP", "TENFUSE_VERIFY")


def cached_builds(
    size: int,
    identity: Callable[[], object],
    files_read: dict[str, object],
    make: Callable[[], tuple[Build, ...]],
) -> tuple[Build, ...]:
    """`identity` has a complete `repr`, or is None.

    It leaves out the files whose stamps `make`, or an entry in its place, adds to `files_read`.
    It takes long for a model of a large `size`. If no entry has that size, `make` need not wait.
    """
    if any(map(os.environ.get, _BYPASSING)):
        return make()
    release = _release()
    if size > _QUICK_BYTES and not any(cache_folder().glob(f"models/{size}-*")):
        with ThreadPoolExecutor(1) as helper:
            digesting, builds = helper.submit(identity), make()
        before = digesting.result()
    elif (before := identity()) is None:
        return make()
    else:
        with suppress(Error, OSError):
            if builds := _read(_entry(size, before), files_read):
                return builds
        builds = make()
    if before is not None and identity() == before and _source_digest() == release:
        with suppress(Error, OSError):
            _write(_entry(size, before), builds, files_read)
    return builds


def _entry(size: int, identity: object) -> Path:
    settings = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name == "CC" or (name.startswith("TENFUSE_") and name != "TENFUSE_CACHE")
    )
    key = hashlib.sha256(repr((identity, settings, _release())).encode()).hexdigest()[:32]
    return cache_folder() / "models" / f"{size}-{key}.tenfuse"


def _read(path: Path, files_read: dict[str, object]) -> tuple[Build, ...]:
    archive = open_archive(path)
    files = {name: tuple(then or ()) for name, then in archive.manifest["files"].items()}
    if not all(stamp(name) == then == files_read.get(name, then) for name, then in files.items()):
        return ()
    builds = tuple(read_build(archive, entry) for entry in archive.manifest["builds"])
    for build in builds:
        build.check()
    with suppress(OSError):
        os.utime(path)
    files_read.update(files)
    return builds


def _write(path: Path, builds: tuple[Build, ...], files_read: dict[str, object]) -> None:
    size = sum(weight.nbytes for build in builds for weight in build.artifact.weights)
    if size > MOST_BYTES:
        return
    writer = ArchiveWriter()
    entries = [
        {
            **build_entry(writer, build),
            "sources": {name: writer.add(x.encode()) for name, x in build.artifact.sources.items()},
        }
        for build in builds
    ]
    path.parent.mkdir(mode=0o700, exist_ok=True)
    # A reader maps an entry as soon as it finds it, so none needs a period of grace.
    evict(path.parent, ".tenfuse", MOST_BYTES - size, grace_seconds=0)
    with atomic_write(path, durable=False) as file:
        writer.write(file, {"builds": entries, "files": files_read})


def _source_digest() -> str:
    digest, package = hashlib.sha256(), str(Path(__file__).parent.parent)
    for folder, _, names in sorted(os.walk(package)):  # `Path` would take twice as long
        for name in sorted(x for x in names if x.endswith((".py", ".c", ".h"))):
            with open(path := os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(f"{path.removeprefix(package)}\0".encode() + file.read())
    return digest.hexdigest()


_release = cache(_source_digest)
