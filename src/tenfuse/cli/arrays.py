"""Named arrays in .npy and .npz files.

`numpy.savez` takes names as keywords, so it cannot write a tensor called "file", and `numpy.load`
confuses "a" with "a.npy". A model may call a tensor anything, so archives go through `zipfile`.
"""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from tokenize import TokenError
from typing import Any

from numpy.lib.format import read_array, write_array

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError
from tenfuse.system.files import atomic_write

_SUFFIX = ".npy"
# zipfile raises RuntimeError for encryption, and NumPy's header parser lets TokenError through.
_DAMAGE = (ValueError, EOFError, RuntimeError, SyntaxError, TokenError, zipfile.error, zlib.error)


def split_source(source: str) -> tuple[str | None, str]:
    """Split `name=file.npy`; an archive has no name. Either part may itself hold a "="."""
    if "=" not in source or os.path.exists(source):
        return None, source
    splits = [(source[:at], source[at + 1 :]) for at, mark in enumerate(source) if mark == "="]
    return next((split for split in splits if os.path.exists(split[1])), splits[-1])


def read_arrays(flag: str, sources: Iterable[str]) -> dict[str, Array]:
    """Gather the arrays of several sources, each `inputs.npz` or `name=file.npy`."""
    return _gather(flag, sources, _read_source)


def read_constants(sources: Iterable[str]) -> dict[str, Any]:
    """As `read_arrays`, but a source may also be `name=16000` or `name=[1, 2]`, in JSON."""
    return _gather("--constant", sources, _read_value)


def _gather(
    flag: str, sources: Iterable[str], read: Callable[..., list[tuple[str, Any]]]
) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for source in sources:
        for name, array in read(flag, *split_source(source)):
            if name in arrays:
                raise InputError(f"the input {name!r} is given twice. Leave one out.")
            arrays[name] = array
    return arrays


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """Write an .npz archive, the same bytes for the same arrays."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo()
            member.filename = name + _SUFFIX  # The constructor would cut the name at a NUL.
            with archive.open(member, "w", force_zip64=True) as stream:
                write_array(stream, array, allow_pickle=False)


def _read_value(flag: str, name: str | None, text: str) -> list[tuple[str, Any]]:
    if name is not None and not os.path.exists(text):
        with suppress(ValueError):
            return [(name, json.loads(text))]
    return _read_source(flag, name, text)


def _read_source(flag: str, name: str | None, path: str) -> list[tuple[str, Array]]:
    try:
        if name is not None:
            with open(path, "rb") as file:
                return [(name, read_array(file, allow_pickle=False))]
        with zipfile.ZipFile(path) as archive:
            return [_read_member(archive, member) for member in archive.infolist()]
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror or error}. Check the path after {flag}."
        ) from error
    except _DAMAGE as error:
        kind = "an .npz archive" if name is None else "an .npy file"
        raise InputError(
            f"{path} is not {kind} of numbers ({error}). {flag} takes inputs.npz from "
            "numpy.savez, or NAME=file.npy from numpy.save."
        ) from error


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[str, Array]:
    with archive.open(member) as stream:
        return member.orig_filename.removesuffix(_SUFFIX), read_array(stream, allow_pickle=False)
