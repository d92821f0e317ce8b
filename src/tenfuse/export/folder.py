"""Write an export into a folder, whole or not at all, and never over what a user wrote.

All is written aside first, and moved in by renames that are undone if one fails. An entry is ours
to replace if its first line has the marker; a subfolder answers by its `model.c`.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, ResourceError

# Text, or the pieces of a binary file.
Content = str | Sequence[bytes | Array]


def write_folder(folder: Path, contents: Mapping[str, Content], marker: str) -> None:
    entries = dict.fromkeys(Path(name).parts[0] for name in contents)
    try:
        for entry in entries:
            if os.path.lexists(folder / entry) and not _is_marked(folder / entry, marker):
                raise InputError(
                    f"{folder / entry} is in the way, and is no earlier export of this name. "
                    "Choose another folder"
                )
        with ExitStack() as undo:
            for missing in reversed([x for x in (folder, *folder.parents) if not x.exists()]):
                missing.mkdir()
                undo.callback(missing.rmdir)
            aside = Path(tempfile.mkdtemp(prefix=".tenfuse-", dir=folder))
            undo.callback(shutil.rmtree, aside, ignore_errors=True)
            for name, content in contents.items():
                _write(aside / "new" / name, content)
            for entry in entries:
                moves = [(folder / entry, aside / entry), (aside / "new" / entry, folder / entry)]
                for origin, destination in moves[not os.path.lexists(folder / entry) :]:
                    origin.rename(destination)
                    undo.callback(destination.rename, origin)
            undo.pop_all()
        shutil.rmtree(aside, ignore_errors=True)
    except (OSError, ValueError) as error:
        raise ResourceError(
            f"cannot write {folder}: {getattr(error, 'strerror', None) or error}. "
            "Name a folder that is writable and has room"
        ) from error


def _is_marked(path: Path, marker: str) -> bool:
    path = path / "model.c" if path.is_dir() else path
    if path.is_file():
        with suppress(OSError), open(path, "rb") as file:
            return marker.encode() in file.readline(1024)
    return False


def _write(path: Path, content: Content) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb") as file:
        for piece in [content.encode()] if isinstance(content, str) else content:
            file.write(piece if isinstance(piece, bytes) else piece.data)
        file.flush()
        os.fsync(file.fileno())
