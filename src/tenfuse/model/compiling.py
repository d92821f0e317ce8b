"""From a source to a model: `compile` for ONNX, and `compile_recipe` for any frontend."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfuse.artifact import TensorInfo
from tenfuse.dtypes import Array
from tenfuse.errors import InputError, UnsupportedError
from tenfuse.model.model import Model
from tenfuse.model.variants import Build, Case, Needs, Unbuildable, Variant, Variants
from tenfuse.options import Dim, Options
from tenfuse.runtime.arguments import Shape
from tenfuse.runtime.executable import Resources
from tenfuse.target import Target, host_target, named_target

if TYPE_CHECKING:
    from tenfuse.ir.graph import Graph

# (general, inputs whose shapes are fixed, inputs that are constants) -> graph
Recipe = Callable[[bool, Mapping[str, Shape], Mapping[str, Array]], "Graph"]
# The inputs, the outputs and the typical shapes.
Ports = tuple[tuple[TensorInfo, ...], tuple[TensorInfo, ...], Mapping[str, Shape]]


def compile(
    source: Any,
    *,
    shapes: Mapping[str, Sequence[int | str | Dim | None]] | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, Any] | None = None,
    target: str = "cpu",
    cpu: str | Sequence[str] = "native",
    fusion: str = Options.fusion,
    memory: str = Options.memory,
    threads: int | None = None,
    max_ops: int | None = None,
    scratch_limit: int | None = None,
    workspace_limit: int | None = None,
) -> Model:
    """Compile an ONNX model, given as a path, as bytes or as an `onnx.ModelProto`.

    shapes: each input's dims. A number fixes a dim; a name or a `Dim` leaves it free.
    outputs: keep only these values, inner ones too.
    constants: turn these inputs into constants.
    cpu: "native", a kind of processor such as "x86-64-v3", or several for `save` to carry.
    fusion, memory: how operators join into kernels, and how buffers share bytes.
    threads: how many one call may use.
    max_ops: the most source operators in one kernel.
    scratch_limit: the bytes that one tile may use.
    workspace_limit: the bytes that all calls in flight may use together.
    """
    from tenfuse.model.onnx_recipe import OnnxRecipe

    options = Options(fusion, memory, threads, max_ops, scratch_limit, workspace_limit)
    recipe = OnnxRecipe(source, shapes, outputs, constants)
    model = compile_recipe(recipe, options, target=target, cpu=cpu, declare=recipe.declare)
    if model._first is None or model._first.assumes:
        recipe.keep()
    return model


def compile_recipe(
    recipe: Recipe,
    options: Options,
    *,
    target: str = "cpu",
    cpu: str | Sequence[str] = "native",
    declare: Callable[[], Ports] | None = None,
) -> Model:
    """The model keeps `recipe` if a call may need another variant.

    `declare` is asked only if the graph cannot be built before a call gives shapes or values.
    """
    if target != "cpu":
        raise InputError(f"target must be 'cpu', not {target!r}")
    targets = _targets(cpu)
    resources = Resources(options.threads, options.workspace_limit)

    def make(case: Case, values: Mapping[str, Array]) -> tuple[Build, ...]:
        graph = _graph(recipe, case, values)
        return tuple(_build(graph, each, options) for each in targets)

    try:
        first = Variant(make(Case(), {}), resources)
    except Unbuildable as lack:
        if declare is None:
            raise
        inputs, outputs, typical = declare()
        needs = dict.fromkeys((False, True), lack.needs)
        return Model(Variants(make, inputs, resources, needs), outputs, typical)
    artifact = first.best.artifact
    variants = Variants(make if first.assumes else _no_other, artifact.inputs, resources)
    variants.made[Case()] = first
    return Model(variants, artifact.outputs, artifact.typical_shapes)


def _no_other(case: Case, values: Mapping[str, Array]) -> tuple[Build, ...]:
    raise UnsupportedError("a program that assumes nothing has one variant")


def _targets(cpu: str | Sequence[str]) -> list[Target]:
    names = [cpu] if isinstance(cpu, str) else cpu
    if not (isinstance(names, Sequence) and names and all(isinstance(x, str) for x in names)):
        raise InputError(f"cpu must be a name such as 'x86-64-v3' or a list of names, not {cpu!r}")
    targets = [host_target() if name == "native" else named_target(name) for name in names]
    return list({target.name: target for target in targets}.values())


def _graph(recipe: Recipe, case: Case, values: Mapping[str, Array]) -> Graph:
    from tenfuse.frontends.known import NeedsShapes, NeedsValues

    shapes = {name: shape for name, shape in case.shapes if name not in values}
    try:
        return recipe(case.general, shapes, values)
    except (NeedsShapes, NeedsValues) as lack:
        names = frozenset(lack.names)
        needs = Needs(names, names if isinstance(lack, NeedsValues) else frozenset())
        raise Unbuildable(str(lack), needs) from None


def _build(graph: Graph, target: Target, options: Options) -> Build:
    from tenfuse.pipeline import compile_graph

    compiled = compile_graph(graph, target, options)
    # A report needs only the sizes of the plain weights.
    constants = compiled.program.constants
    assert isinstance(constants, dict)
    for name, array in constants.items():
        constants[name] = np.broadcast_to(np.zeros((), array.dtype), array.shape)
    # The build cache may drop the library before the model is first run or saved.
    artifact = replace(compiled.artifact, library=compiled.artifact.code())

    @cache
    def describe() -> Mapping[str, Any]:
        from tenfuse.report.describe import describe

        return describe(compiled)

    return Build(target.name, artifact, describe)
