"""Random graphs with branches, loops and sizes that depend on values, nested in each other.

graph, calls = random_graph(seed=7, maker=FlowMaker)
"""

from contextlib import contextmanager
from functools import partial

from support.random_graphs import Maker

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.expr import Op
from tenfuse.frontends import views
from tenfuse.frontends.computed_sizes import read_sizes
from tenfuse.frontends.control import branch, loop
from tenfuse.frontends.primitives import cast, concat, elementwise, reduce
from tenfuse.ir.graph import Control

_DEEPEST = 2
_MOST_ROWS = 33


class FlowMaker(Maker):
    def __init__(self, draw):
        super().__init__(draw)
        self.depth = 0

    def begin(self):
        self.plain = super().begin()
        self.control = [self.branched, self.branched, self.looped, self.looped, self.trimmed]
        # A region can make no input, so what decides in one is drawn from these.
        self.numbers = self.input([6], DType.UINT8)
        return self.plain + self.draw.choices(self.control, k=len(self.plain) // 2)

    def build(self, count):
        return super().build(min(count, 5))

    def is_complete(self, graph):
        return any(isinstance(node.primitive, Control) for node in graph.nodes)

    # What decides.

    def scalar(self, below):
        place = views.slice_axis(self.numbers, 0, self.draw.randrange(6), 1)
        return elementwise(Op.REM, cast(views.reshape(place, ()), DType.INT64), below)

    def condition(self, x):
        if x.rank and self.chance(0.3):
            return self.builder.sizes(self.pick(x.shape)) < self.pick([2, 5, 16])
        if not x.dtype.is_float and self.chance(0.5):
            total = reduce(Op.ADD, cast(x, DType.INT64), range(x.rank))
            return elementwise(Op.AND, total, 1) < 1
        return self.scalar(2) < 1

    def trimmed(self, x):
        if x.rank:
            axis, (size,) = self.axis(x), read_sizes(self.scalar(self.pick([3, 9, 40])))
            return views.slice_axis(x, axis, 0, expr.minimum(x.shape[axis], size))

    # Arms and bodies.

    @contextmanager
    def inside(self, seed, *own):
        """The seed makes a body the same each time that it is built."""
        outer = self.pool, self.draw.getstate(), self.takes_inputs
        self.pool, self.takes_inputs, self.depth = [*self.pool, *own], False, self.depth + 1
        self.draw.seed(seed)
        try:
            yield
        finally:
            self.pool, state, self.takes_inputs = outer
            self.draw.setstate(state)
            self.depth -= 1

    def derived(self, x):
        for _ in range(self.pick([0, 1, 1, 2, 3])):
            nests = self.depth < _DEEPEST and self.chance(0.2)
            if self.is_kept(y := self.pick(self.control if nests else self.plain)(x)):
                self.pool.append(x := y)
        return x

    def like(self, x, y):
        """A tensor of the type and shape of `x` that depends on `y`."""
        y, op = self.typed(y, x.dtype), Op.MAX if x.dtype is DType.BOOL else Op.ADD
        if y.shape == x.shape:
            return y
        y = reduce(op, y, range(y.rank - x.rank))
        pairs = enumerate(zip(y.shape, x.shape[x.rank - y.rank :], strict=True))
        y = reduce(op, y, [axis for axis, (a, b) in pairs if a is not b], keepdims=True)
        return elementwise(op, x, elementwise(Op.TANH, y) if y.dtype.is_float else y)

    def successor(self, x):
        """Of the type and rank of `x`. It may be any earlier tensor as it is, or change a size."""
        if self.chance(0.25):
            return self.pick([y for y in self.pool if (y.dtype, y.shape) == (x.dtype, x.shape)])
        y = self.like(x, self.derived(self.pick([x, x, self.pool[-1], self.pick(self.pool)])))
        if y.rank and self.chance(0.25):
            size = y.shape[axis := self.axis(y)]
            if self.chance(0.4):
                return views.slice_axis(y, axis, size // 3, size - size // 3)
            return concat([y, views.slice_axis(y, axis, 0, expr.minimum(size, 2))], axis)
        return y

    def merged(self, results):
        """One of the results, or all. The others stay in the pool, and may never be read."""
        *others, last = self.draw.sample(results, len(results))
        self.pool += filter(self.is_kept, others)
        for other in others:
            if self.chance(0.6):
                last = elementwise(Op.MAX, last, self.like(last, other))
        return last

    def branched(self, x):
        models = [x, *self.draw.choices(self.pool, k=self.pick([0, 0, 1, 2]))]

        def arm(seed):
            with self.inside(seed):
                return [self.successor(y) for y in models]

        arms = [partial(arm, self.draw.random()) for _ in range(2)]
        return self.merged(branch(self.condition(x), *arms))

    def looped(self, x):
        initial = [x, *self.draw.choices([x, *self.pool], k=self.pick([0, 0, 1, 2]))]
        tall = [y for y in self.pool if y.rank and self.fits(y.shape[:1], _MOST_ROWS)]
        taken = [self.pick(tall)] if tall and self.chance(0.4) else []
        if taken:
            count = taken[0].shape[0]
        elif self.chance(0.5):
            count = expr.constant(self.pick([0, 1, 2, 3, 4]))
        else:
            (count,) = read_sizes(self.scalar(5))
        conditional, given, seed = self.chance(0.3), self.pick([0, 0, 1, 2]), self.draw.random()

        def body(iteration, carried, rows):
            with self.inside(seed, number := self.builder.sizes(iteration), *carried, *rows):
                following = [self.successor(y) for y in carried[conditional:]]
                if conditional:
                    goes_on = self.pick([number < self.scalar(4), self.condition(following[0])])
                    following.insert(0, goes_on)
                rows = self.draw.choices([*following, *self.pool[-3:]], k=given)
                return following, [self.derived(y) if self.chance(0.3) else y for y in rows]

        last, stacked = loop(
            self.builder,
            count,
            body,
            [self.scalar(5) < 4, *initial] if conditional else initial,
            taken,
            # No frontend takes rows from the end in a loop that may stop early.
            taken_backwards=[self.chance(0.3) and not conditional for _ in taken],
            given_backwards=[self.chance(0.3) for _ in range(given)],
            conditional=conditional,
        )
        return self.merged([*last[conditional:], *stacked])
