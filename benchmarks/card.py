"""All that a first visit to an NVIDIA card should find out, in under eight minutes.

    python -m benchmarks.card --output results

First, side by side: the CUDA tests, compute-sanitizer, and the compiles of the benchmarks. Then,
alone on the card: the benchmarks. `report.txt` grows as results come, beside a log for each step.
It runs from a checkout, needs no network and installs nothing.
"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
SECONDS, CHECKING_SHARE = 460, 0.5
# compute-sanitizer says this where a sandbox keeps it from the card.
_NO_SANITIZER = "Device not supported"
_FACTS = """
import sys, importlib.metadata, torch
from tenfuse.runtime.gpu.device import open_device
packages = "torch", "cuda-core", "cuda-bindings"
print("Python", sys.version.split()[0], *(f"{x} {importlib.metadata.version(x)}" for x in packages))
print(torch.cuda.get_device_name(), open_device("cuda", 0).limits)
"""


@dataclass(frozen=True)
class Step:
    """What it prints goes to the report if it `measures`, and else to its `log`, as errors do."""

    name: str
    log: str
    command: Sequence[str]
    measures: bool = False


def checks() -> list[Step]:
    python, workers = sys.executable, max((os.cpu_count() or 1) // 2, 1)
    marked = [x for x in ROOT.glob("tests/**/test_*.py") if "pytest.mark.gpu" in x.read_text()]
    pytest = [python, "-m", "pytest", *map(str, sorted(marked)), "-n", str(workers), "-v"]
    pytest += ["--continue-on-collection-errors", "--forbid-skips", "--tb=short"]
    # Workloads are downloaded, and the command needs tenfuse installed.
    pytest += ["-m", "gpu", "-k", "cuda and not (mock or workload or the_command)"]
    steps = [Step("tests", "tests", pytest)]
    if found := shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin"):
        sanitizer = [found, "--error-exitcode", "1", "--report-api-errors", "no"]
        sanitizer += ["--target-processes", "application-only"]
        programs = [python, "-m", "support.gpu_programs", "cuda"]
        steps += [
            Step(x, x, [*sanitizer, "--tool", x, *programs]) for x in ("racecheck", "memcheck")
        ]
    for group in ("chains", "seeded"):
        steps.append(Step(f"compiling {group}", group, _benchmark(group, "--prepare")))
    return steps


def measurements() -> list[Step]:
    """The most wanted come first."""
    return [Step(x, x, _benchmark(x), measures=True) for x in ("chains", "memory", "seeded")]


def _benchmark(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "benchmarks.gpu", *arguments]


def run(step: Step, folder: Path, deadline: float, environment: Mapping[str, str]) -> bool:
    """Whether it passed. At the deadline it is stopped, with all that it has started."""
    start, path = time.monotonic(), folder / f"{step.log}.log"
    with open(folder / "report.txt", "a", buffering=1) as report, open(path, "a") as log:
        if step.measures:
            print(f"\n{step.name}:", file=report)
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env=environment,
            stdout=report if step.measures else log,
            stderr=log,
            start_new_session=True,
        )
        try:
            verdict = "FAILED" if process.wait(max(deadline - start, 0)) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "OUT OF TIME"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        text = path.read_text(errors="replace")
        verdict = "unavailable" if _NO_SANITIZER in text else verdict
        last = "" if step.measures and verdict == "passed" else text.strip().rpartition("\n")[2]
        line = f"{step.name}: {verdict} after {time.monotonic() - start:.0f} s. {last[:200]}"
        print(line.rstrip(), file=report)
        print(line.rstrip(), flush=True)
    return verdict in ("passed", "unavailable")


def visit(folder: Path, seconds: float, first: Sequence[Step], then: Sequence[Step]) -> bool:
    """The `first` steps run side by side, in their share of the time."""
    start = time.monotonic()
    folder.mkdir(parents=True, exist_ok=True)
    for step in (*first, *then):
        (folder / f"{step.log}.log").write_text("")
    (folder / "report.txt").write_text("")
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(len(first)) as pool:
        paths = (*(str(ROOT / x) for x in ("src", "tests")), os.environ.get("PYTHONPATH"))
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_OFFLINE": "1",
            "TENFUSE_CACHE": cache,
            "TENFUSE_TEST_CARD": "1",
        }
        halfway = start + seconds * CHECKING_SHARE
        passed = list(pool.map(lambda x: run(x, folder, halfway, environment), first))
        passed += [run(x, folder, start + seconds, environment) for x in then]
    return all(passed)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--output", type=Path, default=Path("card-results"))
    parser.add_argument("--seconds", type=float, default=SECONDS)
    arguments = parser.parse_args()
    folder = arguments.output.absolute()
    first = [Step("machine", "machine", [sys.executable, "-c", _FACTS], measures=True), *checks()]
    passed = visit(folder, arguments.seconds, first, measurements())
    if all(step.name != "racecheck" for step in first):
        with open(folder / "report.txt", "a") as report:
            print("racecheck: not run, since there is no compute-sanitizer", file=report)
    print(f"\n{(folder / 'report.txt').read_text()}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
