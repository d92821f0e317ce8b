"""Memory figures: the workspace beside its bound, and the growth of a process beside the peers'."""

from __future__ import annotations

import random
import sys
from collections.abc import Sequence
from typing import Any

from benchmarks.contestant import Contestant
from benchmarks.engines import Engine
from benchmarks.files import onnx_path
from benchmarks.tables import markdown, mebibytes
from benchmarks.worker import Worker
from benchmarks.workloads import WORKLOADS, Workload, at
from tenfuse.base.options import MEMORY_MODES

_TEXT_SIZES = ((1, 16), (1, 500), (16, 40), (8, 256))
PLANNED = (
    *(at(name, *size) for name in ("minilm", "distilgpt2") for size in _TEXT_SIZES),
    WORKLOADS["resnet50"],
    WORKLOADS["vit"],
)
LARGEST = at("minilm", 8, 256)
_REPEATS = 3
_SMALLER_CALLS = 300


def workspaces(workloads: Sequence[Workload]) -> dict[str, dict[str, Any]]:
    """The plans of one program's sizes under each memory mode. One compile serves them all."""
    name = workloads[0].source.name
    onnx_path(name)
    plans: dict[str, dict[str, Any]] = {workload.name: {} for workload in workloads}
    for mode in MEMORY_MODES:
        print(f"{name}: compiling with memory={mode}", file=sys.stderr)
        engine = Engine.parse(f"tenfuse:memory={mode}")
        with Worker(Contestant, engine, workloads[0], None) as worker:
            for workload in workloads:
                plans[workload.name][mode] = worker.call("explain", workload)
    return plans


def workspace_table(plans: dict[str, dict[str, Any]]) -> str:
    rows = []
    for name, modes in plans.items():
        # In-place writes and kernel order lower the bound itself, so each mode has its own.
        packed, bound = modes["pack"]["workspace_bytes"], modes["pack"]["lower_bound_bytes"]
        sizes = [mebibytes(modes[mode]["workspace_bytes"]) for mode in MEMORY_MODES]
        rows.append([name, *sizes, mebibytes(bound), f"{packed / bound:.3f}" if bound else "-"])
    table = markdown(["Workload", *MEMORY_MODES, "Bound", "pack / bound"], rows)
    return f"Workspace in MiB. The bound is the most bytes alive at once under pack.\n\n{table}"


def growth(largest: Workload, engine: Engine) -> dict[str, int]:
    """Growth over the loaded model at the largest size, and then over calls at smaller ones.

    The second figure needs free shapes from every engine, so it comes from another process.
    """
    onnx_path(largest.source.name)
    draw = random.Random(0)
    smaller = [
        Workload(largest.source, {dim: draw.randint(1, top) for dim, top in largest.sizes.items()})
        for _ in range(_SMALLER_CALLS)
    ]
    first = [largest] * _REPEATS
    print(f"{largest.name}: measuring {engine.label}", file=sys.stderr)
    with Worker(Contestant, engine, largest, None) as worker:
        (fixed,) = worker.call("growth", first)
    with Worker(Contestant, engine, largest, None, False) as worker:
        free, further = worker.call("growth", first, smaller)
    return {"fixed_bytes": fixed, "free_bytes": free, "further_bytes": further}


def growth_table(name: str, figures: dict[str, dict[str, int]]) -> str:
    header = [
        "Engine",
        "Set up for one shape",
        "For any shape",
        f"{_SMALLER_CALLS} smaller calls add",
    ]
    rows = [[label, *map(mebibytes, sizes.values())] for label, sizes in figures.items()]
    caption = f"Growth of the peak resident size over the loaded model on {name}, in MiB."
    return f"{caption}\n\n{markdown(header, rows)}"
