"""`tenfuse.compile`: from an ONNX model or a torch program to one that runs."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tenfuse.api.model import Model
from tenfuse.api.settings import Recipe, Settings, chosen_targets
from tenfuse.api.state_names import given_state
from tenfuse.api.variants import Build, Case
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError
from tenfuse.base.options import Dim, Options
from tenfuse.runtime.archive import is_archive
from tenfuse.system.target import default_threads, host_target


def compile(
    source: Any,
    *,
    shapes: Mapping[str, Sequence[int | str | Dim | None]] | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    target: str = "cpu",
    cpu: str | Sequence[str] = "native",
    fusion: str = Options.fusion,
    memory: str = Options.memory,
    threads: int | None = None,
    max_ops: int | None = None,
    scratch_limit: int | None = None,
    workspace_limit: int | None = None,
    precision: str | None = None,
) -> Model:
    """Compile an ONNX model (a path, bytes or an `onnx.ModelProto`) or a `torch.export` program.

    shapes: each input's dims. A number fixes a dim; a name or a `Dim` leaves it free.
    outputs: keep only these values, inner ones too.
    constants: turn these inputs into constants.
    state: for an input, the output that replaces it in a stream. One * stands for any text.
    target: "cpu", "cuda" or "opencl", or one of several devices, such as "cuda:1".
    cpu: "native", a kind of processor such as "x86-64-v3", or several for `save` to carry.
    fusion, memory: how operators join into kernels, and how buffers share bytes.
    threads: how many one call may use.
    max_ops: the most source operators in one kernel.
    scratch_limit: the bytes that one tile may use.
    workspace_limit: the bytes that all calls in flight may use together.
    precision: the narrowest type in which products may be taken.
    """
    from tenfuse.api.cache import cached_builds
    from tenfuse.api.onnx_recipe import OnnxRecipe

    options = Options(fusion, memory, threads, max_ops, scratch_limit, workspace_limit, precision)
    settings = Settings(options, chosen_targets(target, cpu), given_state(state))
    if isinstance(source, getattr(sys.modules.get("torch.export"), "ExportedProgram", ())):
        from tenfuse.frontends.torch.exported import ExportedRecipe

        exported = ExportedRecipe(source, shapes, outputs, constants)
        return _finish(settings.compile(exported), _module_name(source), settings, exported)
    recipe = OnnxRecipe(source, shapes, outputs, constants, settings.state)
    if recipe.source.path and is_archive(recipe.source.path):
        raise InputError(f"{source} is already compiled. Open it with tenfuse.load")

    def make(case: Case, values: Mapping[str, Array]) -> tuple[Build, ...]:
        def identity() -> object:
            program = recipe.identity()
            return program and (program, case, settings, options.threads or default_threads())

        def build() -> tuple[Build, ...]:
            builds = settings.build(recipe, case, values)
            return tuple(replace(x, interface=recipe.interface) for x in builds)

        return cached_builds(recipe.source.size, identity, recipe.weights_files, build)

    model = settings.model(make, recipe.declare)
    if model._first is None or model._first.assumes or not model._first.runnable:
        recipe.keep()
    name = source.graph.name if hasattr(source, "graph") else ""
    return _finish(model, name or os.path.basename(recipe.source.path or ""), settings, recipe)


def _module_name(program: Any) -> str:
    """A node lists the modules that it is in, the outermost first, each by its path and class."""
    stacks = (node.meta.get("nn_module_stack", {}).values() for node in program.graph.nodes)
    return next((str(kind).rpartition(".")[2] for stack in stacks for _, kind in stack), "")


def _finish(model: Model, name: str, settings: Settings, recipe: Recipe) -> Model:
    model._name = name
    if model._first and not model._first.runnable:
        model._stand_in = partial(replace(settings, targets=(host_target(),)).compile, recipe)
    return model
