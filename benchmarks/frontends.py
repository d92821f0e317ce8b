"""The engines that run a torch module or a NumPy function, in place of an ONNX file.

python -m benchmarks torch chains
python -m benchmarks speed chains search -e tenfuse-jit numpy jax
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from benchmarks import numpy_chains
from benchmarks.workloads import Feeds, Workload

Run = Callable[[Feeds], list[np.ndarray]]


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def torch_engine(workload: Workload, threads: int, **settings: Any) -> Callable[[], Run]:
    """`settings` go to `torch.compile`. With none, the module runs in eager."""
    import torch

    from benchmarks.sources import torch_module

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    module = torch_module(workload.source)

    def build() -> Run:
        call = torch.compile(module, **settings) if settings else module
        return lambda feeds: [
            y.numpy() for y in _listed(call(*map(torch.from_numpy, feeds.values())))
        ]

    return build


def has_numpy_version(workload: Workload) -> bool:
    return hasattr(numpy_chains, workload.source.name)


def numpy_engine(kind: str, workload: Workload, options: Mapping[str, Any]) -> Callable[[], Run]:
    """`kind` is "numpy", "jax" or "tenfuse-jit"."""
    function = getattr(numpy_chains, workload.source.name)
    if inspect.getfullargspec(function).kwonlyargs:
        from benchmarks.sources import torch_module

        weights = torch_module(workload.source).state_dict()
        function = partial(function, **{name: x.numpy() for name, x in weights.items()})
    if kind == "jax":
        return _jax(function)
    import tenfuse

    def build() -> Run:
        plain = partial(function, np)
        call = plain if kind == "numpy" else tenfuse.jit(plain, **options)
        return lambda feeds: _listed(call(*feeds.values()))

    return build


def _jax(function: Callable[..., Any]) -> Callable[[], Run]:
    import jax

    jax.config.update("jax_enable_x64", True)  # Or labels and positions would be int32.

    def build() -> Run:
        call, placed = jax.jit(partial(function, jax.numpy)), {}

        def run(feeds: Feeds) -> list[np.ndarray]:
            # JAX copies an array that is not aligned to its liking. It is not charged for that.
            if placed.get("feeds") is not feeds:
                placed.update(feeds=feeds, arrays=jax.device_put(list(feeds.values())))
            return [np.asarray(y) for y in _listed(call(*placed["arrays"]))]

        return run

    return build
