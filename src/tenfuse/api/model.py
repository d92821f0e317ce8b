"""A compiled model, whichever frontend or file it came from."""

from __future__ import annotations

import io
import json
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.api.saving import open_archive, read_variants, write_variants
from tenfuse.api.stream import Stream, run_with_state
from tenfuse.api.variants import Case, Ports, Variant, Variants
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError
from tenfuse.base.options import Options
from tenfuse.runtime import arguments
from tenfuse.runtime.archive import Archive, flat_bytes
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.artifact import TensorInfo
from tenfuse.runtime.blocks import Block
from tenfuse.runtime.executable import AssumptionFailed, Resources
from tenfuse.runtime.keys import Keys
from tenfuse.runtime.stopping import Stop
from tenfuse.system.files import atomic_write

if TYPE_CHECKING:
    from tenfuse.report import Report

Shapes = Mapping[str, Sequence[int]]

_PROFILE_SECONDS = 0.5
_PROFILE_CALLS = range(3, 200)


class Model:
    """Made by `tenfuse.compile` and `tenfuse.load`. Any number of threads may call it at once."""

    def __init__(self, variants: Variants) -> None:
        if not isinstance(variants, Variants):
            raise InputError("a Model is made by tenfuse.compile or tenfuse.load")
        self._variants, self._resources = variants, variants.resources
        self._first = variants.made.get(Case())
        self._keys = Keys()
        self._name = ""  # for reports
        # For a model that cannot run here: the same compiled for this processor.
        self._stand_in: Callable[[], Model] | None = None

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._variants.ports.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._variants.ports.outputs

    def run(
        self, feeds: Mapping[str, Any], out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """The outputs by name, owned by the caller. Those named in `out` fill the arrays there."""
        return self._run(self._keys.take(), feeds, out)

    def _run(
        self,
        key: int,
        feeds: Mapping[str, Any],
        out: Mapping[str, Array] | None = None,
        stop: Stop | None = None,
    ) -> dict[str, Array]:
        """Every attempt has the same key, or draws that break an assumption would be too rare."""
        if self._variants.state:
            return run_with_state(self._variants, feeds, out, None, key, stop)
        if self._first:
            try:
                return self._first.executable.run(feeds, out, None, key, stop)
            except AssumptionFailed:
                pass
        variant, remaining = self._for_feeds(feeds, general=self._first is not None)
        try:
            return variant.executable.run(remaining, out, None, key, stop)
        except AssumptionFailed:  # in an arm, a loop or after a computed size
            variant, remaining = self._for_feeds(feeds, general=True)
        return variant.executable.run(remaining, out, None, key, stop)

    def start(self, initial: Mapping[str, Any] | None = None) -> Stream:
        """A stream, which keeps the state that `compile` was given from call to call.

        It copies the `initial` arrays. A state that is left out is zeros, with no rows if it grows.
        """
        if not self._variants.state:
            raise InputError("the model has no state. Name it with state= when compiling")
        return Stream(self._variants, self._keys, initial)

    def workspace_bytes(self, shapes: Shapes | None = None) -> int:
        """What one call needs beside inputs, outputs and weights. Shapes left out are typical."""
        resolved = self._resolve_shapes(shapes)
        variant = self._for_shapes(resolved, {})
        if not variant.runnable:
            return self._report(variant, resolved).workspace_bytes
        return variant.executable.workspace_bytes(variant.with_hidden(resolved))

    def explain(self, shapes: Shapes | None = None) -> Report:
        """The kernels and the memory of one call. It prints as a table."""
        resolved = self._resolve_shapes(shapes)
        return self._report(self._for_shapes(resolved, {}), resolved)

    def release(self) -> None:
        """Give the workspace and the memory of dropped results back, until the next call."""
        self._resources.release()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `tenfuse.load`. A failure leaves what was there before."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"a model is saved to a path, not to {type(path).__name__}")
        with atomic_write(path) as file:
            write_variants(file, self._variants)

    def export_c(self, folder: str | os.PathLike[str], name: str = "model") -> None:
        """Write the model as C with a Makefile. A failure leaves the folder as it was."""
        self._export_c(folder, name, None)

    def _export_c(
        self, folder: str | os.PathLike[str], name: str, feeds: Mapping[str, Array] | None
    ) -> list[str]:
        """`feeds` are for `make check`. Returns the kinds of processor."""
        from tenfuse.export import check_name, export_c
        from tenfuse.export.stored_call import KEY

        check_name(name)
        builds = self._variants.exportable()
        model = self._stand_in() if self._stand_in else self
        export_c(builds, folder, name, partial(model._run, KEY), feeds)
        return list(builds)

    def __reduce__(self) -> tuple[Any, ...]:
        file, resources = io.BytesIO(), self._resources
        write_variants(file, self._variants)
        stored = file.getvalue(), resources.asked_threads, resources.workspaces.limit
        return _unpickle, stored, {"_name": self._name}

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{x.name}: {x.dtype}[{', '.join(map(str, x.shape))}]" for x in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<tenfuse.Model ({inputs}) -> ({outputs})>"

    def _resolve_shapes(self, shapes: Shapes | None) -> dict[str, Shape]:
        return arguments.complete_shapes(shapes, self.inputs, self._variants.ports.typical)

    def _report(self, variant: Variant, shapes: Mapping[str, Shape]) -> Report:
        from tenfuse.report import report_at

        slices, shapes = 1, variant.with_hidden(shapes)
        if variant.runnable:
            slices, shapes = variant.executable.slices(shapes)  # which refuses unsuitable shapes
        report = report_at(json.loads(variant.best.report), shapes, self._resources.threads)
        own = {x.name: report.shapes[x.name] for x in self.inputs if x.name in report.shapes}
        states = (x for x in self.inputs if x.name in self._variants.state)
        kept = sum(math.prod(own[x.name]) * x.dtype.itemsize for x in states)
        return replace(report, slices=slices, shapes=own, state_bytes=kept, _name=self._name)

    def _timed_report(self, feeds: Mapping[str, Any]) -> Report:
        """With each launch's median time."""
        from tenfuse.report import timed

        variant, remaining = self._for_feeds(feeds)
        runs: list[list[float]] = []
        deadline = time.perf_counter() + _PROFILE_SECONDS
        while len(runs) < _PROFILE_CALLS.start or (
            len(runs) < _PROFILE_CALLS.stop and time.perf_counter() < deadline
        ):
            runs.append([])
            if self._variants.state:
                run_with_state(self._variants, feeds, None, runs[-1], 0, None)
            else:
                variant.executable.run(remaining, None, runs[-1])
        seconds = np.median(runs, axis=0).tolist()
        shapes = {name: array.shape for name, array in remaining.items()}
        report = self._report(variant, shapes)
        # Launches after the last that ran are in an arm that was not taken.
        return timed(report, seconds + [0.0] * (len(report.kernels) - len(seconds)))

    def _for_feeds(
        self, feeds: Mapping[str, Any], general: bool = False
    ) -> tuple[Variant, dict[str, Array]]:
        """The variant, and the inputs that are not built into it."""
        arrays = self._variants.arrays(feeds, self.inputs)
        shapes = {name: x.shape for name, x in arrays.items()}
        select = partial(self._variants.select, True) if general else self._for_shapes
        variant = select(shapes, arrays)
        return variant, {
            port.name: arrays[port.name] for port in Ports.of(variant.best.artifact).inputs
        }

    def _for_shapes(self, shapes: Mapping[str, Shape], feeds: Mapping[str, Array]) -> Variant:
        variant = self._variants.select(False, shapes, feeds)
        try:
            if variant.assumes and variant.runnable:
                variant.executable.workspace_bytes(variant.with_hidden(shapes))
        except AssumptionFailed:
            return self._variants.select(True, shapes, feeds)
        return variant


def load(
    path: str | os.PathLike[str], *, threads: int | None = None, workspace_limit: int | None = None
) -> Model:
    """Open what `Model.save` wrote. It holds machine code, so trust it as you would a program."""
    options = Options(threads=threads, workspace_limit=workspace_limit)  # which checks them
    resources = Resources(options.threads, options.workspace_limit)
    model = Model(read_variants(open_archive(path), resources))
    model._name = os.path.basename(os.fsdecode(path))
    return model


def _unpickle(data: bytes, threads: int | None, workspace_limit: int | None) -> Model:
    """Stored pickles call this as `tenfuse._unpickle`, so its name and its arguments must stay."""
    aligned = Block(len(data)).bytes()
    aligned[:] = flat_bytes(data)
    archive = Archive(aligned, "the pickled model")
    return Model(read_variants(archive, Resources(threads, workspace_limit)))


_unpickle.__module__ = "tenfuse"
