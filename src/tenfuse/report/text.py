"""Numbers, the user's names and tables as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence


def printable(name: str) -> str:
    """With escapes for line breaks, terminal controls and bytes that are not UTF-8."""
    return (
        name
        if name.isprintable()
        else "".join(repr(x)[1:-1] if not x.isprintable() else x for x in name)
    )


def format_bytes(size: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:.4g} {unit}"
    return f"{size:.0f} B"


def format_shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    return ", ".join(f"{printable(name)}{list(shape)}" for name, shape in shapes.items())


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def tally(kinds: Iterable[str]) -> str:
    """`MatMul, 2 Add`, in order of first appearance."""
    return ", ".join(
        f"{count} " * (count > 1) + printable(kind) for kind, count in Counter(kinds).items()
    )


def table(alignments: str, rows: Sequence[Sequence[str]]) -> str:
    """`alignments` has a `<` or a `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            f"{cell:{alignment}{width}}"
            for cell, alignment, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in rows
    )
