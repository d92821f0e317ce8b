"""Run a program of stages in NumPy, so that lowering can be checked without the C compiler.

It fails on a read out of bounds, and on an output element that is not written exactly once.
"""

import math

import numpy as np

from tenfuse.expr import operators, walk
from tenfuse.expr.index import Div, Extreme, Index, Positive
from tenfuse.expr.value import Apply, Const, Convert, FromIndex, InRange, Load, Lookup
from tenfuse.ir import graph as g
from tenfuse.ir import stages as s
from tenfuse.ir.evaluate import evaluate_node


def evaluate_stages(program, feeds):
    signature = program.signature
    sizes = signature.bind({name: array.shape for name, array in feeds.items()})
    tensors = {name: np.asarray(array) for name, array in program.constants.items()}
    tensors |= {name: x.matrix.dequantized().ravel() for name, x in program.quantized.items()}
    tensors |= {s.input_buffer(n): feeds[x.name].ravel() for n, x in enumerate(signature.inputs)}
    written = {}
    for stage in program.stages:
        home, space = program.home(stage), _Space(stage.axes, sizes, tensors)
        places = space.value(home.address(s.indices(stage.axes)))
        if isinstance(stage.kind, s.Join):
            tensors[stage.name] = _stored(written[home.buffer], places)
        else:
            tensors[stage.name] = _stage_value(stage, space)
            written.setdefault(home.buffer, []).append((places, tensors[stage.name]))
    outputs = {}
    for number, port in enumerate(signature.outputs):
        shape, parts = [dim.evaluate(sizes) for dim in port.shape], written[s.output_buffer(number)]
        assert sum(places.size for places, _ in parts) == math.prod(shape), "not written once each"
        outputs[port.name] = _stored(parts, np.arange(math.prod(shape)).reshape(shape))
    return outputs


def _stored(parts, wanted):
    places, values = (np.concatenate([x.ravel() for x in xs]) for xs in zip(*parts, strict=True))
    assert np.isin(wanted, places).all(), "an element is never written"
    order = np.argsort(places)
    return np.asarray(values[order[np.searchsorted(places[order], wanted)]])


def _stage_value(stage, space):
    def apply(primitive, *operands):
        return evaluate_node(
            g.Node(primitive, (), stage.dtype, stage.shape, None), operands, space.sizes
        )

    match stage.kind:
        case s.Reduce(combiner, axes):
            terms = space.over((*stage.axes, *axes)).value(stage.body)
            return apply(g.Reduce(combiner, tuple(range(len(stage.axes), terms.ndim))), terms)
        case s.Scan(combiner, axis, reverse):
            return apply(g.Scan(combiner, stage.axes.index(axis), reverse), space.value(stage.body))
        case s.Sort(descending, keys=keys):
            return apply(g.ArgSort(descending, keys), space.value(stage.body))
        case s.Scatter(combiner, axes, place, update):
            points, data = space.over(axes), space.value(stage.body)
            live = points.value(place.guard) != 0
            flat = points.value(s.flatten(place.index, stage.shape))[live]
            scattered = apply(g.Scatter(combiner), data.ravel(), points.value(update)[live], flat)
            return scattered.reshape(data.shape)
    return space.value(stage.body)


class _Space:
    """Every point of some axes at once."""

    def __init__(self, axes, sizes, tensors):
        self.sizes, self.tensors = sizes, tensors
        self.shape = [s.extent(axis).evaluate(sizes) for axis in axes]
        self.known = sizes | dict(zip(axes, np.indices(self.shape, sparse=True), strict=True))

    def over(self, axes):
        return _Space(axes, self.sizes, self.tensors)

    def value(self, root):
        if 0 in self.shape:
            return np.empty(self.shape, np.int64 if isinstance(root, Index) else root.dtype.numpy)
        for node in walk(root):
            if node not in self.known:
                self.known[node] = self._node(node, *(self.known[x] for x in node.children))
        return np.broadcast_to(self.known[root], self.shape)

    def _node(self, node, *parts):
        match node:
            case Index(terms):
                return sum(n * math.prod(self.known[atom] for atom in atoms) for atoms, n in terms)
            case Div():
                return parts[0] // np.maximum(parts[1], 1)
            case Extreme(largest):
                return (np.maximum if largest else np.minimum)(*parts)
            case Positive():
                return np.greater(parts[0], 0).astype(np.int64)
            case InRange():
                return ((-parts[1] <= parts[0]) & (parts[0] < parts[1])).astype(np.int64)
            case Lookup():
                return np.where(parts[0] < 0, parts[0] + parts[1], parts[0])
            case Const():
                return node.array
            case FromIndex(dtype):
                return np.asarray(parts[0]).astype(dtype.numpy)
            case Convert(dtype, _, keep_bits):
                return (
                    parts[0].view(dtype.numpy) if keep_bits else operators.convert(parts[0], dtype)
                )
            case Apply(_, op):
                return operators.apply(op, *parts)
            case Load(dtype, buffer):
                guard, *index = np.broadcast_arrays(*parts)
                live, tensor = guard != 0, self.tensors[buffer]
                index = tuple(along[live] for along in index)
                for along, size in zip(index, tensor.shape, strict=True):
                    assert ((along >= 0) & (along < size)).all(), f"{node} is out of bounds"
                result = np.zeros(live.shape, dtype.numpy)
                result[live] = tensor[index]
                return result
        raise AssertionError(f"{node} is not bound")
