"""Run the exact search of `search.c` once: one capacity, one set of priorities, a node limit.

The C code returns every few milliseconds, so that a deadline or Ctrl-C takes effect.
"""

import ctypes
from array import array
from collections.abc import Sequence
from enum import Enum
from functools import cache
from importlib.resources import files

from tenfuse.memory.packing.budget import Budget
from tenfuse.memory.packing.problem import Buffer
from tenfuse.system.toolchain import build_library

# Work is counted in steps of a buffer's lifetime, each about a nanosecond.
_WORK_BETWEEN_PAUSES = 10**7
_MOST_WORK_FOR_ONE_PLAN = 2 * 10**10
_WORK_FOR_A_BUFFER = 20


class Outcome(Enum):
    """The values of `Status` in C."""

    PAUSED = 0
    FOUND = 1
    IMPOSSIBLE = 2
    OUT_OF_MEMORY = 3


def is_searchable(buffers: Sequence[Buffer]) -> bool:
    """Whether sums fit the C code's integers, and one path through the tree takes only seconds."""
    return (
        sum(buffer.size for buffer in buffers) < 2**60
        and len(buffers) * _node_work(buffers) <= _MOST_WORK_FOR_ONE_PLAN
    )


def search(
    buffers: Sequence[Buffer],
    capacity: int,
    *,
    priorities: Sequence[float],
    failures: "array[float]",
    reserve: float,
    node_limit: int,
    budget: Budget,
) -> tuple[Outcome, list[int]]:
    """The offsets mean something only with FOUND.

    The buffers are sorted by `lower`, are not empty, and use the steps that index `failures`,
    which is updated in place.
    """
    library = _library()
    offsets = array("q", [0]) * len(buffers)
    table = array("q", [number for buffer in buffers for number in buffer])
    arrays = (table, array("d", priorities), failures, offsets)
    addresses = [values.buffer_info()[0] for values in arrays]
    stride = max(1, _WORK_BETWEEN_PAUSES // _node_work(buffers))
    handle = library.search_new(len(buffers), len(failures), *addresses, capacity, reserve)
    outcome = Outcome.PAUSED if handle else Outcome.OUT_OF_MEMORY
    try:
        while outcome is Outcome.PAUSED and node_limit > 0 and not budget.is_spent:
            allowed = int(min(stride, node_limit, budget.nodes))
            unused = ctypes.c_int64(allowed)
            outcome = Outcome(library.search_advance(handle, ctypes.byref(unused)))
            node_limit -= allowed
            budget.nodes -= allowed - unused.value
    finally:
        if handle:
            library.search_free(handle)
    if outcome is Outcome.OUT_OF_MEMORY:
        raise MemoryError(f"searching a packing of {len(buffers)} buffers")
    return outcome, offsets.tolist()


def _node_work(buffers: Sequence[Buffer]) -> int:
    return sum(upper - lower + _WORK_FOR_A_BUFFER for lower, upper, _ in buffers)


@cache
def _library() -> ctypes.CDLL:
    source = files("tenfuse.memory.packing").joinpath("search.c").read_text(encoding="utf-8")
    library = ctypes.CDLL(str(build_library({"search.c": source}, ["-O3"])))
    pointer = ctypes.c_void_p
    counts, arrays = [ctypes.c_int] * 2, [pointer] * 4
    library.search_new.argtypes = [*counts, *arrays, ctypes.c_int64, ctypes.c_double]
    library.search_new.restype = pointer
    library.search_advance.argtypes = [pointer, pointer]
    library.search_free.argtypes = [pointer]
    library.search_free.restype = None
    return library
