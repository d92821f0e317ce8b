"""If, Loop and Scan. What is decided while importing leaves no trace in the program."""

from __future__ import annotations

from collections.abc import Sequence

from tenfuse.base.dtypes import DType
from tenfuse.base.errors import UnsupportedError
from tenfuse.expr import Index, Size, as_index, less
from tenfuse.frontends import control, known, views
from tenfuse.frontends.builder import Builder, Tensor
from tenfuse.frontends.composites.shaping import move_axis, unsqueeze
from tenfuse.frontends.computed_sizes import read_sizes
from tenfuse.frontends.control import Tensors
from tenfuse.frontends.limits import MAX_PARTS
from tenfuse.frontends.onnx.appending_loop import appending_loop
from tenfuse.frontends.onnx.registry import Call, operator
from tenfuse.frontends.onnx.values import Subgraph, TensorList, Value
from tenfuse.frontends.primitives import cast, concat
from tenfuse.ir.control import LARGEST_SIZE


@operator("If")
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Value]:
    builder = condition.builder
    if known.value(condition) is not None or (builder.specialize and known.can_fix(condition)):
        return then_branch() if known.integer(condition, "the condition") else else_branch()
    builder.could_specialize |= known.can_fix(condition)
    if builder.has_state and known.can_fix(condition) and known.symbolic(condition) is None:
        # As a size it is known before the call runs, and so is how each arm updates the state.
        (flag,) = read_sizes(views.reshape(condition, ()))
        condition = cast(builder.sizes(less(0, flag)), condition.dtype)
    return control.branch(
        condition,
        lambda: _tensors(builder, then_branch()),
        lambda: _tensors(builder, else_branch()),
    )


@operator("Loop")
def loop(
    limit: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Value,
    call: Call,
    body: Subgraph,
) -> Sequence[Value]:
    builder, carried = call.builder, len(initial)
    if len(body.proto.input) < 2 + carried or len(body.proto.output) < 1 + carried:
        raise builder.error("the body has too few inputs or outputs")
    if not all(isinstance(x, Tensor) for x in initial) and _unrolls(builder, limit, initial):
        return _unrolled(builder, limit, condition, initial, body)
    first = builder.constant(True) if condition is None else views.reshape(condition, ())
    if first.dtype is not DType.BOOL or (limit is not None and limit.dtype is not DType.INT64):
        raise builder.error("the trip count must be an int64, and the condition a bool")
    # Without a condition to start from, the body's is ignored.
    conditional = condition is not None

    def step(iteration: Index, values: Sequence[Value]) -> tuple[Sequence[Value], Tensors]:
        flag, *results = _iterate(builder, body, iteration, values[conditional:])
        flags = [views.reshape(x, ()) for x in _tensors(builder, [flag] * conditional)]
        return [*flags, *results[:carried]], _tensors(builder, results[carried:])

    most = builder.sizes(LARGEST_SIZE) if limit is None else views.reshape(limit, ())
    count, values = known.count(most, "the trip count"), [*[first] * conditional, *initial]
    last, rows = appending_loop(builder, count, step, values, conditional=conditional)
    return [*last[conditional:], *rows]


@operator("Scan", since=8)
def scan_batches(
    lengths: Tensor | None,
    *operands: Tensor,
    call: Call,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> Tensors:
    if lengths is not None:
        raise UnsupportedError("the lengths of sequences are not supported")

    def one(_: Index, __: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        options = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
        return [], scan(*rows, call=call, body=body, **options)  # type: ignore[arg-type]

    return control.loop(call.builder, operands[0].shape[0], one, [], operands)[1]


@operator("Scan", since=9)
def scan(
    *operands: Tensor,
    call: Call,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Tensors:
    builder, carried = call.builder, len(operands) - num_scan_inputs
    stacked = len(body.proto.output) - carried
    if num_scan_inputs < 1 or min(carried, stacked) < 0:
        raise builder.error("the numbers of states, scan inputs and scan outputs do not fit")

    def each(listed: Sequence[int], count: int) -> Sequence[int]:
        if len(listed) not in (0, count):
            raise builder.error(f"{count} axes or directions are needed, not {len(listed)}")
        return listed or [0] * count

    def step(_: Index, values: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        results = _tensors(builder, body(*values, *rows))
        return results[:carried], results[carried:]

    axes = zip(operands[carried:], each(scan_input_axes, num_scan_inputs), strict=True)
    taken = [move_axis(x, axis, 0) for x, axis in axes]
    last, rows = control.loop(
        builder,
        taken[0].shape[0],
        step,
        operands[:carried],
        taken,
        taken_backwards=list(map(bool, each(scan_input_directions, num_scan_inputs))),
        given_backwards=list(map(bool, each(scan_output_directions, stacked))),
    )
    axes = zip(rows, each(scan_output_axes, stacked), strict=True)
    return [*last, *(move_axis(x, 0, axis) for x, axis in axes)]


def _iterate(
    builder: Builder, body: Subgraph, iteration: Size, values: Sequence[Value]
) -> list[Value]:
    """Some exporters declare the iteration and the condition as vectors of one element."""
    scalars = zip(
        body.proto.input, (builder.sizes(iteration), builder.constant(True)), strict=False
    )
    shaped = (views.reshape(x, [1] * len(port.type.tensor_type.shape.dim)) for port, x in scalars)
    return body(*shaped, *values)


def _unrolls(builder: Builder, limit: Tensor | None, initial: Sequence[Value]) -> bool:
    """A compiled loop only appends to sequences that start empty. If that fails, it is unrolled."""
    if not all(
        isinstance(x, Tensor) or (isinstance(x, TensorList) and not x.items) for x in initial
    ):
        return True
    most = as_index(LARGEST_SIZE) if limit is None else known.count(limit, "the trip count")
    if most.value is None:
        return not known.stays_open(builder, most)
    builder.could_specialize = True
    return builder.specialize


def _unrolled(
    builder: Builder,
    limit: Tensor | None,
    condition: Tensor | None,
    values: Sequence[Value],
    body: Subgraph,
) -> list[Value]:
    """A loop that carries a sequence or an optional, which exist only while importing."""
    most = LARGEST_SIZE if limit is None else known.integer(limit, "the trip count")
    carried, rows = len(values), list[list[Tensor]]()
    while len(rows) < most and (condition is None or known.integer(condition, "the condition")):
        if len(rows) == MAX_PARTS:
            raise UnsupportedError(f"a loop over sequences cannot take more than {MAX_PARTS} steps")
        with builder.iteration(len(rows)):
            flag, *results = _iterate(builder, body, len(rows), values)
        condition = None if condition is None else _tensors(builder, [flag])[0]
        values = results[:carried]
        rows.append([unsqueeze(x, [0]) for x in _tensors(builder, results[carried:])])
    return [*values, *(concat(column, 0) for column in zip(*rows, strict=True))]


def _tensors(builder: Builder, values: Sequence[Value]) -> list[Tensor]:
    tensors = [x for x in values if isinstance(x, Tensor)]
    if len(tensors) < len(values):
        raise UnsupportedError(builder.blame("only tensors can leave a branch or a loop"))
    return tensors
