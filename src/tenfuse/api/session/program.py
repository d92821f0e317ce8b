"""The model behind a session, and the others that some feeds need.

A feed that overrides an initializer, or that is a sequence or an optional, changes what the
model's inputs are. Each such arrangement is compiled when a call first has it.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenfuse.api.compiling import compile
from tenfuse.api.interface import Declared, Dims, Interface
from tenfuse.api.model import Model, _unpickle, load
from tenfuse.api.onnx_source import OnnxSource
from tenfuse.api.session.exceptions import failure, refusal
from tenfuse.api.session.metadata import interface_of
from tenfuse.api.session.options import entry, overrides
from tenfuse.api.session.values import element_of, unwrapped
from tenfuse.base.dtypes import Array
from tenfuse.base.errors import InputError, ModelError
from tenfuse.runtime.archive import MAGIC, is_archive

_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass
class Program:
    """It has no `model` if it takes sequences or optionals, and a `source` if it may compile."""

    interface: Interface
    model: Model | None
    shapes: dict[str, Dims] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    threads: int | None = None
    source: OnnxSource | None = None
    others: dict[object, Model] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Arrays of just these names and ranks go straight to `model`.
        self.ranks = {x.name: len(x.shape) for x in self.model.inputs} if self.model else {}

    @staticmethod
    def open(given: Any, options: Any) -> Program:
        threads = options.intra_op_num_threads or None
        is_path = isinstance(given, str | os.PathLike)
        if is_path and not os.path.exists(given):
            message = f"cannot read {os.fspath(given)}: No such file or directory. Check the path."
            raise failure(ModelError, message, "NoSuchFile")
        if is_path and is_archive(given):
            return Program._saved(load(given, threads=threads), options)
        if isinstance(given, bytes) and given.startswith(MAGIC):
            return Program._saved(_unpickle(given, threads, None), options)
        return Program._from_onnx(given, options, threads)

    @staticmethod
    def _saved(model: Model, options: Any) -> Program:
        if getattr(options, "_initializers", None) or getattr(
            options, "optimized_model_filepath", ""
        ):
            raise InputError("a saved model has no graph to change or to write. Give the ONNX file")
        interface = interface_of(model)
        return Program(interface, model, overrides(options, interface, None)[0])

    @staticmethod
    def _from_onnx(given: Any, options: Any, threads: int | None) -> Program:
        import onnx

        from tenfuse.frontends.onnx.flattening import takes_containers
        from tenfuse.frontends.onnx.model_file import ModelFile

        source = OnnxSource(given)
        proto = ModelFile(source.read()).proto
        if isinstance(given, bytes) and (folder := entry(options, "session", _WEIGHTS_FOLDER)):
            onnx.load_external_data_for_model(whole := _whole(given), folder)
            source = OnnxSource(whole)
        interface = Interface.of(proto)
        program = Program(interface, None, *overrides(options, interface, proto.graph), threads)
        if path := getattr(options, "optimized_model_filepath", ""):
            _write_graph(_whole(source.read()), path)
        if not takes_containers(proto):
            program.model = program._compile(source.read(), program._named_by_arm(proto.graph))
            program.__post_init__()
        if interface.overridable or not program.model:
            source.keep()
            program.source = source
        return program

    def arranged(self, feeds: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
        """The model for feeds of any form that onnxruntime takes, and them as that takes them."""
        interface = self.interface
        ports = {port.name: port for port in (*interface.inputs, *interface.overridable)}
        given = {name: x for name, value in feeds.items() if (x := unwrapped(value)) is not None}
        if unknown := [name for name in given if name not in ports]:
            names = ", ".join(repr(port.name) for port in interface.inputs)
            raise InputError(f"the model has no input {unknown[0]!r}; it has {names or 'none'}")
        taken = self.ranks if self.model else ports
        for port in interface.inputs:
            if port.name in given or port.name not in taken or port.type.startswith("optional"):
                continue
            if port.name not in feeds:
                raise refusal(
                    f"the input {port.name!r} is missing", "ValueError", "InvalidArgument"
                )
            if port.name not in interface.unread:
                raise InputError(f"the input {port.name!r} is None, but the model reads it")
            given[port.name] = self._stand_in(port, given)
        given = {name: _as_declared(x, ports[name]) for name, x in given.items()}
        if self.model and given.keys() == self.ranks.keys():
            return self.model, given
        return self._other(given)

    def _stand_in(self, port: Declared, given: Mapping[str, Any]) -> Array:
        """For an input that nothing reads. Its named dims agree with the other inputs'."""
        sizes = {
            dim: size
            for other in self.interface.inputs
            for dim, size in zip(
                other.shape or (), getattr(given.get(other.name), "shape", ()), strict=False
            )
        }
        dims = self.shapes.get(port.name, port.shape) or ()
        shape = [dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in dims]
        return np.zeros(shape, element_of(port.type))

    def _other(self, given: dict[str, Any]) -> tuple[Model, dict[str, Any]]:
        if self.source is None:
            fixed = min(given.keys() - self.ranks.keys())
            raise InputError(f"{fixed!r} is a constant of the saved model, and cannot be fed")
        plain = {x.name for x in self.interface.inputs if x.type.startswith("tensor")}
        flat: dict[str, Any] = {}
        for name, value in given.items():
            items = enumerate(value) if isinstance(value, list) else [(None, value)]
            flat |= {name if n is None else f"{name}[{n}]": np.asarray(x) for n, x in items}
        ranks = {name: x.ndim for name, x in flat.items() if name not in plain}
        if (key := (frozenset(given), frozenset(ranks.items()))) not in self.others:
            from tenfuse.frontends.onnx.flattening import flatten_model

            source = self.source.read()
            source = source if self.model else flatten_model(_whole(source), given)
            declared = {x.name: x.shape for x in self.interface.overridable}
            shapes: dict[str, Dims] = {
                name: declared.get(name) or [f"{name}[{axis}]" for axis in range(rank)]
                for name, rank in ranks.items()
            }
            self.others[key] = self._compile(source, shapes)
        return self.others[key], flat

    def _named_by_arm(self, graph: Any) -> dict[str, Dims]:
        """The inputs' shapes, with other names for those that only one arm of a branch reads.

        A call that takes the other arm feeds them placeholders, as a merged decoder's first step
        does its cache. Under the declared names that would take the slower general variant.
        """
        from tenfuse.frontends.onnx.structure import lone_arms

        arms = lone_arms(graph)
        if not any(port.name in arms for port in self.interface.inputs):
            return {}
        return {
            port.name: [
                f"{dim} in {arms[port.name]}" if isinstance(dim, str) and port.name in arms else dim
                for dim in self.shapes.get(port.name, port.shape)
            ]
            for port in self.interface.inputs
            if port.shape
        }

    def _compile(self, source: Any, shapes: Mapping[str, Dims]) -> Model:
        constants = {name: x for name, x in self.constants.items() if name not in shapes}
        return compile(
            source,
            shapes={**self.shapes, **shapes} or None,
            constants=constants or None,
            threads=self.threads,
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"source": self.source and self.source.read()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, source=state["source"] and OnnxSource(state["source"]))


def _as_declared(value: Any, port: Declared) -> Any:
    """A list takes on the declared type, and a scalar may have any shape of one element."""
    dtype = element_of(port.type)
    try:
        if "seq(" in port.type:
            return [
                np.asarray(x, dtype if isinstance(x, list) else None) for x in map(unwrapped, value)
            ]
        value = np.array(value, dtype) if isinstance(value, list | float) else value
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"the input {port.name!r} is no {port.type}: {error}") from error
    is_one = isinstance(value, np.ndarray) and value.size == 1
    return value.reshape(()) if is_one and port.shape == [] else value


def _whole(source: Any) -> Any:
    """The ONNX model with all its weights."""
    import onnx

    if isinstance(source, onnx.ModelProto):
        return source
    is_path = isinstance(source, str | os.PathLike)
    return onnx.load(source, format="protobuf") if is_path else onnx.load_from_string(bytes(source))


def _write_graph(model: Any, path: str) -> None:
    """Tools ask for the optimized graph in order to read it. Unchanged, it means the same."""
    import onnx

    if path.endswith(".ort"):
        raise InputError(f"cannot write {path}: only onnxruntime has that format. Name it .onnx")
    apart = model.ByteSize() > onnx.checker.MAXIMUM_PROTOBUF
    location = f"{os.path.basename(path)}.data"
    onnx.save(model, path, "protobuf", save_as_external_data=apart, location=location)
