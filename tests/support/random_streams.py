"""Random graphs with state, and a check that a stream follows NumPy with the state passed by hand.

PYTHONPATH=tests python -m support.random_streams 0 200 [opencl]
"""

import random
import sys
import traceback
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from support.random_graphs import Maker
from support.random_operands import random_array
from support.reference import expected_outputs

import tenfuse
from tenfuse import expr
from tenfuse.api.settings import Settings, chosen_targets
from tenfuse.base.dtypes import DType
from tenfuse.base.options import MEMORY_MODES, Dim, Options
from tenfuse.expr import Op
from tenfuse.frontends import control, views
from tenfuse.frontends.builder import Builder
from tenfuse.frontends.computed_sizes import read_sizes
from tenfuse.frontends.primitives import cast, concat, elementwise, scatter, where
from tenfuse.runtime.buffers import Buffer
from tenfuse.runtime.gpu.buffers import DeviceBuffer

_MOST_STATES, _CALLS = 4, 7


class StateMaker(Maker):
    """Each of these steps makes a state of its tensor, and gives something for later steps."""

    def __init__(self, draw):
        super().__init__(draw)
        names = [f"s{n}" for n in range(_MOST_STATES)]
        self.builder = Builder(general=self.builder.general, state=names)
        self.states, self.following = {}, {}

    def begin(self):
        steps = super().begin()
        own = [self.appended] * 3 + [self.rewound, self.recurrent, self.sliding]
        own += [self.scattered_into, self.merged, self.merged]
        return steps + self.draw.choices(own, k=len(steps) // 2)

    def build(self, count):
        finish = self.builder.finish
        self.builder.finish = lambda outputs: finish(outputs | self.following)
        return super().build(count)

    def past(self, x, axis=None, rows=None):
        """An input like `x`, with `rows` along the axis, or a free number of them."""
        name = f"s{len(self.states)}"
        free = Dim(self.pick(["p", "p", name]), typical=self.pick([3, 40]))
        dims = [dim.value or self.names.get(dim) for dim in x.shape]
        shape = list(x.shape)
        if axis is not None:
            dims[axis], shape[axis] = rows or free, rows or free.name
        past = self.builder.input(name, x.dtype, dims)
        self.states[name] = shape, x.dtype
        for n in set(range(x.rank)) - {axis}:
            past = views.conform(past, n, x.shape[n], "sizes of {} and {} must agree")
        return past

    def takes_state(self, x):
        known = all(dim.variables <= {y.variable for y in self.names} for dim in x.shape)
        return x.rank and known and len(self.states) < _MOST_STATES and expr.ZERO not in x.shape

    def replaced(self, y):
        self.following[f"next_s{len(self.states) - 1}"] = y
        return y

    def appended(self, x):
        if self.takes_state(x):
            past = self.past(x, axis := self.draw.randrange(x.rank))
            present = self.replaced(concat([past, *[x] * self.pick([1, 1, 2])], axis))
            return self.pick([present, present, present, past])

    def rewound(self, x):
        """Overwrites the last few rows, and perhaps leaves zeros after its own."""
        if self.takes_state(x):
            past = self.past(x, axis := self.draw.randrange(x.rank))
            back = self.pick([expr.constant(2), self.computed(6)])
            kept = views.slice_axis(past, axis, 0, expr.maximum(past.shape[axis] - back, 0))
            present = concat([kept, x], axis)
            spare = expr.maximum(past.shape[axis], present.shape[axis]) - present.shape[axis]
            self.replaced(views.pad(present, axis, 0, spare * self.chance(0.5)))
            return self.pick([present, present, past])

    def recurrent(self, x):
        if self.takes_state(x):
            past = self.past(x)
            return self.replaced(self.pick([where(past < x, x, past), x, past]))

    def sliding(self, x):
        if self.takes_state(x):
            present = concat([self.past(x, axis := self.draw.randrange(x.rank)), x], axis)
            count = expr.minimum(present.shape[axis], 9)
            self.replaced(views.slice_axis(present, axis, present.shape[axis] - count, count))
            return present

    def scattered_into(self, x):
        if self.takes_state(x):
            past = self.past(x, axis := self.draw.randrange(x.rank), rows=11)
            places = [views.positions(self.builder, x.shape, n) for n in range(x.rank)]
            shape = [dim if self.chance(0.5) else 1 for dim in x.shape]
            places[axis] = self.index(views.with_dim(shape, axis, x.shape[axis]), 11)
            combiner = None if x.dtype is DType.BOOL else self.pick([None, Op.MAX])
            return self.replaced(scatter(past, places, x, combiner))

    def merged(self, x):
        if self.takes_state(x):
            past = self.past(x, axis := self.draw.randrange(x.rank))
            arms = [
                lambda: [concat([past, x], axis)],
                lambda: [x],
                lambda: [past],
                lambda: [views.slice_axis(x, axis, 0, 0)],
            ]
            flag = cast(self.builder.sizes(expr.less(0, self.computed(3))), DType.BOOL)
            return self.replaced(control.branch(flag, *self.draw.sample(arms, 2))[0])

    def computed(self, below):
        number = elementwise(Op.REM, self.input([], DType.INT64), below)
        return read_sizes(elementwise(Op.ABS, number))[0]

    def initial(self, sizes, values):
        rows = {name: self.pick([0, 0, 1, 5]) for name in ("p", *self.states)}
        bound = {size.variable: sizes[name] for size, name in self.names.items()}
        return {
            name: random_array(
                values,
                [rows[x] if isinstance(x, str) else expr.as_index(x).evaluate(bound) for x in dims],
                dtype,
            )
            for name, (dims, dtype) in self.states.items()
        }


@contextmanager
def poisoned():
    """A state's new memory starts as NaN, so that a read of a row that is not filled shows."""
    empty, on = Buffer.empty, DeviceBuffer.on

    def filled(*arguments):
        buffer = empty(*arguments)
        buffer.array.reshape(-1).view(np.uint8).fill(0xFF)
        return buffer

    def filled_there(*arguments):
        x = (buffer := on(*arguments)).array
        x.write(np.full(x.nbytes, 0xFF, np.uint8).view(x.dtype).reshape(x.shape))
        return buffer

    with (
        mock.patch.object(Buffer, "empty", filled),
        mock.patch.object(DeviceBuffer, "on", filled_there),
    ):
        yield


def assert_same_state(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert actual[name].size == array.size == 0 or actual[name].shape == array.shape, name
        assert (actual[name].dtype, actual[name].tobytes()) == (array.dtype, array.tobytes()), name


def _expected(graph, feeds):
    """None if the graph does not take these feeds."""
    sizes = graph.signature.bind({name: x.shape for name, x in feeds.items()})
    for port in graph.signature.inputs:
        if tuple(dim.evaluate(sizes) for dim in port.shape) != feeds[port.name].shape:
            return None
    try:
        return expected_outputs(graph, feeds)
    except tenfuse.InputError:
        return None


def _random_stream(seed):
    """One whose first call is valid."""
    draw, values = random.Random(f"stream {seed}"), np.random.default_rng(seed)
    while True:
        maker = StateMaker(draw)
        try:
            graph = maker.build(draw.choice([2, 4, 6, 9]))
        except tenfuse.ModelError:
            continue
        initial = maker.initial(maker.sizes[0], values)
        sizes = [maker.sizes[0], *draw.choices([maker.sizes[0]] * 8 + maker.sizes, k=_CALLS - 1)]
        calls = [maker.feeds(each, values) for each in sizes]
        if maker.states and _expected(graph, calls[0] | initial):
            return graph, initial, calls


def check_stream(seed, target="cpu", through=None):
    """Returns the model. `through` turns it into what starts the stream."""
    graph, initial, calls = _random_stream(seed)
    draw, state = random.Random(seed), {name: f"next_{name}" for name in initial}
    fusion = ("search", "none", "greedy", "search")[seed % 4]
    options = Options(fusion, (*MEMORY_MODES, "pack", "pack")[seed % 5], draw.choice([1, 2]))
    settings = Settings(options, chosen_targets(target, "native"), tuple(state.items()))
    model = settings.compile(lambda *_: graph)
    with poisoned():
        stream, before = (through(model) if through else model).start(initial), initial
        for feeds in calls:
            if (expected := _expected(graph, feeds | before)) is None:
                with pytest.raises(tenfuse.InputError):
                    stream.run(feeds)
                assert_same_state(stream.state(), before)
                continue
            by_hand, results = model.run(feeds | before), stream.run(feeds)
            after = stream.state()
            assert list(by_hand) == list(expected)
            assert list(results) == [name for name in expected if name not in state.values()]
            for name, output in state.items():
                if expected[output].array.size:
                    results[output] = after[name]
                else:
                    assert_same_state({name: after[name]}, {name: before[name]})
            for outputs in (by_hand, results):
                for name, array in outputs.items():
                    assert not (mismatch := expected[name].mismatch(array)), f"{name} {mismatch}"
            before = {name: x if x.size else before[name] for name, x in after.items()}
    return model


if __name__ == "__main__":
    failed = []
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check_stream(seed, *sys.argv[3:])
        except (Exception, pytest.fail.Exception):
            failed.append(seed)
            print(f"seed {seed}: {traceback.format_exc(-3)}", flush=True)
    sys.exit(f"failed: {failed}" if failed else 0)
