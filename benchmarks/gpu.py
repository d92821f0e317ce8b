"""Race tenfuse's CUDA kernels against PyTorch, eager and compiled, on an NVIDIA card.

    python -m benchmarks.gpu                      the nine chains
    python -m benchmarks.gpu psum seeded          any workloads or groups that have a torch module
    python -m benchmarks.gpu memory               prefix sums under each `memory=`

Inputs and outputs stay on the device. Each call is waited for, but for the last ratio: there calls
queue up, which hides the host's time. The engines take turns, and a ratio is the median of the
paired ones. The exit status is 1 if an engine failed or gave wrong outputs.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import onnx.parser
import torch

import tenfuse
from benchmarks.files import onnx_path
from benchmarks.race import relative_error, speedup
from benchmarks.sources import torch_module
from benchmarks.workloads import GROUPS, SEEDED, WORKLOADS, Workload

ROUNDS, BURST_SECONDS, QUEUED = 21, 0.03, 10
PEERS = ("eager", "compiled")
# From rows of which many fit in a multiprocessor's shared memory, to those of which one does.
SCAN_SHAPES = ((8192, 2048), (2048, 8192), (1024, 24_000), (528, 48_000))
_RATIOS = ("vs eager", "vs compiled", "and queued")

Engine = Callable[[], Sequence[torch.Tensor]]


def engines(workload: Workload, device: str, target: str) -> dict[str, Engine]:
    """On the CPU device, torch's tensors are NumPy arrays to tenfuse."""
    feeds = {name: torch.from_numpy(x).to(device) for name, x in workload.feeds().items()}
    model = tenfuse.compile(
        onnx_path(workload.source.name), shapes=workload.shapes(), target=target
    )
    module = torch_module(workload.source).to(device)
    compiled = torch.compile(module, dynamic=False)

    def call(function: Callable[..., object]) -> Sequence[torch.Tensor]:
        outputs = function(*feeds.values())
        return outputs if isinstance(outputs, tuple) else (outputs,)

    return {
        "eager": lambda: call(module),
        "compiled": lambda: call(compiled),
        "tenfuse": lambda: [torch.from_dlpack(x) for x in model.run(feeds).values()],
    }


def race(
    contestants: Mapping[str, Callable[[], object]], wait: Callable[[], None], queued: int
) -> dict[str, list[float]]:
    """The seconds of a call in each round, with a wait after every `queued` calls."""
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(ROUNDS):
        for name, engine in contestants.items():
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < BURST_SECONDS or not calls:
                for _ in range(queued):
                    engine()
                wait()
                calls += queued
            seconds[name].append(elapsed / calls)
    return seconds


def compare(workloads: Sequence[Workload], device: str, target: str) -> bool:
    """Prints each row once it is known. Whether every engine was right."""
    _print("workload", *(f"{x} ms" for x in (*PEERS, "tenfuse")), *_RATIOS)
    speedups: list[list[float]] = []
    wait = getattr(torch, device).synchronize
    for workload in workloads:
        try:
            contestants = engines(workload, device, target)
            outputs = {name: [x.cpu().numpy() for x in run()] for name, run in contestants.items()}
        except Exception as error:  # The others are still worth the card's time.
            traceback.print_exc()
            _print(f"{workload.name}: {type(error).__name__}")
            continue
        errors = {name: relative_error(x, outputs["eager"]) for name, x in outputs.items()}
        if wrong := [
            f"{x} by {e:.0e}" for x, e in errors.items() if not e <= workload.source.tolerance
        ]:
            _print(f"{workload.name}: wrong: {', '.join(wrong)}")
            continue
        alone, queued = (race(contestants, wait, count) for count in (1, QUEUED))
        pairs = (alone, "eager"), (alone, "compiled"), (queued, "compiled")
        speedups.append([speedup(x["tenfuse"], x[peer]) for x, peer in pairs])
        times = (f"{statistics.median(x) * 1e3:.3f}" for x in alone.values())
        _print(workload.name, *times, *(f"{x:.2f}" for x in speedups[-1]))
    if speedups:
        means = map(statistics.geometric_mean, zip(*speedups, strict=True))
        _print("geometric mean", "", "", "", *(f"{x:.2f}" for x in means))
    return len(speedups) == len(workloads)


def compare_memory(device: str, target: str) -> bool:
    """What each way of planning shared memory does to six prefix sums, forward and back in turn."""
    _print("rows x length", "memory", "kernels", "shared bytes", "ms")
    names, right = ["x", *"abcde", "y"], True
    nodes = (f"{names[n + 1]} = CumSum<reverse = {n % 2}>({names[n]}, one)" for n in range(6))
    source = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 18]> sums (int32[?, ?] x) => (int32[?, ?] y) '
        f"<int64 one = {{1}}> {{ {' '.join(nodes)} }}"
    )
    for shape in SCAN_SHAPES:
        seeded = torch.Generator().manual_seed(0)
        expected = x = torch.randint(1000, shape, generator=seeded, dtype=torch.int32).to(device)
        for _ in range(6):
            expected = expected.cumsum(1, dtype=torch.int32).flip(1)
        models = {
            mode: tenfuse.compile(source, shapes={"x": shape}, target=target, memory=mode)
            for mode in ("none", "color", "pack")
        }
        calls = {mode: partial(model.run, {"x": x}) for mode, model in models.items()}
        seconds = race(calls, getattr(torch, device).synchronize, QUEUED)
        for mode, model in models.items():
            kernels = model.explain().kernels
            right &= (same := torch.equal(torch.from_dlpack(calls[mode]()["y"]), expected))
            taken = f"{statistics.median(seconds[mode]) * 1e3:.3f}" if same else "wrong"
            shared = max(kernel.scratch_bytes for kernel in kernels)
            _print("{} x {}".format(*shape), mode, len(kernels), shared, taken)
    return right


def _print(name: str, *cells: object) -> None:
    print(f"{name:<24}", *(f"{x:>12}" for x in cells), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=["chains"])
    parser.add_argument("--prepare", action="store_true", help="only fill the compilers' caches")
    arguments = parser.parse_args()
    known = (
        {name: (x,) for name, x in WORKLOADS.items()} | GROUPS | {"seeded": SEEDED, "memory": ()}
    )
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"{unknown[0]!r} is none of {', '.join(known)}")
    if not torch.cuda.is_available():
        parser.error(
            "torch finds no CUDA device. This needs an NVIDIA card and a CUDA build of torch"
        )
    torch.backends.cudnn.allow_tf32 = False  # Every engine computes in float32.
    torch.set_grad_enabled(False)
    workloads = [x for name in arguments.names for x in known[name]]
    if arguments.prepare:
        for workload in workloads:
            engines(workload, "cuda", "cuda")["compiled"]()
        return 0
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    right = not workloads or compare(workloads, "cuda", "cuda")
    return int(not (("memory" not in arguments.names or compare_memory("cuda", "cuda")) and right))


if __name__ == "__main__":
    sys.exit(main())
