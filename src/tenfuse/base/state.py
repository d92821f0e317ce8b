"""How a compiled program keeps its state, as plain data. The compiler writes it for the runtime.

The program's ports are in this order:

    inputs:   feeds, states, the saved rows of each state that `reads_saved`, `SIZES`, the key
    outputs:  results, states, and then the measured sizes if there are any

`SIZES` is empty, with the dims (0, capacity, measuring, each measured size). After the outputs'
dims, `tf_sizes` gives these, for all states at once:

    wanted:     each `start`; whether the capacity suffices; the dims of each buffer it writes
    left:       each `end`; 1; the dims of each buffer that the next call may write
    stops:      each `stop`
    following:  the dims of each state after the call

An axis with spare capacity counts as 0 in the first two. So a call that wants what the last one
left needs no look at any single state.
"""

from __future__ import annotations

from dataclasses import dataclass

SIZES = "the state's sizes"
# The fault with which a call stops once it has measured.
MEASURED = "the sizes that the state depends on are measured"

# A sum of terms. Each is a factor, and the positions among the feeds' dims of those it multiplies.
Formula = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Slot:
    """One state: an input, and the output that replaces it.

    With an `axis`, the two are one buffer, and a call writes the rows from `start` to `stop` along
    it. Rows before `end` are then valid, and later ones count as zeros. If `spare`, the buffer has
    the capacity for that axis's extent. A program that `reads_saved` takes a dense copy of the rows
    that it overwrites. Without an axis, the output has a buffer of its own.

    `growing` is the axis along which it gets longer, and `once` says that some calls leave it as it
    is. `first_dims` are for a state that starts as zeros, with None where the feeds do not tell.
    """

    axis: int | None
    spare: bool
    reads_saved: bool
    growing: int | None
    once: bool
    first_dims: tuple[Formula | None, ...]


@dataclass(frozen=True)
class StateLayout:
    """`inputs` and `outputs` are the positions of the model's own ports, in the user's order.

    If `measured` sizes depend on the feeds' values, a call first runs with `measuring` set, which
    writes only those and fails with `MEASURED`.
    """

    slots: tuple[Slot, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    measured: int
