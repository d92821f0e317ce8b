"""Run a function on stand-ins for one call's arguments, and keep the graph that it made.

Every size but 0 and 1 is free. If the function cannot be traced so, it is traced for these very
sizes, which also puts each mistake at the line that makes it. A number is free only if the function
then takes the same steps as with the real number, so that no result depends on earlier calls.
"""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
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
    binning,
    indexing,
    numerics,
    picking,
    products,
    reductions,
    shapes,
    statistics,
    trees,
    ufuncs,
)
from tenfuse.frontends.numpy.array import TracedArray, lift
from tenfuse.frontends.numpy.registry import COMPLEX, unsupported
from tenfuse.frontends.numpy.trace import Formula, Number, Trace, Traced, Values, is_library
from tenfuse.frontends.numpy.unrolling import TooManyOperators
from tenfuse.ir.control import Loop
from tenfuse.ir.graph import Constant, Graph, Primitive

# Importing these fills the registry.
_IMPLEMENTATIONS = (
    binning,
    indexing,
    numerics,
    picking,
    products,
    reductions,
    shapes,
    statistics,
    ufuncs,
)

Arguments = Mapping[str, Any]
# One of the function's results, from a call's outputs, its arrays, and its sizes and numbers.
Result = Callable[[Mapping[str, Array], Arguments, Values], Any]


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
    warnings: Sequence[str]

    def values_for(self, arguments: Arguments) -> Values | None:
        """The call's sizes and numbers, if the recording is right for it."""
        values: Values = {name: x for name, x in arguments.items() if is_number(x)}
        signature = self.graph.signature
        if not all(arguments[x].flags.c_contiguous for x in self.contiguous if x in arguments):
            return None
        for port in (port for port in signature.inputs if port.name in arguments):
            for dim, size in zip(port.shape, arguments[port.name].shape, strict=True):
                if size != (values.setdefault(dim.variable, size) if dim.variable else dim.value):
                    return None
        # Where a formula fails or a number does not fit, the function itself must decide.
        with suppress(ArithmeticError, ValueError, RecursionError):
            early = (x.test for x in signature.checks if x.test.variables <= values.keys())
            checked = all(test.evaluate(values) for test in early)
            if checked and all(guard(values) for guard in self.guards):
                self.scalar_feeds(values)
                return values
        return None

    def computes_as(self, other: Recording) -> bool:
        """Whether the compiled code of one serves the other."""
        return _same_graph(self.graph, other.graph)

    def scalar_feeds(self, values: Values) -> dict[str, Array]:
        return {
            name: np.asarray(formula(values), dtype.numpy)
            for name, (formula, dtype) in self.scalars.items()
        }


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
    dims: Mapping[str, Sequence[DimSpec]] = free
    try:
        if (found := _attempt(function, arguments, dims, ())) is None:
            dims = {name: arguments[name].shape for name in free}
            found = _record(function, arguments, dims, ())
    except Error as error:
        raise _at_users_line(error) from None
    general = _attempt(function, arguments, dims, varying) if varying else None
    return general[0] if general and _same_steps(found[1], general[1]) else found[0]


def _attempt(
    function: Callable[[Sequence[Any]], Any],
    arguments: Arguments,
    dims: Mapping[str, Sequence[DimSpec]],
    varying: Collection[str],
) -> tuple[Recording, Sequence[Any]] | None:
    try:
        found = _record(function, arguments, dims, varying)
        return None if found[0].values_for(arguments) is None else found
    except TooManyOperators:
        raise
    except Exception:  # If it is the function's own, it comes from a plainer trace too.
        return None


def _same_steps(first: Sequence[Any], second: Sequence[Any]) -> bool:
    def spelled(steps: Sequence[Any]) -> tuple[Hashable, list[Array]]:
        numbers: dict[int, int] = {}
        arrays: list[Array] = []

        def describe(leaf: Any) -> Hashable:
            if isinstance(leaf, Traced):
                return numbers.setdefault(id(leaf), len(numbers))
            if isinstance(leaf, slice):
                return trees.flatten((leaf.start, leaf.stop, leaf.step), [], describe)
            if isinstance(leaf, np.ndarray):
                arrays.append(leaf)
                return None
            return repr(leaf)

        return trees.flatten(steps, [], describe), arrays

    (ours, our_arrays), (theirs, their_arrays) = spelled(first), spelled(second)
    return ours == theirs and all(map(_same_bits, our_arrays, their_arrays))


def _same_graph(a: Graph, b: Graph) -> bool:
    def same_parts(ours: Primitive, theirs: Any) -> bool:
        """Those that the text leaves out."""
        if isinstance(ours, Loop):
            kinds = {(x.conditional, x.carried, x.taken, x.given) for x in (ours, theirs)}
            return len(kinds) == 1 and _same_graph(ours.body, theirs.body)
        return not isinstance(ours, Constant) or _same_bits(ours.array, theirs.array)

    return len({(str(x), repr(x.signature)) for x in (a, b)}) == 1 and all(
        same_parts(x.primitive, y.primitive) for x, y in zip(a.nodes, b.nodes, strict=True)
    )


def _same_bits(a: Array, b: Array) -> bool:
    return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()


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
) -> tuple[Recording, Sequence[Any]]:
    """Also the steps that the function took."""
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
    relies_on_order = trace.row_major
    try:
        with trace.running():
            returned = function(list(stand_ins.values()))
    except Exception as error:
        # NumPy, or the function, may have put an error of its own in the place of a refusal.
        cause = trace.refusal or trace.mistakes.get(error)
        if isinstance(cause, Error) and not isinstance(error, Error):
            raise cause.with_traceback(error.__traceback__) from None
        raise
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
    warnings = [trace.unrolling.warning] if trace.unrolling.warning else []
    recording = Recording(
        graph, trace.guards, trace.scalars, layout, results, written, contiguous, warnings
    )
    steps, trace.steps = [[stand_ins[name] for name in dims], *trace.steps, returned], []
    return recording, steps


def _stand_in(trace: Trace, name: str, array: Array, dims: Sequence[DimSpec]) -> TracedArray:
    if isinstance(array, np.ma.MaskedArray | np.matrix):
        raise UnsupportedError(f"{name!r} is a {type(array).__name__}; pass a plain ndarray")
    if array.dtype.kind == "c":
        raise unsupported(f"the {array.dtype} argument {name!r}", COMPLEX)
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
        if isinstance(leaf, int | float) and not isinstance(leaf, np.generic):
            return lambda outputs, arrays, values: outputs[name].item()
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
