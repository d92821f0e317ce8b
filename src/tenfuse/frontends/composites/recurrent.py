"""One step of each recurrent cell, and a short sequence as so many steps in a row.

The input's share of every gate is one matrix product over the whole sequence, made beforehand.
A step takes its slice of that, [batch, gates * hidden], and the state, whose first tensor is the
output. Weights are [gates * hidden, features], with the gates in ONNX's order. An LSTM takes the
product with its weights instead, since that may be a quantized one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenfuse.base.records import record
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.builder import Tensor
from tenfuse.frontends.composites.activations import sigmoid
from tenfuse.frontends.composites.indexing import select
from tenfuse.frontends.composites.resizing import along
from tenfuse.frontends.composites.shaping import split, unsqueeze
from tenfuse.frontends.primitives import concat, contract, elementwise, where

State = tuple[Tensor, ...]
Activation = Callable[[Tensor], Tensor]
Cell = Callable[[Tensor, State], State]


def tanh(x: Tensor) -> Tensor:
    return elementwise(Op.TANH, x)


@record
class PlainCell:
    weights: Tensor
    activation: Activation = tanh

    def __call__(self, gates: Tensor, state: State) -> State:
        return (self.activation(gates + times(state[0], self.weights)),)


@record
class GRUCell:
    """The gates are update, reset and new. `new_bias` is the state's bias for the last."""

    weights: Tensor
    new_bias: Tensor
    linear_before_reset: bool
    gate: Activation = sigmoid
    candidate: Activation = tanh

    def __call__(self, gates: Tensor, state: State) -> State:
        hidden, size = state[0], state[0].shape[1]
        first, new = split(gates, 1, [2 * size, size])
        first_weights, new_weights = split(self.weights, 0, [2 * size, size])
        update, reset = split(self.gate(first + times(hidden, first_weights)), 1, [size] * 2)
        if self.linear_before_reset:
            new = new + reset * (times(hidden, new_weights) + self.new_bias)
        else:
            new = new + times(reset * hidden, new_weights) + self.new_bias
        return ((1.0 - update) * self.candidate(new) + update * hidden,)


@record
class LSTMCell:
    """The gates are input, output, forget and cell. `coupled` forgets what the input replaces."""

    times_weights: Callable[[Tensor], Tensor]
    peepholes: Tensor | None = None
    coupled: bool = False
    gate: Activation = sigmoid
    candidate: Activation = tanh
    output: Activation = tanh

    def __call__(self, gates: Tensor, state: State) -> State:
        (hidden, cell), size = state, state[0].shape[1]
        parts = split(gates + self.times_weights(hidden), 1, [size] * 4)

        def opening(number: int, seen: Tensor) -> Tensor:
            if self.peepholes is None:
                return self.gate(parts[number])
            peephole = views.slice_axis(self.peepholes, 0, number * size, size)
            return self.gate(parts[number] + peephole * seen)

        admit = opening(0, cell)
        keep = 1.0 - admit if self.coupled else opening(2, cell)
        cell = keep * cell + admit * self.candidate(parts[3])
        return opening(1, cell) * self.output(cell), cell


def advance(cell: Cell, gates: Tensor, state: State, active: Tensor | None) -> tuple[Tensor, State]:
    """The output and the next state. Rows that are not `active` yield zeros and keep theirs."""
    after = cell(gates, state)
    if active is None:
        return after[0], after
    active = along(active, 0, 2)
    kept = tuple(where(active, new, old) for new, old in zip(after, state, strict=True))
    return where(active, after[0], 0.0), kept


def unroll(
    cell: Cell, gates: Tensor, state: State, lengths: Tensor | None, steps: Sequence[int]
) -> tuple[Tensor, State]:
    """Takes the steps of `gates`, [sequence, batch, gates * hidden], in the order given."""
    outputs = {}
    for step in steps:
        active = None if lengths is None else lengths > step
        output, state = advance(cell, select(gates, 0, step), state, active)
        outputs[step] = unsqueeze(output, [0])
    nothing = views.broadcast_to(state[0], (0, *state[0].shape))
    return concat([nothing, *(outputs[step] for step in sorted(outputs))], 0), state


def times(x: Tensor, weights: Tensor) -> Tensor:
    """[..., features] by [gates * hidden, features]."""
    rows = range(x.rank - 1)
    return contract(x, [*rows, "f"], weights, "gf", [*rows, "g"])
