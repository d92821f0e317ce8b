"""Run a function on stand-ins for one call's arguments, and keep the graph that it made.

Every size but 0 and 1 is free. If the function cannot be traced so, it is traced for these very
sizes, which also puts each mistake at the line that makes it.
"""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import Error, InputError, ModelError, UnsupportedError
from tenfuse.base.options import Dim
from tenfuse.frontends.builder import DimSpec, Tensor
from tenfuse.frontends.given import given_dims
from tenfuse.frontends.numpy import (
    indexing,
    numerics,
    products,
    reductions,
    shapes,
    statistics,
    trees,
    ufuncs,
)
from tenfuse.frontends.numpy.array import TracedArray, lift
from tenfuse.frontends.numpy.trace import Formula, Number, Trace, Values, is_library
from tenfuse.ir.graph import Graph

# Importing these fills the registry.
_IMPLEMENTATIONS = (indexing, numerics, products, reductions, shapes, statistics, ufuncs)

Arguments = Mapping[str, Any]
# One of the function's results, from a call's outputs, its arrays, and its sizes and numbers.
Result = Callable[[Mapping[str, Array], Arguments, Values], Any]

_tracing = ContextVar("tracing", default=False)


@dataclass(frozen=True, eq=False)
class Recording:
    """`written` names each argument that the function changes, which is also an output."""

    graph: Graph
    guards: Sequence[Formula]
    scalars: Mapping[str, tuple[Formula, DType]]
    layout: Hashable
    results: Sequence[Result]
    written: Sequence[str]
    # The arguments that were taken to be in row-major order.
    contiguous: Sequence[str]

    def values_for(self, arguments: Arguments) -> Values | None:
        """The call's sizes and numbers, if the recording is right for it."""
        values: dict[Any, Any] = {name: x for name, x in arguments.items() if is_number(x)}
        signature = self.graph.signature
        if not all(arguments[name].flags.c_contiguous for name in self.contiguous):
            return None
        for port in signature.inputs:
            shape = () if port.name in self.scalars else arguments[port.name].shape
            for dim, size in zip(port.shape, shape, strict=True):
                if size != (values.setdefault(dim.variable, size) if dim.variable else dim.value):
                    return None
        try:
            checked = all(check.test.evaluate(values) for check in signature.checks)
            return values if checked and all(guard(values) for guard in self.guards) else None
        except ArithmeticError:
            return None

    def scalar_feeds(self, values: Values) -> dict[str, Array]:
        return {
            name: np.asarray(formula(values), dtype.numpy)
            for name, (formula, dtype) in self.scalars.items()
        }


def is_tracing() -> bool:
    return _tracing.get()


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.number | np.bool_)


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def record(
    function: Callable[[Sequence[Any]], Any],
    arguments: Arguments,
    declared: Mapping[str, Sequence[DimSpec]],
    varying: Collection[str],
) -> Recording:
    """`function` takes the values of `arguments`. The numbers named in `varying` stay free."""
    free = {
        name: _dims(name, x, declared.get(name)) for name, x in arguments.items() if is_array(x)
    }
    if unknown := [name for name in declared if name not in free]:
        raise InputError(f"shapes names {unknown[0]!r}, but the arrays are {', '.join(free)}")
    try:
        recording = _record(function, arguments, free, varying)
        if recording.values_for(arguments) is not None:
            return recording
    except Exception:  # If it is the function's own, it comes again below.
        pass
    try:
        return _record(function, arguments, {name: arguments[name].shape for name in free}, ())
    except Error as error:
        raise _at_users_line(error) from None


def _dims(name: str, array: Array, declared: Sequence[DimSpec] | None) -> list[DimSpec]:
    if declared is None:
        return [size if size < 2 else Dim("", typical=size) for size in array.shape]
    specs = [Dim(spec) if isinstance(spec, str) else spec for spec in given_dims(name, declared)]
    if len(specs) != array.ndim or not all(map(_admits, specs, array.shape)):
        raise InputError(f"{name!r} has the shape {array.shape}, but shapes declares {declared}")
    return [
        spec if isinstance(spec, int) else _with_typical(spec or Dim(""), size)
        for spec, size in zip(specs, array.shape, strict=True)
    ]


def _admits(spec: int | Dim | None, size: int) -> bool:
    return size <= (spec.max or size) if isinstance(spec, Dim) else spec in (None, size)


def _with_typical(dim: Dim, size: int) -> Dim:
    return replace(dim, typical=dim.typical or size or None)


def _record(
    function: Callable[[Sequence[Any]], Any],
    arguments: Arguments,
    dims: Mapping[str, Sequence[DimSpec]],
    varying: Collection[str],
) -> Recording:
    trace = Trace()
    trace.row_major = all(arguments[name].flags.c_contiguous for name in dims)
    stand_ins = dict(arguments)
    for name, value in arguments.items():
        if name in dims:
            stand_ins[name] = _stand_in(trace, name, value, dims[name])
        elif is_number(value):
            trace.values[name] = value
            number = Number(trace, itemgetter(name))
            stand_ins[name] = number if name in varying else number.pin()
    before = {name: stand_ins[name].tensor for name in dims}
    relies_on_order, token = trace.row_major, _tracing.set(True)
    try:
        returned = function(list(stand_ins.values()))
    except Exception as error:
        if trace.refusal is None or isinstance(error, Error):
            raise
        # NumPy has put an error of its own in its place.
        raise trace.refusal.with_traceback(error.__traceback__) from None
    finally:
        trace.finished = True
        _tracing.reset(token)
    if trace.refusal is not None:
        raise trace.refusal

    outputs = {n: x for n in dims if (x := stand_ins[n].tensor).node is not before[n].node}
    written, own = list(outputs), {id(stand_ins[name]): name for name in dims}
    leaves: list[Any] = []
    layout = trees.flatten(returned, leaves, lambda leaf: None)
    results = [
        _result(trace, name, leaf, own.get(id(leaf)), outputs)
        for name, leaf in zip(trees.paths(layout, "return"), leaves, strict=True)
    ]
    graph = trace.builder.finish(outputs)
    contiguous = list(dims) if relies_on_order and trace.wrote else []
    return Recording(graph, trace.guards, trace.scalars, layout, results, written, contiguous)


def _stand_in(trace: Trace, name: str, array: Array, dims: Sequence[DimSpec]) -> TracedArray:
    if isinstance(array, np.ma.MaskedArray | np.matrix):
        raise UnsupportedError(f"{name!r} is a {type(array).__name__}; pass a plain ndarray")
    tensor = trace.builder.input(name, DType.of(array.dtype), dims)
    for dim, size in zip(tensor.shape, array.shape, strict=True):
        if dim.variable and trace.values.setdefault(dim.variable, size) != size:
            raise InputError(f"the shape of {name!r} breaks the equalities that shapes declares")
    stand_in = TracedArray(trace, tensor)
    stand_in.is_scalar = isinstance(array, np.generic)
    return stand_in


def _result(
    trace: Trace, name: str, leaf: Any, argument: str | None, graph_outputs: dict[str, Tensor]
) -> Result:
    if argument is not None:
        return lambda outputs, arrays, values: arrays[argument]
    if isinstance(leaf, Number):
        formula = leaf.formula
        return lambda outputs, arrays, values: formula(values)
    if isinstance(leaf, TracedArray | np.ndarray):
        graph_outputs[name] = lift(trace, leaf).tensor
        if isinstance(leaf, np.generic):
            return lambda outputs, arrays, values: outputs[name][()]
        return lambda outputs, arrays, values: outputs[name]
    if leaf is None or np.isscalar(leaf) or isinstance(leaf, np.dtype):
        return lambda outputs, arrays, values: leaf
    raise UnsupportedError(
        f"a jit function cannot return a {type(leaf).__name__};"
        " return arrays and numbers, alone or in tuples, lists, dicts and dataclasses"
    )


def _at_users_line(error: Error) -> Error:
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame, line) for frame, line in frames if not is_library(frame.f_globals)]
    if not places:
        return error
    file, line = places[-1][0].f_code.co_filename, places[-1][1]
    text = linecache.getline(file, line).strip()
    kind = InputError if isinstance(error, ModelError) else type(error)
    kind = UnsupportedError if isinstance(error, UnsupportedError) else kind
    message = f"{file}:{line}: {error}" + (f"\n    {text}" if text else "")
    return kind(message).with_traceback(error.__traceback__)
