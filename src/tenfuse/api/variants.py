"""Find the compiled variant of a program that can take a call, and make it if there is none.

The first variant assumes that dims of one name are equal and that none broadcasts as 1. A call that
breaks an assumption goes to the general variant. A program that cannot be built without some
input's value or shape gets a variant for each one that it meets.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, UnsupportedError
from tenfuse.runtime import arguments
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.artifact import Artifact, TensorInfo
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.runtime.weights import settle_weights
from tenfuse.system.target import usable_targets

_MOST_SPECIALIZED = 32


@dataclass(frozen=True)
class Case:
    """What one variant is made for. A value is given by its bytes, and has its shape listed."""

    general: bool = False
    shapes: tuple[tuple[str, Shape], ...] = ()
    values: tuple[tuple[str, bytes], ...] = ()


@dataclass(frozen=True)
class Needs:
    """The inputs whose shapes, and among those the ones whose values, a variant is made for."""

    shapes: frozenset[str] = frozenset()
    values: frozenset[str] = frozenset()

    def __or__(self, other: Needs) -> Needs:
        return Needs(self.shapes | other.shapes, self.values | other.values)


@dataclass(frozen=True)
class Ports:
    """`typical` has the shape of each input whose rank is known."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    typical: Mapping[str, Shape]

    @staticmethod
    def of(artifact: Artifact) -> Ports:
        """As the user knows them."""
        inputs, outputs = artifact.inputs, artifact.outputs
        if state := artifact.state:
            inputs = tuple(inputs[n] for n in state.inputs)
            outputs = tuple(outputs[n] for n in state.outputs)
        return Ports(inputs, outputs, artifact.typical_shapes)


class Unbuildable(UnsupportedError):
    def __init__(self, message: str, needs: Needs) -> None:
        super().__init__(message)
        self.needs = needs


@dataclass(frozen=True, eq=False)
class Build:
    """A variant for one kind of processor. `report` is the JSON that reports are made of.

    One that comes from a file has a built `pool`, and a `check` that its weights are intact.
    One that is made of an ONNX file has that file's `api.interface.Interface`, as JSON.
    """

    cpu: str
    artifact: Artifact
    report: bytes
    pool: bytes | None = None
    check: Callable[[], None] = lambda: None
    interface: bytes = b""


@dataclass(eq=False)
class Variant:
    builds: tuple[Build, ...]
    resources: Resources

    @cached_property
    def best(self) -> Build:
        """The fastest build that runs here, or else the first."""
        here = (build for cpu in usable_targets() for build in self.builds if build.cpu == cpu)
        return next(here, self.builds[0])

    @cached_property
    def executable(self) -> Executable:
        if not self.runnable:
            raise UnsupportedError(
                f"the model is built for {', '.join(build.cpu for build in self.builds)}, whose "
                f"instructions this processor lacks. Compile it with cpu={usable_targets()[0]!r}"
            )
        self.best.check()
        if self.best.artifact.device:
            from tenfuse.runtime.gpu.executable import GpuExecutable

            return GpuExecutable(self.best.artifact, self.resources, self.best.pool)
        return Executable(self.best.artifact, self.resources, self.best.pool)

    @cached_property
    def runnable(self) -> bool:
        return self.best.cpu in usable_targets()

    def with_hidden(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """Also those of the inputs that only a stream gives, at their typical sizes."""
        return {**self.best.artifact.typical_shapes, **shapes}

    @cached_property
    def assumes(self) -> bool:
        return any(fault.assumption for fault in self.best.artifact.faults)


def settled(builds: Iterable[Build]) -> tuple[Build, ...]:
    return tuple(
        Build(x.cpu, settle_weights(x.artifact), x.report, x.pool, interface=x.interface)
        for x in builds
    )


def _ranks(variant: Variant) -> list[int]:
    return [len(port.shape) for port in Ports.of(variant.best.artifact).outputs]


Make = Callable[[Case, Mapping[str, Array]], tuple[Build, ...]]


@dataclass(eq=False)
class Variants:
    """`make` gets a case and its values as arrays. It may raise `Unbuildable`.

    `state` has, for each state's input, the output that replaces it.
    """

    make: Make
    ports: Ports
    resources: Resources
    needs: dict[bool, Needs] = field(default_factory=lambda: {False: Needs(), True: Needs()})
    made: dict[Case, Variant] = field(default_factory=dict)
    state: Mapping[str, str] = field(default_factory=dict)
    # By process, since a fork may happen while another thread compiles.
    _locks: dict[int, threading.RLock] = field(default_factory=dict)

    def select(
        self, general: bool, shapes: Mapping[str, Shape], feeds: Mapping[str, Array]
    ) -> Variant:
        """`shapes` has every input. `feeds` is needed only by a program that depends on values."""
        while True:
            needs = self.needs[general]
            if missing := sorted(needs.values - feeds.keys()):
                raise InputError(
                    f"sizes depend on the values of {', '.join(map(repr, missing))}. "
                    "Give them in constants= when compiling"
                )
            case = Case(
                general,
                tuple((name, shapes[name]) for name in sorted(needs.shapes)),
                tuple((name, feeds[name].tobytes()) for name in sorted(needs.values)),
            )
            try:
                return self.made.get(case) or self._add(case)
            except Unbuildable as lack:
                if needs | lack.needs == needs or not lack.needs.shapes <= shapes.keys():
                    raise
                for kind in {general, True}:
                    self.needs[kind] |= lack.needs

    def arrays(self, feeds: Mapping[str, Any], ports: Sequence[TensorInfo]) -> dict[str, Array]:
        """The feeds, checked. Those on a GPU stay there unless `select` reads them."""
        arguments.check_names(feeds, ports, "input", all_needed=True)
        return {
            port.name: x
            if arguments.is_on_cuda(x := feeds[port.name])
            and port.name not in self.needs[True].values
            else arguments.as_input(x, port)
            for port in ports
        }

    def completed(self) -> dict[Case, Variant]:
        """The variants made so far, each with the general one that it may need."""
        made = dict(self.made)
        for case, variant in list(made.items()):
            if variant.assumes:
                general = replace(case, general=True)
                # Where there can be none, a call that needs it is told so.
                with suppress(Unbuildable, InputError):
                    made[general] = made.get(general) or self._add(general)
        return made

    def exportable(self) -> dict[str, list[Artifact]]:
        """For each cpu, the first variant and the general one that it may need."""
        if (first := self.made.get(Case())) is None:
            names = ", ".join(map(repr, sorted(self.needs[False].shapes)))
            raise InputError(
                f"the model is compiled anew for each shape or value of {names}, which exported C "
                "cannot do. Fix them with shapes= or constants="
            )
        if first.best.artifact.device:
            raise UnsupportedError("only a model for the CPU can be exported. Use target='cpu'")
        if not first.best.artifact.sources:
            raise UnsupportedError(
                "a loaded or unpickled model holds no C. Export what tenfuse.compile returns"
            )
        variants = [first]
        general = self.completed().get(Case(general=True))
        # The header gives each output one rank, which a squeeze of a free dim may change.
        if general and _ranks(general) == _ranks(first):
            variants.append(general)
        return {
            builds[0].cpu: [build.artifact for build in builds]
            for builds in zip(*(variant.builds for variant in variants), strict=True)
        }

    def _add(self, case: Case) -> Variant:
        ports, shapes = {port.name: port for port in self.ports.inputs}, dict(case.shapes)
        for name, shape in case.shapes:
            arguments.as_shape(shape, ports[name])
        values = {
            name: np.frombuffer(data, ports[name].dtype).reshape(shapes[name])
            for name, data in case.values
        }
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if variant := self.made.get(case):
                return variant
            builds = settled(self.make(case, values))
            self.made[case] = variant = Variant(builds, self.resources)
            # Each kind has its own bound, so that what saving adds pushes out no first variant.
            alike = [x for x in self.made if x.shapes and x.general == case.general]
            if len(alike) > _MOST_SPECIALIZED:
                del self.made[alike[0]]
            return variant
