"""Let `jit` and the torch backend run their graphs in NumPy, so that a case costs no C compile."""

import contextlib
from unittest import mock

import numpy as np

from tenfuse.api.settings import Settings
from tenfuse.ir.evaluate import evaluate


class EvaluatedModel:
    _first = None  # It has no compiled variant.

    def __init__(self, recipe):
        self.graph = recipe(False, {}, {})
        self.graph.verify()

    def run(self, feeds):
        results = evaluate(self.graph, {name: np.asarray(x) for name, x in feeds.items()})
        sizes = self.graph.signature.bind({name: x.shape for name, x in feeds.items()})
        computed = {x.var for x in self.graph.signature.symbols if x.computed}
        for port in self.graph.signature.outputs:
            assert results[port.name].dtype == port.dtype.numpy
            for size, dim in zip(results[port.name].shape, port.shape, strict=True):
                assert dim.variables & computed or size == dim.evaluate(sizes)
        return {name: np.array(x, order="C") for name, x in results.items()}


@contextlib.contextmanager
def evaluated():
    """Yields the list of the graphs that would have been compiled."""
    graphs = []

    def compile_by_evaluating(settings, recipe):
        model = EvaluatedModel(recipe)
        graphs.append(model.graph)
        return model

    with mock.patch.object(Settings, "compile", compile_by_evaluating):
        yield graphs
