"""Race tenfuse's CUDA kernels against PyTorch, eager and compiled, on an NVIDIA card.

    python -m benchmarks.gpu                      the nine chains
    python -m benchmarks.gpu psum minilm:8x256    any workloads that have a torch module

Inputs and outputs stay on the device, and every call is waited for. The engines take turns, and a
ratio is the median of the paired ones. The exit status is 1 if an engine gave wrong outputs.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence

import torch

import tenfuse
from benchmarks.files import onnx_path
from benchmarks.race import relative_error
from benchmarks.sources import torch_module
from benchmarks.workloads import GROUPS, WORKLOADS, Workload
from tenfuse.report.text import table

ROUNDS, BURST_SECONDS = 21, 0.05
PEERS = ("eager", "compiled")

Engine = Callable[[], Sequence[torch.Tensor]]


def engines(workload: Workload, device: str, target: str) -> dict[str, Engine]:
    """On the CPU device, torch's tensors are NumPy arrays to tenfuse."""
    feeds = {name: torch.from_numpy(x).to(device) for name, x in workload.feeds().items()}
    module = torch_module(workload.source).to(device)
    compiled = torch.compile(module, dynamic=False)
    model = tenfuse.compile(
        onnx_path(workload.source.name), shapes=workload.shapes(), target=target
    )

    def call(function: Callable[..., object]) -> Sequence[torch.Tensor]:
        outputs = function(*feeds.values())
        return outputs if isinstance(outputs, tuple) else (outputs,)

    return {
        "eager": lambda: call(module),
        "compiled": lambda: call(compiled),
        "tenfuse": lambda: [torch.from_dlpack(x) for x in model.run(feeds).values()],
    }


def race(contestants: Mapping[str, Engine], wait: Callable[[], None]) -> dict[str, list[float]]:
    """The seconds of a call in each round."""
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(ROUNDS):
        for name, engine in contestants.items():
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < BURST_SECONDS or not calls:
                engine()
                wait()
                calls += 1
            seconds[name].append(elapsed / calls)
    return seconds


def compare(workloads: Sequence[Workload], device: str, target: str) -> tuple[str, bool]:
    """The table, and whether every engine was right."""
    rows = [["workload", *(f"{x} ms" for x in (*PEERS, "tenfuse")), *(f"vs {x}" for x in PEERS)]]
    speedups: list[list[float]] = []
    wait = getattr(torch, device).synchronize
    for workload in workloads:
        print(workload.name, file=sys.stderr)
        contestants = engines(workload, device, target)
        outputs = {name: [x.cpu().numpy() for x in run()] for name, run in contestants.items()}
        errors = {name: relative_error(x, outputs["eager"]) for name, x in outputs.items()}
        if wrong := [name for name, x in errors.items() if not x <= workload.source.tolerance]:
            rows.append([f"{workload.name}: {', '.join(wrong)} wrong", *[""] * 5])
            continue
        seconds = race(contestants, wait)
        paired = (zip(seconds[peer], seconds["tenfuse"], strict=True) for peer in PEERS)
        speedups.append([statistics.median(a / b for a, b in pairs) for pairs in paired])
        times = (f"{statistics.median(x) * 1e3:.3f}" for x in seconds.values())
        rows.append([workload.name, *times, *(f"{x:.2f}" for x in speedups[-1])])
        print(*rows[-1], file=sys.stderr)
    if speedups:
        means = map(statistics.geometric_mean, zip(*speedups, strict=True))
        rows.append(["geometric mean", "", "", "", *(f"{x:.2f}" for x in means)])
    return table("<>>>>>", rows), len(speedups) == len(workloads)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*")
    names = parser.parse_args().workloads
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"{unknown[0]!r} is none of {', '.join(WORKLOADS)}")
    if not torch.cuda.is_available():
        parser.error(
            "torch finds no CUDA device. This needs an NVIDIA card and a CUDA build of torch"
        )
    # Every engine computes in float32.
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        text, right = compare([WORKLOADS[x] for x in names] or GROUPS["chains"], "cuda", "cuda")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n\n{text}")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
