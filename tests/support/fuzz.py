"""Compile random graphs and check them against NumPy. A failure is shrunk, then printed.

    PYTHONPATH=tests python -m support.fuzz 0 200                 the seeds from 0 up to 200
    PYTHONPATH=tests python -m support.fuzz 57 --dump /tmp/57     one seed, with its IR and C
    PYTHONPATH=tests python -m support.fuzz 0 50 --fusion greedy --asan
    PYTHONPATH=tests python -m support.fuzz 0 50 --flow           with branches and loops
    PYTHONPATH=tests python -m support.fuzz 0 50 --target opencl
    PYTHONPATH=tests python -m support.fuzz 0 50 --cpu armv8-a    under qemu; CC=clang works too

A seed decides the graph, its calls, the options and the instruction set.
"""

import argparse
import faulthandler
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from support import mock_cuda
from support.exported import ARM_CLANG, ARM_GCC, Exported
from support.programs import stages_of
from support.random_flows import FlowMaker
from support.random_graphs import random_graph
from support.reference import expected_outputs
from support.shrink import shrink
from support.stage_values import evaluate_stages

from tenfuse.backends.cpu.microkernels import pairs
from tenfuse.base.options import FUSION_POLICIES, MEMORY_MODES, Options
from tenfuse.fusion.exact import solve_exactly
from tenfuse.fusion.measure import measure
from tenfuse.ir.graph import Graph
from tenfuse.pipeline import compile_graph
from tenfuse.report import explain
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.runtime.gpu.device import KINDS, gpu_target
from tenfuse.runtime.gpu.executable import GpuExecutable
from tenfuse.system.target import host_target, named_target, runnable_targets

_EMULATED = [x for x in ("armv8-a", "armv8.2-a+dotprod") if x not in runnable_targets()]
_GUARD_BYTES = 256
_UNWRITTEN = 0xFB  # No bool, and a huge number in every wider type.
# Processor time ends an endless loop however busy the machine is, and the clock a deadlock.
_MOST_PROCESSOR_SECONDS, _MOST_SECONDS = 90, 900
_POLICY_SECONDS = 2
# With these, small tensors are cut into blocks and written past the cache as large ones are.
_SMALL_CACHES = {"l1_bytes": 2 << 10, "l2_bytes": 8 << 10, "l3_bytes": 32 << 10}


@dataclass(frozen=True)
class Case:
    graph: Graph
    calls: list
    options: Options
    cpu: str
    small_caches: bool = False
    pairs: bool = False

    @property
    def target(self):
        if self.cpu == "cuda":
            mock_cuda.install_unless_card()
        if self.cpu in KINDS:
            return gpu_target(self.cpu)
        target = host_target() if self.cpu == host_target().name else named_target(self.cpu)
        target = replace(target, spare_adders=True) if self.pairs else target
        return replace(target, **_SMALL_CACHES) if self.small_caches else target

    def __str__(self):
        signature = self.graph.signature
        typical = {str(var): size for var, size in signature.typical.items()}
        calls = [[list(feeds[x.name].shape) for x in signature.inputs] for feeds in self.calls]
        return f"{self.options} on {self.cpu}\ntypical {typical}, inputs {calls}\n{self.graph}"


class WrongResult(AssertionError):
    pass


def random_case(seed, flow=False, **options):
    """Neighboring seeds go through every fusion policy with every memory mode."""
    draw, policies = random.Random(f"options {seed}"), (*FUSION_POLICIES, "greedy", "search")
    drawn = {
        "fusion": policies[seed % len(policies)],
        "memory": (*MEMORY_MODES, "pack")[seed % (len(MEMORY_MODES) + 1)],
        "threads": draw.choice([1, 2]),
        "max_ops": draw.choice([None, None, None, None, 2, 4]),
        "scratch_limit": draw.choice([None, None, None, 0, 256, 2048, 16384]),
    }
    cpus = runnable_targets()
    graph, calls = random_graph(seed, FlowMaker if flow else None)
    return Case(graph, calls, Options(**drawn | options), draw.choice([cpus[0], *cpus]))


def check(case):
    """Raise unless every call is right. With TENFUSE_VERIFY, each workspace starts as NaN."""
    # A plan that these find in a hurry must be as right as any.
    with (
        mock.patch.multiple(
            "tenfuse.fusion.fuse_stages",
            solve_exactly=partial(solve_exactly, time_limit=_POLICY_SECONDS),
            measure=partial(measure, budget=_POLICY_SECONDS),
        ),
        _eager_to_pair() if case.pairs else nullcontext(),
    ):
        compiled = compile_graph(case.graph, case.target, case.options)
    resources = Resources(case.options.threads)
    kind = GpuExecutable if compiled.artifact.device else Executable
    executable = kind(compiled.artifact, resources)
    for feeds in case.calls:
        shapes = {name: array.shape for name, array in feeds.items()}
        _check_call(executable, feeds, expected_outputs(case.graph, feeds), shapes)
        resources.release()  # A larger workspace that is left over would hide an overrun.
        report = explain(compiled, executable.slices(shapes)[1], resources.threads)
        assert report.lower_bound_bytes <= report.workspace_bytes
        assert report.workspace_bytes == executable.workspace_bytes(shapes)
    return compiled


@contextmanager
def _eager_to_pair():
    """Small products are summed in pairs too, at any cost."""
    least = {"LEAST_DEPTH": 6, "LEAST_WIDTH": 2, "LEAST_ROWS": 2}
    with (
        mock.patch.multiple(pairs, **least),
        mock.patch.object(pairs.Pairs, "cycles", lambda *_: -100),
    ):
        yield


def check_exported(case, toolchain=None):
    """Like `check`, but as exported C, which an emulator can run."""
    toolchain = toolchain or (ARM_CLANG if os.environ.get("CC") == "clang" else ARM_GCC)
    artifact = compile_graph(case.graph, case.target, case.options).artifact
    with tempfile.TemporaryDirectory() as folder:
        exported = Exported.of(artifact, case.cpu, Path(folder), toolchain, case.options.threads)
        for feeds in case.calls:
            _compare(exported.run(feeds), expected_outputs(case.graph, feeds), feeds)


def check_lowering(case):
    """Like `check`, but the stages run in NumPy. This takes milliseconds."""
    program = stages_of(case.graph, case.options, named_target("x86-64"))
    for feeds in case.calls:
        _compare(evaluate_stages(program, feeds), expected_outputs(case.graph, feeds), feeds)


def _compare(outputs, expected, feeds):
    for name, wanted in expected.items():
        if mismatch := wanted.mismatch(outputs[name]):
            raise WrongResult(f"{name} {mismatch}, for {[x.shape for x in feeds.values()]}")


def _check_call(executable, feeds, expected, shapes):
    given = {name: array.copy() for name, array in feeds.items()}
    memories = {
        name: np.full(wanted.array.nbytes + 2 * _GUARD_BYTES, _UNWRITTEN, np.uint8)
        for name, wanted in expected.items()
    }
    guarded = {
        name: np.ndarray(wanted.array.shape, wanted.array.dtype, memories[name], _GUARD_BYTES)
        for name, wanted in expected.items()
    }
    for out in (guarded, None):
        _compare(executable.run(given, out), expected, feeds)
    for name, memory in memories.items():
        if (np.r_[memory[:_GUARD_BYTES], memory[-_GUARD_BYTES:]] != _UNWRITTEN).any():
            raise WrongResult(f"bytes outside {name} were written, for {shapes}")
    for name, array in feeds.items():
        if given[name].tobytes() != array.tobytes():
            raise WrongResult(f"the input {name} was changed, for {shapes}")


def asan_environment():
    """For a new process, whose every allocation and generated kernel AddressSanitizer watches."""
    # The sanitizer looks for C++'s exception functions at start-up, and the solver throws.
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    return os.environ | {
        "CC": "gcc",
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:print_legend=0",
        "TENFUSE_CFLAGS": "-fsanitize=address -g",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }


def failure_of(case, check, quiet=True):
    """None, or where the case failed and how. A process of its own keeps a crash to itself."""
    context = multiprocessing.get_context("fork")
    answer, far_end = context.Pipe(duplex=False)

    def attempt():
        if quiet:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        faulthandler.enable(sys.__stderr__)
        signal.setitimer(signal.ITIMER_PROF, _MOST_PROCESSOR_SECONDS)
        signal.alarm(_MOST_SECONDS)
        try:
            check(case)
            far_end.send(None)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            depth = 0 if isinstance(error, WrongResult) else -6
            far_end.send((place, traceback.format_exc(depth)[-3000:]))

    process = context.Process(target=attempt)
    process.start()
    far_end.close()
    try:
        return answer.recv()
    except EOFError:
        process.join()
        timed_out = -process.exitcode in (signal.SIGPROF, signal.SIGALRM)
        return "timeout" if timed_out else f"death with status {process.exitcode}", ""
    finally:
        process.join()


def _shrunk(case, check, place):
    return shrink(case, lambda smaller: (failure_of(smaller, check) or [None])[0] == place)


def _dump(case, folder):
    os.environ["TENFUSE_DUMP"] = str(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        kernels = compile_graph(case.graph, case.target, case.options).code.kernels
        (folder / "kernels.c").write_text("\n".join(kernels.values()))
    except Exception:
        print(f"{folder} has the passes before the one that failed")
    del os.environ["TENFUSE_DUMP"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("first", type=int)
    add("end", type=int, nargs="?")
    add("step", type=int, nargs="?", default=1)
    add("--fusion", choices=FUSION_POLICIES)
    add("--memory", choices=MEMORY_MODES)
    add("--threads", type=int)
    add("--cpu", "--target", choices=(*runnable_targets(), *_EMULATED, *KINDS))
    add("--small-caches", action="store_true", help="plan for caches of a few KiB")
    add("--pairs", action="store_true", help="sum in pairs wherever that can be done")
    add("--no-shrink", action="store_true", help="print one line for each failure")
    add("--dump", type=Path, help="a folder for the IR and the C of the last failure")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--stages", action="store_true", help="check lowering alone, without C")
    either("--flow", action="store_true", help="add branches, loops and computed sizes")
    add("--asan", action="store_true", help="run under AddressSanitizer")
    arguments = parser.parse_args()
    if arguments.asan:
        rest = [word for word in sys.argv[1:] if word != "--asan"]
        os.execve(sys.executable, [sys.executable, "-m", "support.fuzz", *rest], asan_environment())
    os.environ["TENFUSE_VERIFY"] = "1"
    forced = {x: vars(arguments)[x] for x in ("fusion", "memory", "threads") if vars(arguments)[x]}
    seeds, failed = range(arguments.first, arguments.end or arguments.first + 1, arguments.step), {}
    test = check_exported if arguments.cpu in _EMULATED else check
    test = check_lowering if arguments.stages else test
    for seed in seeds:
        if seeds.index(seed) % 10 == 0:
            print(f"at seed {seed}", file=sys.stderr)
        case = random_case(seed, arguments.flow, **forced)
        case = replace(case, cpu=arguments.cpu or case.cpu, small_caches=arguments.small_caches)
        case = replace(case, pairs=arguments.pairs)
        if case.small_caches and case.options.scratch_limit is None:  # or little would fuse
            case = replace(case, options=replace(case.options, scratch_limit=1 << 19))
        if not (failure := failure_of(case, test, quiet=False)):
            continue
        place, text = failure
        failed.setdefault(place, []).append(seed)
        print(f"seed {seed}: {place}: {text.strip().rpartition(chr(10))[2][:200]}", flush=True)
        # One line of the compiler that raises is one fault, but wrong results have many causes.
        is_new = len(failed[place]) == 1 or place.startswith(("WrongResult", "death"))
        if is_new and not arguments.no_shrink and place != "timeout":
            case = _shrunk(case, test, place)
            print(f"{case}\n{(failure_of(case, test) or failure)[1]}", flush=True)
        if arguments.dump:
            _dump(case, arguments.dump)
    for place, found in failed.items():
        print(f"{place}: seeds {' '.join(map(str, found))}")
    print(f"{len(seeds) - sum(map(len, failed.values()))} of {len(seeds)} seeds passed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
