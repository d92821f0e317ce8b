"""Compile the graphs of any frontend under the options that concern none of them."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tenfuse.api.model import Model
from tenfuse.api.state_names import Patterns, check_replaces, paired
from tenfuse.api.variants import (
    Build,
    Case,
    Make,
    Needs,
    Ports,
    Unbuildable,
    Variant,
    Variants,
    settled,
)
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, UnsupportedError
from tenfuse.base.options import Options
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.executable import Resources
from tenfuse.runtime.pool import pool_built_meanwhile
from tenfuse.runtime.weights import settle_weights
from tenfuse.system.progress import announce, show_progress
from tenfuse.system.target import (
    Cpu,
    Target,
    host_target,
    least_target,
    named_target,
    usable_targets,
)

if TYPE_CHECKING:
    from tenfuse.ir.graph import Graph

# (general, inputs whose shapes are fixed, inputs that are constants) -> graph
Recipe = Callable[[bool, Mapping[str, Shape], Mapping[str, Array]], "Graph"]

_QUIET_SECONDS = 2.0


@dataclass(frozen=True)
class Settings:
    options: Options
    targets: tuple[Target, ...]
    state: Patterns = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A function that was pickled for instructions that are missing here does without."""
        vars(self).update(state)
        if all(isinstance(x, Cpu) and x.name not in usable_targets() for x in self.targets):
            vars(self).update(targets=(host_target(),))

    @staticmethod
    def of(given: Mapping[str, Any]) -> Settings:
        defaults = {"target": "cpu", "cpu": "native", **asdict(Options())}
        if unknown := [name for name in given if name not in defaults]:
            known = ", ".join(defaults)
            raise InputError(f"there is no option {unknown[0]!r} here; choose from {known}")
        chosen = defaults | dict(given)
        targets = chosen_targets(chosen.pop("target"), chosen.pop("cpu"))
        return Settings(Options(**chosen), targets)

    def compile(self, recipe: Recipe) -> Model:
        """The model keeps `recipe` if a call may need another variant."""
        return self.model(partial(self.build, recipe))

    def build(self, recipe: Recipe, case: Case, values: Mapping[str, Array]) -> tuple[Build, ...]:
        with show_progress(sys.stderr, _QUIET_SECONDS), pool_built_meanwhile():
            announce("import graph")
            graph = _graph(recipe, case, values)
            state = self._paired(_ports(graph)) if self.state else {}
            builds = [_build(graph, target, self.options, state) for target in self.targets]
        # One that makes no use of its processor's matrix unit has the name of a lesser kind.
        return tuple({build.cpu: build for build in builds}.values())

    def model(self, make: Make, declare: Callable[[], Ports] | None = None) -> Model:
        """`declare` is asked only if no graph can be built before a call gives shapes or values."""
        resources = Resources(self.options.threads, self.options.workspace_limit)
        try:
            first = Variant(settled(make(Case(), {})), resources)
        except Unbuildable as lack:
            if declare is None:
                raise
            needs = dict.fromkeys((False, True), lack.needs)
            ports = declare()
            return Model(Variants(make, ports, resources, needs, state=self._paired(ports)))
        ports = Ports.of(first.best.artifact)
        variants = Variants(make if first.assumes else _no_other, ports, resources)
        variants.state = self._paired(ports)
        variants.made[Case()] = first
        if first.runnable:
            _ = first.executable  # so that the first call builds no pool, and cannot fail to load
        return Model(variants)

    def _paired(self, ports: Ports) -> dict[str, str]:
        inputs, outputs = ({x.name: x for x in side} for side in (ports.inputs, ports.outputs))
        pairs = paired(self.state, list(inputs), list(outputs))
        for old, new in pairs.items():
            check_replaces(inputs[old], outputs[new])
        return pairs


def _no_other(case: Case, values: Mapping[str, Array]) -> tuple[Build, ...]:
    raise UnsupportedError("a program that assumes nothing has one variant")


def chosen_targets(target: str, cpu: str | Sequence[str]) -> tuple[Target, ...]:
    if target != "cpu":
        from tenfuse.runtime.gpu.device import gpu_target

        return (gpu_target(target),)
    names = [cpu] if isinstance(cpu, str) else cpu
    if not (isinstance(names, Sequence) and names and all(isinstance(x, str) for x in names)):
        raise InputError(f"cpu must be a name such as 'x86-64-v3' or a list of names, not {cpu!r}")
    targets = [host_target() if name == "native" else named_target(name) for name in names]
    return tuple({each.name: each for each in targets}.values())


def _graph(recipe: Recipe, case: Case, values: Mapping[str, Array]) -> Graph:
    from tenfuse.frontends.known import NeedsShapes, NeedsValues

    shapes = {name: shape for name, shape in case.shapes if name not in values}
    try:
        return recipe(case.general, shapes, values)
    except (NeedsShapes, NeedsValues) as lack:
        names = frozenset(lack.names)
        needs = Needs(names, names if isinstance(lack, NeedsValues) else frozenset())
        raise Unbuildable(str(lack), needs) from None


def _ports(graph: Graph) -> Ports:
    from tenfuse.host.artifacts import describe_port

    signature = graph.signature
    sides = signature.fed, signature.outputs
    inputs, outputs = (tuple(describe_port(x, signature) for x in side) for side in sides)
    return Ports(inputs, outputs, {})


def _build(graph: Graph, target: Target, options: Options, state: Mapping[str, str]) -> Build:
    """Only plain data is kept, so the IR and the weights that were packed can go."""
    from tenfuse.pipeline import compile_graph

    compiled = compile_graph(graph, target, options, state)
    # The build cache may drop the library before the model is first run or saved.
    artifact = replace(settle_weights(compiled.artifact), library=compiled.artifact.code())
    features = {x for kernel in compiled.linked.kernels for x in kernel.features}
    cpu = least_target(target.host, features).name
    return Build(cpu, artifact, json.dumps(compiled.description).encode())
