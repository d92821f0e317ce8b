"""By what factor to cut tiles finer, so that their last wave leaves few threads idle.

    filling(3 tiles, 2 threads) == 2,   since 6 tiles are 3 full waves

Written in divisions and tests it is long, and would take a tenth of the C compiler's time.
"""

from __future__ import annotations

from typing import Any

from tenfuse.base.records import record
from tenfuse.expr.index import Atom, Index, as_index, constant
from tenfuse.expr.node import Text


def least_filling(tiles: int, threads: int) -> int:
    """For waves that are nine tenths full, or else for 8 waves. As `tf_filling` in C."""
    for waves in (1, 2, 3, 4, 6, 8):
        factor = max(waves * threads // max(tiles, 1), 1)
        if 10 * tiles * factor >= 9 * -(-tiles * factor // threads) * threads:
            break
    return factor


@record(eq=False)
class Filling(Atom):
    tiles: Index
    threads: Index

    @property
    def children(self) -> tuple[Index, Index]:
        return self.tiles, self.threads

    def rebuild(self, *children: Any) -> Index:
        tiles, threads = map(as_index, children)
        if tiles.value is None or threads.value is None:
            return Filling(tiles, threads).index
        return constant(self.compute(tiles.value, threads.value))

    def compute(self, *children: int) -> int:
        return least_filling(*children)

    def spell(self, text: Text) -> str:
        return f"filling({text(self.tiles)}, {text(self.threads)})"
