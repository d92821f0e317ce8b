"""RNN, GRU and LSTM. A sequence of a small, fixed length is unrolled, and any other is a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenfuse.base.records import record
from tenfuse.expr import Index, Size
from tenfuse.frontends import control, views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites import activations as functions
from tenfuse.frontends.composites import quantization, recurrent
from tenfuse.frontends.composites.indexing import select
from tenfuse.frontends.composites.normalization import widen
from tenfuse.frontends.composites.recurrent import Activation, Cell, State
from tenfuse.frontends.composites.resizing import along
from tenfuse.frontends.composites.shaping import move_axis, split, unsqueeze
from tenfuse.frontends.onnx.named_activations import named_activation
from tenfuse.frontends.onnx.operators.microsoft import MICROSOFT
from tenfuse.frontends.onnx.registry import Call, operator
from tenfuse.frontends.primitives import cast, concat, where

MAX_UNROLLED = 4

_SIZES = "hidden_size is {}, but the weights are for {}"

_REVERSED = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@record
class _Kind:
    gates: int
    states: int
    activations: tuple[str, ...]


_KINDS = {
    "RNN": _Kind(1, 1, ("Tanh",)),
    "GRU": _Kind(3, 1, ("Sigmoid", "Tanh")),
    "LSTM": _Kind(4, 2, ("Sigmoid", "Tanh", "Tanh")),
}
_QUANTIZED = "DynamicQuantizeLSTM"


@operator(*_KINDS, since=7)
@operator(_QUANTIZED, domain=MICROSOFT)
def recurrent_layer(
    x: Tensor,
    input_weights: Tensor,
    state_weights: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    first_hidden: Tensor | None = None,
    first_cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *scales_and_zeros: Tensor,
    call: Call,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    """Quantized weights are transposed, and each of the two has scales and zero points."""
    builder, is_quantized = call.builder, call.op_type == _QUANTIZED
    kind = _KINDS["LSTM" if is_quantized else call.op_type]
    if len(scales_and_zeros) != 4 * is_quantized:
        raise builder.error(f"cannot take {len(scales_and_zeros)} scales and zero points")
    if direction not in _REVERSED or {x.rank, input_weights.rank, state_weights.rank} != {3}:
        raise builder.error("needs a direction of ONNX's, and an input and weights of rank 3")
    if is_quantized:
        input_weights, state_weights = (move_axis(w, 1, 2) for w in (input_weights, state_weights))
    ways, count = _REVERSED[direction], len(kind.activations)
    alphas, betas = iter(activation_alpha), iter(activation_beta)
    named = [named_activation(n, alphas, betas) for n in activations or kind.activations * 2]
    sequence = move_axis(widen(x), layout, 0)
    size = builder.same(hidden_size or state_weights.shape[2], state_weights.shape[2], _SIZES)
    width, zero = size * kind.gates, builder.constant(0, sequence.dtype)
    builder.same(len(ways), input_weights.shape[0], "there are {} directions, but weights for {}")

    results = []
    for way, reverse in enumerate(ways):

        def own(values: Tensor | None, *shape: Size, axis: int = 0, way: int = way) -> Tensor:
            if values is None:
                return views.broadcast_to(zero, shape)
            stays = is_quantized and values.dtype.is_integer
            return views.reshape(select(values if stays else widen(values), axis, way), shape)

        weights, chosen = own(state_weights, width, size), named[way * count :][:count]
        if len(chosen) != count:
            raise builder.error(f"needs {count} activations for each direction")
        inner = [_clipped(function, clip) for function in chosen[:2]]
        input_bias, state_bias = split(own(biases, 2 * width), 0, [width] * 2)
        steps = [select(values, 0, way) for values in scales_and_zeros]
        cell: Cell = recurrent.PlainCell(weights, inner[0])
        if call.op_type == "GRU":
            state_bias, new_bias = split(state_bias, 0, [2 * size, size])
            state_bias = views.pad(state_bias, 0, 0, size)
            cell = recurrent.GRUCell(weights, new_bias, bool(linear_before_reset), *inner)
        elif call.op_type != "RNN":
            seen = None if peepholes is None else own(peepholes, 3 * size)
            product = _product(weights, *steps[2:])
            cell = recurrent.LSTMCell(product, seen, bool(input_forget), *inner, *chosen[2:])
        projection = own(input_weights, width, sequence.shape[2])
        gates = _product(projection, *steps[:2])(sequence) + (input_bias + state_bias)
        firsts = (first_hidden, first_cell)[: kind.states]
        state = tuple(own(first, sequence.shape[1], size, axis=layout) for first in firsts)
        output, state = _run(cell, gates, state, lengths, reverse)
        if lengths is not None:
            state = tuple(where(along(lengths, 0, 2) > 0, last, 0.0) for last in state)
        results.append([unsqueeze(output, [1]), *(unsqueeze(last, [layout]) for last in state)])

    outputs, *states = zip(*results, strict=True)
    joined = [move_axis(concat(outputs, 1), 2, 0 if layout else 2)]
    return [cast(y, x.dtype) for y in (*joined, *(concat(last, layout) for last in states))]


def _product(
    weights: Tensor, scale: Tensor | None = None, zero: Tensor | None = None
) -> Callable[[Tensor], Tensor]:
    if scale is None:
        return lambda x: recurrent.times(x, weights)
    return lambda x: quantization.dynamic_matmul(x, move_axis(weights, 0, 1), scale, zero)


def _run(
    cell: Cell, gates: Tensor, state: State, lengths: Tensor | None, reverse: bool
) -> tuple[Tensor, State]:
    count = gates.shape[0]
    if count.value is not None and count.value <= MAX_UNROLLED:
        steps = range(count.value)[:: -1 if reverse else 1]
        return recurrent.unroll(cell, gates, state, lengths, steps)

    def step(
        iteration: Index, before: Sequence[Tensor], rows: Sequence[Tensor]
    ) -> tuple[State, State]:
        time = count - 1 - iteration if reverse else iteration
        active = None if lengths is None else lengths > time
        output, after = recurrent.advance(cell, rows[0], tuple(before), active)
        return after, (output,)

    last, (output,) = control.loop(
        gates.builder,
        count,
        step,
        state,
        [gates],
        taken_backwards=[reverse],
        given_backwards=[reverse],
    )
    return output, tuple(last)


def _clipped(function: Activation, limit: float | None) -> Activation:
    return function if limit is None else lambda x: function(functions.clip(x, -limit, limit))
