"""Write a file so that a failure leaves what was there before, and a kill leaves nothing else."""

from __future__ import annotations

import fcntl
import io
import mmap
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tenfuse.base.errors import InputError, ResourceError

_MOST_LINKS = 40  # as in Linux
_CAN_LINK = hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd")
_DRAFTS, _LOCK = ".tenfuse-", ".lock"


def stamp(file: str | int) -> tuple[int, ...] | None:
    """Differs once the file is written or replaced."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def refuse_to_overwrite(flag: str, output: str | None, sources: Iterable[str]) -> None:
    if output is None or not os.path.isfile(output):
        return
    for source in sources:
        if os.path.isfile(source) and os.path.samefile(source, output):
            raise InputError(f"{flag} would overwrite {source}, which is read. Name another file.")


def descriptor_of(path: str | os.PathLike[str]) -> int | None:
    """The open descriptor of this process that a path such as /dev/stdout stands for."""
    link, own = os.path.abspath(path), os.path.realpath("/proc/self/fd")
    for _ in range(_MOST_LINKS):
        if not os.path.islink(link):
            break
        folder, name = os.path.split(link)
        if (folder := os.path.realpath(folder)) == own:
            return int(name)
        link = os.path.join(folder, os.readlink(link))
    return None


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` only if the block ends well.

    A link is followed and a file keeps its permissions. A device or a pipe has no contents to
    lose and must not be replaced, so it is written directly. So is /dev/stdout, at its current
    position, even if it leads to a file. `durable` waits for the disk.
    """
    if "\0" in (text := os.fsdecode(path)) or not os.path.basename(text):
        raise InputError(f"{text!r} cannot be the name of a file")
    try:
        if (descriptor := descriptor_of(path)) is not None:
            yield (whole := io.BytesIO())  # A writer may seek, which appending would undo.
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(whole.getbuffer())
            return
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        with _draft_in(target.parent) as (file, named):
            if target.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
            named().replace(target)
    except OSError as error:
        raise ResourceError(
            f"cannot write {path}: {error.strerror or error}. "
            "Name a file in a folder that exists, is writable and has room."
        ) from error


@contextmanager
def _draft_in(folder: Path) -> Iterator[tuple[BinaryIO, Callable[[], Path]]]:
    """A new file, and a function that gives its path. Until then it has none, where that can be."""
    try:
        unnamed = os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666) if _CAN_LINK else None
    except OSError:  # NFS is among the file systems that have no such files.
        unnamed = None
    if unnamed is None:
        with draft_folder(folder) as aside, open(aside / "draft", "xb") as file:
            yield file, lambda: aside / "draft"
        return
    path = folder / f".tenfuse-{secrets.token_hex(8)}"

    def named() -> Path:
        # Only with a descriptor for a folder does Python ask the system to follow the link.
        os.link(f"/proc/self/fd/{unnamed}", path, src_dir_fd=unnamed)
        return path

    try:
        with open(unnamed, "wb") as file:
            yield file, named
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder for the block. Those that killed processes left in `parent` are removed.

    Each has a file in it that is locked for as long as its process lives.
    """
    for lock in parent.glob(f"{_DRAFTS}*/{_LOCK}"):
        with suppress(OSError), open(lock, "r+b") as held:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.parent, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=_DRAFTS, dir=parent))
    try:
        with open(folder / f"new {_LOCK}", "xb") as held:
            with suppress(OSError):  # Without locks it never counts as abandoned.
                fcntl.flock(held, fcntl.LOCK_EX)
                os.rename(held.name, folder / _LOCK)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def release_pages(array: object) -> None:
    """If it lies in a file mapped for reading, give up that file's pages until they are read."""
    while not isinstance(array, mmap.mmap | None):
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    if array is not None and memoryview(array).readonly:
        with suppress(OSError):  # as when they are locked
            array.madvise(mmap.MADV_DONTNEED)
