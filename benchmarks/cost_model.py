"""Each kernel's time as the cost model predicts it, beside the time that it takes.

    python -m benchmarks.cost_model [WORKLOAD ...] [--worst 25]

Shapes are fixed, so that the plans are priced at the sizes that run. A miss is predicted over
measured time. Kernels are ranked by the share of their workload's time that is mispredicted.
Models with branches or loops are left out.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.engines import THREADS
from benchmarks.files import onnx_path
from benchmarks.tables import markdown
from benchmarks.workloads import GROUPS, WORKLOADS, Workload
from tenfuse.base.options import Options
from tenfuse.frontends.onnx.importer import import_onnx
from tenfuse.pipeline import compile_graph
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.system.target import host_target

_DEFAULT = [x.name for group in ("chains", "held-out", "models", "families") for x in GROUPS[group]]
_CALLS = 9


@dataclass(frozen=True)
class Timed:
    """All launches of one kernel, in seconds."""

    workload: str
    kernel: str
    predicted: float
    measured: float
    share: float  # of the workload's measured time

    @property
    def ratio(self) -> float:
        return self.predicted / self.measured


def time_kernels(workload: Workload) -> list[Timed]:
    print(f"{workload.name}: measuring", file=sys.stderr)
    graph = import_onnx(onnx_path(workload.source.name), workload.shapes())
    compiled = compile_graph(graph, host_target(), Options(threads=THREADS))
    if not compiled.linked.flow.is_straight:  # Its launches depend on the run.
        return []
    model, feeds = Executable(compiled.artifact, Resources(THREADS)), workload.feeds()
    runs: list[list[float]] = [[] for _ in range(_CALLS)]
    for seconds in runs:
        model.run(feeds, seconds=seconds)
    (part,), predicted, measured = compiled.parts, Counter[str](), Counter[str]()
    for launch, seconds in zip(part.loops.launches, np.median(runs, 0), strict=True):
        choice = part.scheduler.choice(part.scheduler.wire(frozenset(launch.stages)))
        name = f"{launch.kernel.name}: {'; '.join(launch.kernel.notes)}"
        predicted[name] += choice.cost.seconds
        measured[name] += seconds
    return [
        Timed(workload.name, name, predicted[name], seconds, seconds / measured.total())
        for name, seconds in measured.items()
    ]


def summary(kernels: Sequence[Timed]) -> str:
    """Every workload has the same weight, and within it each kernel that of its time."""
    ratios, shares = np.array([(x.ratio, x.share) for x in kernels]).T
    low, median, high = np.quantile(ratios, [0.1, 0.5, 0.9], weights=shares, method="inverted_cdf")
    close = shares[abs(np.log(ratios)) < np.log(1.5)].sum() / shares.sum()
    return (
        f"{len(kernels)} kernels. Predicted over measured time: median {median:.2f}, and "
        f"{low:.2f} to {high:.2f} for the middle 80% of the time. {close:.0%} is within 1.5 times."
    )


def worst_table(kernels: Sequence[Timed], count: int) -> str:
    worst = sorted(kernels, key=lambda x: -x.share * abs(np.log(x.ratio)))[:count]
    rows = [
        [x.workload, x.kernel[:90], f"{x.share:.0%}", f"{1e3 * x.measured:.3f}", f"{x.ratio:.2f}"]
        for x in worst
    ]
    return markdown(["Workload", "Kernel", "Share", "Measured ms", "Predicted / measured"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", default=_DEFAULT)
    parser.add_argument("--worst", type=int, default=25, help="how many kernels to list")
    arguments = parser.parse_args()
    kernels = [x for name in arguments.workloads for x in time_kernels(WORKLOADS[name])]
    print(f"{summary(kernels)}\n\n{worst_table(kernels, arguments.worst)}")


if __name__ == "__main__":
    main()
