"""From a model and the user's `shapes=`, `outputs=` and `constants=` to a graph."""

from __future__ import annotations

import difflib
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import onnx
from numpy.typing import ArrayLike

from tenfuse.base.errors import InputError, ModelError, UnsupportedError
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.given import given_outputs, require_dicts, require_names
from tenfuse.frontends.known import NeedsShapes
from tenfuse.frontends.onnx import ports
from tenfuse.frontends.onnx.labels import number_labels
from tenfuse.frontends.onnx.model_file import ModelFile, Source
from tenfuse.frontends.onnx.problems import Problem, Problems
from tenfuse.frontends.onnx.structure import needed_nodes
from tenfuse.frontends.onnx.translate import Mark, Scope, Translator, initializers, opsets_of
from tenfuse.frontends.onnx.values import NEEDS_LENGTH, OpenList, TensorList
from tenfuse.ir.graph import Graph


def import_onnx(
    source: Source | ModelFile,
    shapes: ports.Shapes | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    general: bool = False,
    state: Collection[str] = (),
) -> Graph:
    """With `outputs`, the inputs that those do not depend on are dropped.

    An output that is a sequence becomes `name[0]`, `name[1]` and so on. An initializer that is
    also listed as an input is a constant, unless `shapes` names it. `constants` replaces any.
    `state` names the inputs that a stream will keep.
    """
    result = _translate(source, shapes, outputs, constants, general, state)
    if isinstance(result, Problems):
        raise result.error()
    return result


def list_problems(
    source: Source | ModelFile,
    shapes: ports.Shapes | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
) -> list[Problem]:
    """All that keeps a valid model from being imported."""
    result = _translate(source, shapes, outputs, constants, general=False)
    return result.listed() if isinstance(result, Problems) else []


def _translate(
    source: Source | ModelFile,
    shapes: ports.Shapes | None,
    outputs: Sequence[str] | None,
    constants: Mapping[str, ArrayLike] | None,
    general: bool,
    state: Collection[str] = (),
) -> Graph | Problems:
    require_dicts(shapes, constants)
    file = source if isinstance(source, ModelFile) else ModelFile(source)
    try:
        return _build(file, shapes or {}, outputs, constants or {}, general, state)
    except ModelError:
        # The contradiction may lie in what was assumed, as when a free dim can only be 1.
        if not general:
            with suppress(ModelError):
                return _build(file, shapes or {}, outputs, constants or {}, True, state)
        raise


def _build(
    file: ModelFile,
    shapes: ports.Shapes,
    outputs: Sequence[str] | None,
    constants: Mapping[str, ArrayLike],
    general: bool,
    state: Collection[str],
) -> Graph | Problems:
    """Branches and sizes are left to run time, unless the model then cannot be compiled."""
    builder = Builder(general=general, state=state)
    result = _build_with(builder, file, shapes, outputs, constants)
    if isinstance(result, Problems) and builder.could_specialize:
        builder = Builder(general=general, specialize=True, state=state)
        return _build_with(builder, file, shapes, outputs, constants)
    return result


def _build_with(
    builder: Builder,
    file: ModelFile,
    shapes: ports.Shapes,
    outputs: Sequence[str] | None,
    constants: Mapping[str, ArrayLike],
) -> Graph | Problems:
    graph = file.proto.graph
    if not file.proto.opset_import:
        raise ModelError(
            f"{file.name} names no opset, so it is cut off or damaged. Fetch it again."
        )
    if not all(isinstance(port.name, str) for side in (graph.input, graph.output) for port in side):
        raise ModelError(f"{file.name} has a port whose name is not UTF-8. Export it again.")
    translator, wanted = Translator(file, builder), _wanted(graph, outputs)
    nodes, stored = number_labels(graph).nodes, initializers(graph)
    for node in nodes[len(graph.node) :]:
        del stored[node.output[0]]
    scope = Scope(ChainMap(stored), opsets_of(file.proto.opset_import))
    _add_inputs(translator, scope, shapes, constants, outputs and wanted)
    values = translator.run(nodes, scope, wanted)
    if values is None:
        return translator.problems
    for name in shapes.keys() - {port.name for port in graph.input}:
        ports.declare_computed(name, scope.names.get(name), shapes[name])
    results: dict[str, Tensor] = {}
    for name, value in zip(wanted, values, strict=True):
        if isinstance(value, TensorList):
            results |= {f"{name}[{position}]": item for position, item in enumerate(value.items)}
        elif isinstance(value, Tensor):
            results[name] = value
        elif isinstance(value, OpenList):
            translator.problems.add(UnsupportedError(f"the output {name!r}: {NEEDS_LENGTH}"))
            return translator.problems
    return builder.finish(results)


def _add_inputs(
    translator: Translator,
    scope: Scope,
    shapes: ports.Shapes,
    constants: Mapping[str, ArrayLike],
    only_for: Sequence[str] | None,
) -> None:
    graph, builder, names = translator.file.proto.graph, translator.builder, scope.names
    listed = {port.name: port for port in graph.input}
    in_order = sorted(listed, key=lambda name: name in names)
    computed = {name for node in graph.node for name in node.output} - listed.keys()
    require_names("shapes=", (name for name in shapes if name not in computed), in_order)
    stored = {x.name: x for x in graph.initializer if x.name in constants and x.name not in listed}
    require_names("constants=", (name for name in constants if name not in stored), in_order)
    for name, tensor in stored.items():
        port = onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
        names[name] = builder.constant(ports.constant_input(port, constants[name]))
    dims = ports.input_dims(graph.input, shapes)
    read = needed_nodes(graph.node, only_for, listed)[1] if only_for else listed
    for name, port in listed.items():
        try:
            if name in constants:
                names[name] = builder.constant(ports.constant_input(port, constants[name]))
            elif name in read and (name not in names or name in shapes):
                dtype = ports.declared_type(port)
                if (shape := dims[name]) is None:
                    raise NeedsShapes([name], "the rank of an input")
                names[name] = builder.input(name, dtype, shape)
        except UnsupportedError as error:
            translator.problems.add(error)
            names[name] = Mark.BLOCKED


def _wanted(graph: onnx.GraphProto, outputs: Sequence[str] | None) -> list[str]:
    if outputs is None:
        if not graph.output:
            raise ModelError("the model has no outputs. Name the values to keep with outputs=.")
        return [port.name for port in graph.output]
    listed = given_outputs(outputs)
    names = {name for node in graph.node for name in node.output if name}
    names.update(initializers(graph), (port.name for port in graph.input))
    for name in listed:
        if name not in names:
            close = difflib.get_close_matches(name, sorted(map(str, names)), n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InputError(f"outputs= names {name!r}, but the model has no such value.{hint}")
    return listed
