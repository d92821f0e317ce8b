"""Judge the fusion policies and the cost model.

python -m benchmarks.policies quality     modelled time of greedy and search over the optimum
python -m benchmarks.policies growth      time to fuse, as graphs grow
python -m benchmarks.policies ranking     how often the model orders two plans as the clock does
"""

from __future__ import annotations

import argparse
import itertools
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from benchmarks.engines import THREADS
from benchmarks.files import onnx_path
from benchmarks.graphs import random_program, transformer
from benchmarks.tables import Progress, markdown
from benchmarks.workloads import GROUPS, WORKLOADS, Workload
from tenfuse.backends import backend_for
from tenfuse.backends.backend import Backend
from tenfuse.base.options import Options
from tenfuse.frontends.onnx.importer import import_onnx
from tenfuse.fusion.fuse_stages import Fusion, fuse_stages
from tenfuse.fusion.measure import alternatives, changed
from tenfuse.fusion.timing import DeviceTimer
from tenfuse.ir.stages import Stages
from tenfuse.kernel.scheduler import Scheduler
from tenfuse.pipeline import to_loops, to_stages
from tenfuse.system.target import host_target

# The clock is taken to order two plans only if they differ by this factor.
_CLEAR = 1.05


def backend(options: Options) -> Backend:
    return backend_for(host_target(), replace(options, threads=THREADS))


def timer_for(scheduler: Scheduler) -> DeviceTimer:
    own = backend(scheduler.options)
    return DeviceTimer(own, scheduler, partial(to_loops, scheduler, own))


def fuse(program: Stages, options: Options) -> Fusion:
    return fuse_stages(program, backend(options).scheduler(program), options)


def excess_over_exact(seed: int) -> tuple[float, float, bool]:
    """For one random graph under tight limits: greedy's and search's excess, and `proven`."""
    draw = random.Random(seed)
    options = Options(
        max_ops=draw.choice((2, 2, 3, 3, 4, 4, 6, None)),
        scratch_limit=draw.choice((8 << 10, None, None)),
    )
    program = to_stages(random_program(seed, draw.randint(8, 20)), backend(options))
    scheduler = backend(options).scheduler(program)
    greedy, search, exact = (
        fuse_stages(program, scheduler, replace(options, fusion=policy))
        for policy in ("greedy", "search", "exact")
    )
    return (
        greedy.seconds / exact.seconds - 1,
        search.seconds / exact.seconds - 1,
        bool(exact.proven),
    )


def quality(graphs: int) -> str:
    greedy, search, proven = zip(*map(excess_over_exact, range(graphs)), strict=True)
    rows = [
        [
            policy,
            f"{statistics.mean(excess):.2%}",
            f"{max(excess):.1%}",
            str(sum(each < 1e-6 for each in excess)),
            str(sum(each >= 0.05 for each in excess)),
        ]
        for policy, excess in (("greedy", greedy), ("search", search))
    ]
    table = markdown(["Policy", "Mean excess", "Worst", "Optimal", "5% or more over"], rows)
    return f"{graphs} graphs, {sum(proven)} of them proved\n\n{table}"


def growth() -> Iterator[str]:
    rows = []
    for name, make, counts in (
        ("transformer", transformer, (30, 45, 455)),
        ("random", lambda count: random_program(0, count), (1_000, 10_000)),
    ):
        for count in counts:
            program = to_stages(make(count), backend(Options()))
            row = [name, f"{len(program.signature.sources):,}", f"{len(program.stages):,}"]
            for policy in ("greedy", "search"):
                start = time.process_time()
                fuse(program, Options(policy))
                row.append(f"{time.process_time() - start:.2f}")
            rows.append(row)
            yield markdown(["Graph", "Operators", "Stages", "greedy, s", "search, s"], rows)


def ranking(workloads: Sequence[Workload], most_plans: int) -> Iterator[str]:
    rows = []
    for workload in workloads:
        graph = import_onnx(onnx_path(workload.source.name), workload.shapes())
        program = to_stages(graph, backend(Options()))
        fusion = fuse(program, Options())
        check, chosen = fusion.check, list(fusion.groups)
        others = [changed(check, chosen, changes) for changes in alternatives(check, chosen, 10)]
        plans = [chosen, fuse(program, Options("none")).groups, *others]
        plans = list({frozenset(plan): plan for plan in plans}.values())[:most_plans]

        timer = timer_for(check.scheduler)
        timed = [(1.0, fusion.seconds)]
        timed += [(timer(chosen, plan), check.seconds(plan)) for plan in plans[1:]]
        pairs = itertools.combinations(sorted(timed), 2)
        agreed = [fast[1] < slow[1] for fast, slow in pairs if slow[0] > fast[0] * _CLEAR]
        regret = 1 / min(timed)[0] - 1
        rows.append(
            [workload.name, str(len(plans)), f"{sum(agreed)} of {len(agreed)}", f"{regret:.1%}"]
        )
        yield markdown(["Workload", "Plans", "Pairs in the right order", "Chosen over best"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.policies",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("quality").add_argument("--graphs", type=int, default=200)
    commands.add_parser("growth")
    ranker = commands.add_parser("ranking")
    ranker.add_argument("--workloads", nargs="+", choices=WORKLOADS, metavar="NAME")
    ranker.add_argument("--plans", type=int, default=8, help="the most plans to time for each")
    arguments = parser.parse_args()
    if arguments.command == "quality":
        reports = [quality(arguments.graphs)]
    elif arguments.command == "growth":
        reports = growth()
    else:
        chosen = [WORKLOADS[name] for name in arguments.workloads or ()]
        reports = ranking(chosen or [*GROUPS["chains"], WORKLOADS["minilm:1x128"]], arguments.plans)
    progress = Progress()
    for report in reports:
        progress.show(report)
    print(report)


if __name__ == "__main__":
    main()
