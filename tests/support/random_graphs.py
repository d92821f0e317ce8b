"""Seeded random graphs over every straight-line primitive, each with inputs of several shapes.

    graph, calls = random_graph(seed=7)

Rounding never decides a result: comparisons, floors, sorts and casts to integers read only values
that every right implementation computes to the same bit, and functions stay away from their poles.
"""

import math
import random

import numpy as np
from support.random_operands import LONG, MOST_ELEMENTS, SHORT, Operands, random_array

from tenfuse import expr
from tenfuse.base.dtypes import DType
from tenfuse.base.errors import InputError
from tenfuse.expr import Op
from tenfuse.expr.operators import accepts
from tenfuse.frontends import views
from tenfuse.frontends.composites import convolution, normalization, pooling
from tenfuse.frontends.composites.quantization import pack_matrix
from tenfuse.frontends.primitives import (
    argsort,
    bitcast,
    cast,
    concat,
    contract,
    elementwise,
    gather,
    reduce,
    scan,
    scatter,
    where,
)
from tenfuse.ir.evaluate import evaluate

_DTYPES = (*DType, *[DType.FLOAT32] * 20)

_SMOOTH = (Op.NEG, Op.ABS, Op.TANH, Op.ERF, Op.SIN, Op.COS, Op.ATAN, Op.ASINH)
_OF_SMALL = (Op.EXP, Op.EXP, Op.EXPM1, Op.TAN, Op.ASIN, Op.ACOS, Op.SINH, Op.COSH, Op.ATANH)
_OF_LARGE = (Op.SQRT, Op.SQRT, Op.LOG, Op.LOG1P, Op.ACOSH)
_STEPPED = (Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND)
_ARITHMETIC = (Op.ADD, Op.ADD, Op.SUB, Op.MUL, Op.MUL, Op.MAX, Op.MIN)
_WHOLE = (Op.DIV, Op.REM, Op.POW, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR)


def random_graph(seed, maker=None):
    """A graph, and the feeds of a few calls: at the typical sizes, at others, at 1 and at 0."""
    draw = random.Random(seed)
    kind = maker or (_NetworkMaker if seed % 8 == 6 else Maker)
    while True:
        maker = kind(draw)
        graph = maker.build(draw.choice([2, 4, 6, 9, 12, 16]))
        if not maker.is_complete(graph):
            continue
        values = np.random.default_rng(seed)
        calls = [maker.feeds(sizes, values) for sizes in maker.sizes]
        # A size of 0 or 1 may leave no room for a window or no element for an index.
        if calls := [feeds for feeds in calls if _is_valid(graph, feeds)]:
            return graph, calls if graph.signature.symbols else calls[:2]


def _is_valid(graph, feeds):
    try:
        evaluate(graph, feeds)
    except InputError:
        return False
    return True


def _small(x):
    return elementwise(Op.TANH, x) * 0.75


def _large(x):
    return elementwise(Op.ABS, x) + 1.25


class Maker(Operands):
    """Each step takes a tensor and gives another, or None if it does not apply."""

    def begin(self):
        """Put a first input in the pool, and choose the kinds of step."""
        steps = [
            *[self.unary, self.binary] * 5,
            *[self.reduction, self.normalized, self.matmul] * 3,
            *[self.transposed, self.reshaped, self.sliced, self.converted] * 2,
            *[self.selected, self.padded, self.windowed, self.repeated, self.joined, self.rotated],
            *[self.scanned, self.einsum, self.attention, self.attention, self.convolved],
            *[self.pooled, self.gathered, self.scattered, self.sorted, self.numbered],
        ]
        if self.chance(0.6):  # With few kinds of step, each meets the others more often.
            steps = [self.unary, self.binary, *self.draw.sample(steps, 5)]
        if self.chance(0.08):  # Rows that outgrow a tile, and sums that are split among threads.
            dims = [self.dim(long=False), self.pick([1000, 2048, 4099, 16896])]
            self.pool.append(self.input(dims[:: self.pick([1, 1, -1])], self.pick(_DTYPES)))
        while not self.pool:
            dims = [self.dim(long=self.chance(0.3)) for _ in range(self.pick([0, 1, 1, 2, 2, 3]))]
            dims = [*dims, self.dim(long=self.chance(0.8))]
            if max(math.prod(s.get(d, d) for d in dims) for s in self.sizes) < MOST_ELEMENTS / 8:
                self.pool.append(self.input(dims, self.pick(_DTYPES)))
        return steps

    def build(self, count):
        steps, unread = self.begin(), []
        while len(self.pool) <= count:
            step, x = self.pick(steps), self.pool[-1] if self.chance(0.75) else self.pick(self.pool)
            with self.builder.operator(f"{step.__name__}_{len(self.pool)}", step.__name__):
                result = step(x)
            if self.is_kept(result):
                self.pool.append(result)
                unread = [*(y for y in unread if y is not x), result]
        outputs = [*unread, *self.draw.choices(self.pool, k=self.pick([0, 0, 1, 2]))]
        return self.builder.finish({f"y{number}": y for number, y in enumerate(outputs)})

    def is_complete(self, graph):
        return True

    def is_kept(self, result):
        return result is not None and result.rank <= 5 and self.fits(result.shape)

    # Maps.

    def unary(self, x):
        if not x.dtype.is_float:
            ops = [op for op in (Op.NEG, Op.ABS, Op.NOT) if accepts(op, x.dtype)]
            return elementwise(self.pick(ops), x)
        op = self.pick(_SMOOTH + _OF_SMALL + _OF_LARGE + _STEPPED * self.is_exact(x.node))
        return elementwise(
            op, _small(x) if op in _OF_SMALL else _large(x) if op in _OF_LARGE else x
        )

    def binary(self, x):
        y = self.partner(x)
        x, y = (y, x) if self.chance(0.3) else (x, y)
        if not x.dtype.is_float:
            ops = [op for op in _ARITHMETIC + _WHOLE if accepts(op, x.dtype)]
            return elementwise(self.pick(ops), x, y)
        op = self.pick([*_ARITHMETIC * 2, Op.DIV, Op.DIV, Op.ATAN2, Op.POW, Op.FMA, Op.REM])
        if op is Op.REM and not (self.is_exact(x.node) and self.is_exact(y.node)):
            return None
        if op is Op.REM:
            return elementwise(op, x, elementwise(Op.MAX, elementwise(Op.ABS, y), 0.5))
        if op is Op.FMA:
            return elementwise(op, x, y, self.partner(x))
        if op is Op.POW:
            return elementwise(op, _large(x), self.pick([_small(y), 2, 3, 0.5, -1]))
        return elementwise(op, x, y if op in _ARITHMETIC else _large(y))

    def selected(self, x):
        if not self.is_exact(x.node):
            return where(self.fresh(x.shape[-1:], DType.BOOL), x, self.partner(x))
        test = elementwise(self.pick([Op.EQ, Op.NE, Op.LT, Op.LE]), x, self.partner(x, exact=True))
        return test if self.chance(0.3) else where(test, self.partner(x), x)

    def converted(self, x):
        dtype = self.pick([*DType, DType.FLOAT32, DType.FLOAT32])
        if x.dtype.is_integer and dtype.is_integer and x.dtype.bytes == dtype.bytes:
            return bitcast(x, dtype)
        return self.typed(x, dtype)

    def numbered(self, x):
        if x.rank and x.dtype is not DType.BOOL:
            axis = self.axis(x)
            place = views.positions(self.builder, x.shape, axis) - x.shape[axis] // 2
            return x + self.typed(place, x.dtype)

    # Views.

    def transposed(self, x):
        if x.rank > 1:
            return views.transpose(x, self.draw.sample(range(x.rank), x.rank))

    def reshaped(self, x):
        shape, at = list(x.shape), self.draw.randint(0, max(x.rank - 1, 0))
        divisors = [n for n in (2, 3, 4, 8, 16) if x.rank and shape[at] % n is expr.ZERO]
        if divisors and self.chance(0.5):
            parts = [divisor := self.pick(divisors), shape[at] // divisor]
            shape[at : at + 1] = self.draw.sample(parts, 2)
        elif x.rank > 1 and self.chance(0.85):
            at = min(at, x.rank - 2)
            pair = shape[at : at + 2]
            shape[at : at + 2] = pair[::-1] if self.chance(0.2) else [expr.product(pair)]
        else:
            shape.insert(at, 1)
        return views.reshape(x, shape)

    def sliced(self, x):
        if x.rank:
            axis, stride = self.axis(x), self.pick([1, 1, 1, 2, 3])
            size = x.shape[axis]
            skipped = self.pick([0, size // 2, expr.minimum(size // 2, 3)])
            length = expr.ceil_divide(size - skipped, stride)
            if self.chance(0.25):
                return views.slice_axis(x, axis, size - 1 - skipped, length, -stride)
            return views.slice_axis(x, axis, self.pick([0, skipped]), length, stride)

    def padded(self, x):
        if x.rank:
            axis, fill = self.axis(x), self.pick([0, 1, self.fresh([], x.dtype)])
            before = self.pick([0, 1, 2, 17, -(x.shape[axis] // 3)])
            return views.pad(x, axis, before, self.pick([0, 1, 3]), fill)

    def windowed(self, x):
        if x.rank:
            axis, slide = self.axis(x), self.slide()
            x = views.pad(x, axis, slide.before, slide.span - 1 - slide.before)
            return views.window(x, axis, slide.taps, slide.stride, slide.dilation)

    def repeated(self, x):
        at, size = self.draw.randint(0, x.rank), self.pick([*x.shape, *SHORT])
        x = views.reshape(x, (*x.shape[:at], 1, *x.shape[at:]))
        return views.broadcast_to(x, views.with_dim(x.shape, at, size))

    def joined(self, x):
        if x.rank:
            axis = self.axis(x)
            parts = [x, views.broadcast_to(self.partner(x), x.shape)]
            other = views.with_dim(x.shape, axis, self.pick(SHORT))
            parts += self.pick([[], [x], [self.fresh(other, x.dtype)]])
            return concat(self.draw.sample(parts, len(parts)), axis)

    def rotated(self, x):
        """The halves change places, as in a rotary embedding."""
        if x.rank:
            x, axis = self.number(x), self.axis(x)
            size = x.shape[axis]
            low = views.slice_axis(x, axis, 0, size // 2)
            high = views.slice_axis(x, axis, size // 2, size - size // 2)
            return x + concat([-high, low], axis) * self.partner(x)

    # Reductions and scans.

    def combined(self, x):
        ops = (Op.ADD, Op.ADD, Op.ADD, Op.MUL, Op.MAX, Op.MIN)
        op = self.pick([op for op in ops if accepts(op, x.dtype)])
        return op, 1 + _small(x) / 4096 if op is Op.MUL and x.dtype.is_float else x

    def reduction(self, x):
        if x.rank:
            return reduce(*self.combined(x), self.axes(x), keepdims=self.chance(0.6))

    def scanned(self, x):
        if x.rank:
            return scan(*self.combined(x), self.axis(x), reverse=self.chance(0.3))

    def normalized(self, x):
        if not x.rank:
            return None
        x, axes = self.real(x), self.axes(x)
        match self.draw.randrange(6):
            case 0 | 1:
                return normalization.softmax(x, axes)
            case 2:
                return normalization.log_softmax(x, axes)
            case 3:
                return normalization.layer_norm(x, axes, self.partner(x), self.partner(x), 0.1)
            case 4:
                return normalization.rms_norm(x, axes, self.partner(x), 0.1)
        centred = x - reduce(Op.MAX, x, axes, keepdims=True)
        return centred / reduce(Op.ADD, _large(centred), self.axes(x), keepdims=True)

    # Contractions.

    def product(self, a, a_labels, b, b_labels, labels):
        dims = dict(zip([*a_labels, *b_labels], a.shape + b.shape, strict=True))
        if not self.fits(dims.values(), 40 * MOST_ELEMENTS):
            return None
        result = contract(a, a_labels, b, b_labels, labels)
        return result * 0.125 if a.dtype.is_float and self.chance(0.7) else result

    def matmul(self, x):
        if not x.rank:
            return None
        x, rows = self.number(x), list(range(x.rank - 1))
        shared = rows[:-1] if self.chance(0.25) else []
        sizes = {**dict(enumerate(x.shape)), "k": x.shape[-1], "n": self.dim(long=self.chance(0.8))}
        labels = [*shared, *self.pick(["kn", "kn", "nk"])]
        if self.fits(shape := [sizes[label] for label in labels]):
            return self.product(x, [*rows, "k"], self.fresh(shape, x.dtype), labels, [*rows, "n"])

    def einsum(self, x):
        x = self.number(x)
        y, free, labels = self.typed(self.pick(self.pool), x.dtype), list(range(x.rank)), []
        for axis, dim in enumerate(y.shape):
            alike = [label for label in free if x.shape[label] is dim]
            labels.append(self.pick(alike) if alike and self.chance(0.8) else x.rank + axis)
            free = [label for label in free if label != labels[-1]]
        kept = free + [label for label in labels if label >= x.rank or self.chance(0.3)]
        return self.product(x, range(x.rank), y, labels, self.draw.sample(kept, len(kept)))

    def attention(self, x):
        if x.rank < 2:
            return None
        queries, heads = self.real(x), list(range(x.rank - 2))
        keys = values = queries
        if self.chance(0.6):
            shape = [*x.shape[:-2], self.dim(long=True)]
            shapes = [*shape, x.shape[-1]], [*shape, self.pick(SHORT + LONG)]
            if not all(map(self.fits, shapes)):
                return None
            keys, values = (self.fresh(shape, queries.dtype) for shape in shapes)
        scores = self.product(queries, [*heads, *"qd"], keys, [*heads, *"kd"], [*heads, *"qk"])
        if scores is None or not self.fits(scores.shape):
            return None
        for _ in range(self.pick([0, 1, 1, 2])):
            scores = self.rescored(scores)
        shares = normalization.softmax(scores, [-1])
        return self.product(shares, [*heads, *"qk"], values, [*heads, *"kv"], [*heads, *"qv"])

    def rescored(self, scores):
        """A cap, a bias, a padding mask or a window. A row may be left with no key at all."""
        hidden = self.pick([-math.inf, -math.inf, -1e4])
        match self.draw.randrange(4):
            case 0:
                return 5 * elementwise(Op.TANH, scores / 5)
            case 1:
                return scores + self.partner(scores)
            case 2:
                return where(self.fresh(scores.shape[-1:], DType.BOOL), scores, hidden)
        query, key = (views.positions(self.builder, scores.shape[-2:], axis) for axis in (0, 1))
        visible = key <= query
        if self.chance(0.4):
            visible &= query - key < self.pick([3, 20, 70])
        return where(visible, scores, hidden)

    def slide(self):
        taps, dilation = self.pick([1, 2, 3, 3, 3, 5]), self.pick([1, 1, 1, 2])
        padding = (taps - 1) * dilation
        stride = self.pick([1, 1, 1, 2, 3])
        return convolution.Slide(taps, stride, dilation, padding // 2, padding - padding // 2)

    def convolved(self, x):
        while x.rank < 3:
            x = views.reshape(x, (1, *x.shape))
        x, channels = self.real(x), x.shape[1].value
        if not channels or x.rank > 4:
            return None
        groups = self.pick([n for n in (1, 1, 1, 2, 3, channels) if channels % n == 0])
        each = self.pick([1, 1, 2] if groups == channels > 1 else SHORT + LONG[:7])
        slides = [self.slide() for _ in x.shape[2:]]
        taps = [slide.taps for slide in slides]
        if not self.fits([*x.shape, each, *taps], 40 * MOST_ELEMENTS):
            return None
        bias = self.fresh([groups * each], x.dtype) if self.chance(0.5) else None
        if self.chance(0.15):
            weights = self.fresh([channels, each, *taps], x.dtype)
            return convolution.convolve_transposed(x, weights, bias, slides, groups) * 0.125
        weights = self.fresh([groups * each, channels // groups, *taps], x.dtype)
        return convolution.convolve(x, weights, bias, slides, groups) * 0.125

    def pooled(self, x):
        if x.rank in (3, 4):
            x, slides = self.real(x), [self.slide() for _ in x.shape[2:]]
            return self.pick([pooling.max_pool, pooling.average_pool])(x, slides)

    # Indices that depend on values.

    def places(self, x, shape, axis, index):
        """`index` along `axis`, and the position itself along the others."""
        return [
            index if other == axis else views.positions(self.builder, shape, other)
            for other in range(x.rank)
        ]

    def lookup(self, x):
        """The shape and the indices of whole slices, or of single elements, along one axis."""
        axis = self.draw.randrange(x.rank)
        shape = views.with_dim(x.shape, axis, self.pick([*x.shape, *SHORT, 19]))
        varied = [dim if n == axis or self.chance(0.3) else 1 for n, dim in enumerate(shape)]
        if self.fits(shape):
            return shape, self.places(x, shape, axis, self.index(varied, x.shape[axis]))

    def gathered(self, x):
        if x.rank and (found := self.lookup(x)):
            return gather(x, found[1])

    def scattered(self, x):
        if x.rank and (found := self.lookup(x)):
            shape, indices = found
            ops = [op for op in (Op.ADD, Op.MAX, Op.MIN) if accepts(op, x.dtype)]
            return scatter(x, indices, self.fresh(shape, x.dtype), self.pick([None, *ops]))

    def sorted(self, x):
        if x.rank:
            keys = x if self.is_exact(x.node) else self.fresh(x.shape, x.dtype)
            order = argsort(keys, descending=self.chance(0.5))
            return (
                order if self.chance(0.3) else gather(x, self.places(x, x.shape, x.rank - 1, order))
            )


class _NetworkMaker(Maker):
    """A few layers as wide as a real model's, which take the blocked and transformed paths."""

    def begin(self):
        if self.chance(0.5):
            side = self.pick(["a", 7, 14, 15])
            dims = [
                self.pick([1, 2]),
                self.pick([3, 32, 40, 64]),
                side,
                self.pick([12, 14, 17, 28]),
            ]
            steps = [self.filtered, self.filtered, self.filtered, self.pooled]
        else:
            dims = [self.pick([1, 2]), self.pick(["b", "c", 1, 70]), self.pick([96, 256, 300, 520])]
            steps = [self.dense, self.dense, self.dense, self.attention]
        self.pool.append(self.input(dims, DType.FLOAT32))
        return [*steps, self.unary, self.binary, self.normalized]

    def build(self, count):
        return super().build(min(count, 5))

    def weights(self, shape, stored):
        values = np.random.default_rng(self.draw.getrandbits(32))
        return self.builder.constant(random_array(values, shape, stored))

    def packed(self, depth, columns):
        values = np.random.default_rng(self.draw.getrandbits(32))
        half, block = self.pick([2, 8, 128]), self.pick([16, 32, 128])
        fields = values.integers(-half, half, (depth, columns), np.int8)
        scales = values.uniform(1, 2, (-(-depth // block), columns)).astype(np.float32) / half
        return pack_matrix(*map(self.builder.constant, (fields, scales)), None, 0, block)

    def dense(self, x):
        """The weights may be stored narrow or packed, and bytes may multiply bytes."""
        stored = self.pick([*[DType.FLOAT32] * 3, DType.FLOAT16, DType.BFLOAT16, DType.INT8])
        shape = [x.shape[-1].value, self.pick([10, 64, 100, 192, 400])]
        if stored is DType.FLOAT32 and self.chance(0.5):
            return contract(x, "bmk", self.packed(*shape), "kn", "bmn") * 0.0625
        weights = self.weights(shape, stored)
        if stored is not DType.INT8:
            return contract(x, "bmk", cast(weights, x.dtype), "kn", "bmn") * 0.0625
        whole = cast(self.fresh(x.shape, self.pick([DType.UINT8, DType.INT8])), DType.INT32)
        total = contract(whole, "bmk", cast(weights, DType.INT32), "kn", "bmn")
        return cast(total, x.dtype) / 4096

    def filtered(self, x):
        slide = self.slide() if self.chance(0.3) else convolution.Slide(3, before=1, after=1)
        shape = [self.pick([24, 32, 64]), x.shape[1].value, slide.taps, slide.taps]
        bias = self.weights(shape[:1], x.dtype)
        return convolution.convolve(x, self.weights(shape, x.dtype), bias, [slide] * 2) * 0.0625
