"""Packing problems and plans as CSV.

    id,lower,upper,size            id,lower,upper,size,offset
    a,0,2,8                 ->     a,0,2,8,0

The header is the first line that names the four columns, in any order and letter case, and it
decides the separator. Bytes that are not UTF-8 pass through an id unchanged.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence

from tenfuse.base.errors import InputError
from tenfuse.memory.packing import Buffer
from tenfuse.system.files import atomic_write

_COLUMNS = ("id", "lower", "upper", "size")
_SEPARATORS = ",;\t|"
# 8.0 and 8,00 are whole, but 8.000 may be eight thousand, and 1.05E+06 has lost digits.
_WHOLE = re.compile(r"([+-]?[0-9]{1,30})(?:[.,]00?)?")
_SCIENTIFIC = re.compile(r"([+-]?[0-9])(?:[.,]([0-9]{1,29}))?[eE]\+?([0-9]{1,2})")
_TOTAL = re.compile(r"(grand |sub)?(sum|totals?):?", re.IGNORECASE)


def read_problem(path: str) -> dict[str, Buffer]:
    """The buffers by id, in the file's order."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            lines = file.readlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    header_line, separator, names = _find_header(path, lines)
    buffers: dict[str, Buffer] = {}
    first_lines: dict[str, int] = {}
    size_so_far = 0
    for line, cells in _rows(path, lines, header_line, separator):
        where = f"{path}, line {line}"
        name, buffer = _parse_row(where, names, cells)
        if first_lines.setdefault(name, line) != line:
            raise InputError(
                f"{where}: the id {name!r} is also on line {first_lines[name]}. Rename one."
            )
        if _TOTAL.fullmatch(name) and len(buffers) > 1 and buffer.size == size_so_far:
            raise InputError(
                f"{where}: {name!r} has the sum of the sizes above it, and so looks like a total. "
                "Remove the row, or rename it if it is a buffer."
            )
        buffers[name] = buffer
        size_so_far += buffer.size
    return buffers


def write_plan(path: str, buffers: Mapping[str, Buffer], offsets: Sequence[int]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*_COLUMNS, "offset"])
    for (name, buffer), offset in zip(buffers.items(), offsets, strict=True):
        writer.writerow([name, *buffer, offset])
    with atomic_write(path) as file:
        file.write(text.getvalue().encode(errors="surrogateescape"))


def _find_header(path: str, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, its separator and its names."""
    fault = f"{path} has no header"
    most = 0
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            names = [cell.strip().lower() for cell in cells]
            found = sum(column in names for column in _COLUMNS)
            if found == len(_COLUMNS):
                _check_header(f"{path}, line {number}", names)
                return number, separator, names
            if found > most:
                most = found
                missing = ", ".join(column for column in _COLUMNS if column not in names)
                fault = f"{path}, line {number}: the header lacks {missing}"
    raise InputError(f"{fault}. Save it as CSV in UTF-8, with the columns {','.join(_COLUMNS)}.")


def _check_header(where: str, names: list[str]) -> None:
    for column in _COLUMNS:
        if names.count(column) > 1:
            raise InputError(f"{where}: two columns are called {column}. Rename one.")
    # Other packers read this column, and a plan that ignored it would be wrong.
    if "alignment" in names:
        raise InputError(
            f"{where}: an alignment column is not supported. Remove it and round every size up "
            "to a multiple of the largest alignment: the offsets are then multiples too."
        )


def _rows(
    path: str, lines: list[str], skipped: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line that it starts on."""
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True)
    line = skipped + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from error


def _parse_row(where: str, names: list[str], cells: list[str]) -> tuple[str, Buffer]:
    last_named = max(position for position, name in enumerate(names) if name)
    if any(cells[last_named + 1 :]):
        raise InputError(
            f"{where}: there are more cells than the header names. "
            "Quote an id that holds the separator, and write numbers as plain digits."
        )
    row = dict(zip(names, cells, strict=False))
    for column in _COLUMNS:
        if not row.get(column):
            raise InputError(f"{where}: {column} is missing. Fill it in, or remove the row.")
    lower, upper, size = (_parse_whole(where, column, row[column]) for column in _COLUMNS[1:])
    if size < 0:
        raise InputError(f"{where}: size is {size}. It must be 0 or more.")
    if upper <= lower:
        raise InputError(
            f"{where}: upper ({upper}) must be above lower ({lower}). "
            "It is the first step at which the buffer is no longer alive."
        )
    return row["id"], Buffer(lower, upper, size)


def _parse_whole(where: str, column: str, text: str) -> int:
    if match := _SCIENTIFIC.fullmatch(text):
        first, rest, exponent = match[1], match[2] or "", int(match[3])
        if len(rest) >= exponent and not rest[exponent:].strip("0"):
            return int(first + rest[:exponent])
    match = _WHOLE.fullmatch(text)
    if not match:
        raise InputError(
            f"{where}: {column} is {text[:40]!r}. "
            "Write a whole number in plain digits, with no separators, exponent or unit."
        )
    return int(match[1])
