"""Small programs written over the builder, compiled, and compared with their NumPy evaluation."""

import numpy as np

from tenfuse.backends import backend_for
from tenfuse.base.dtypes import DType
from tenfuse.base.options import Options
from tenfuse.frontends.builder import Builder
from tenfuse.ir.evaluate import evaluate
from tenfuse.pipeline import compile_graph, to_stages
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.system.target import host_target


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def stages_of(graph, options, target=None):
    return to_stages(graph, backend_for(target or host_target(), options))


class Program:
    """Each input is given by its dims, or by a pair of an element type and its dims."""

    def __init__(self, function, *inputs, target=None, **options):
        builder = Builder()
        typed = [x if isinstance(x[0], DType) else (DType.FLOAT32, x) for x in inputs]
        results = function(*(builder.input(f"x{n}", *x) for n, x in enumerate(typed)))
        results = results if isinstance(results, tuple) else (results,)
        self.graph = builder.finish({f"y{n}": y for n, y in enumerate(results)})
        self.options, self.target = Options(**{"threads": 2} | options), target or host_target()
        self._compiled = None

    @property
    def stages(self):
        return stages_of(self.graph, self.options, self.target)

    @property
    def compiled(self):
        self._compiled = self._compiled or compile_graph(self.graph, self.target, self.options)
        return self._compiled

    @property
    def part(self):
        (part,) = self.compiled.parts
        return part

    @property
    def plans(self):
        scheduler = self.part.scheduler
        groups = (frozenset(launch.stages) for launch in self.part.loops.launches)
        return [scheduler.choice(scheduler.wire(group)).plan for group in groups]

    def check(self, *arrays, tolerance=1e-5):
        """The tolerance is a share of the largest finite value. NaN must be where NumPy has it."""
        feeds = {f"x{n}": array for n, array in enumerate(arrays)}
        outputs = Executable(self.compiled.artifact, Resources(2)).run(feeds)
        for name, wanted in evaluate(self.graph, feeds).items():
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(outputs[name], wanted, 0, tolerance * largest, strict=True)
        return list(outputs.values())
