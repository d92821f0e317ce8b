"""Write a file so that a failure leaves what was there before."""

from __future__ import annotations

import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tenfuse.base.errors import InputError, ResourceError

_MOST_LINKS = 40  # as in Linux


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
        draft = target.with_name(f".tenfuse-{secrets.token_hex(8)}")
        try:
            with open(draft, "xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ResourceError(
            f"cannot write {path}: {error.strerror or error}. "
            "Name a file in a folder that exists, is writable and has room."
        ) from error
