"""Stage programs of a few letters, and a scheduler whose answers a test can dictate."""

import random
from types import SimpleNamespace

from tenfuse.base.dtypes import DType
from tenfuse.base.options import Options
from tenfuse.expr import ZERO, Op, as_index, size
from tenfuse.expr.value import axis, call, const, load
from tenfuse.fusion.check import Check
from tenfuse.fusion.fuse_stages import fuse_stages
from tenfuse.fusion.partition import sort_groups
from tenfuse.ir.signature import Port, Signature, Source, Symbol
from tenfuse.ir.stages import Map, Stage, Stages
from tenfuse.kernel.refusals import UnboundedRegion

S = size("s")


def toy(text, sizes=None, kinds=None, sources=None, typical=16):
    """ "A:0 B:A,1" is stage A reading input 0, then B reading A and input 1.

    A tensor has 100 elements and each stage is its own operator, unless the maps say otherwise.
    """
    sizes, kinds, sources = sizes or {}, kinds or {}, sources or {}
    definitions = dict(word.split(":") for word in text.split())
    numbers = {name: number for number, name in enumerate(definitions)}
    stages, inputs = [], 0
    for name, reads in definitions.items():
        body = const(0, DType.FLOAT32)
        for read in filter(None, reads.split(",")):
            inputs = max(inputs, int(read) + 1) if read.isdigit() else inputs
            buffer = f"in{read}" if read.isdigit() else read
            body = call(Op.ADD, body, load(DType.FLOAT32, buffer, (ZERO,)))
        axes = (axis("i", as_index(sizes.get(name, 100))),)
        source = numbers.get(sources.get(name, name))
        stages.append(Stage(name, axes, kinds.get(name, Map()), body, source))
    ports = [
        Port(str(n), DType.FLOAT32, (as_index(sizes.get(str(n), 100)),)) for n in range(inputs)
    ]
    symbols = (Symbol(S.variable, "s", typical),)
    operators = tuple(Source(name, "Toy") for name in definitions)
    return Stages(Signature(tuple(ports), (), symbols, (), operators), tuple(stages), {})


def random_toy(seed, count):
    draw = random.Random(seed)
    names, words = ["0", "1"], []
    for number in range(count):
        reads = {draw.choice(names[-4:]) for _ in range(draw.choice((1, 2, 2)))}
        names.append(f"t{number}")
        words.append(f"t{number}:{','.join(sorted(reads))}")
    return toy(" ".join(words), {name: draw.choice((10, 100, 200, 400)) for name in names})


class ToyScheduler:
    """A second for each byte that enters or leaves a kernel, and one for the launch.

    `judge` sees a group's names, joined and in order, and returns False, True or extra seconds.
    """

    def __init__(self, program, judge=None):
        self.program = program
        self.judge = judge
        self.target, self.options, self.threads = "toy", Options(), 1
        self.stages_seen = 0

    def assess(self, group):
        program = self.program
        self.stages_seen += len(group)
        stages = [program.stages[number] for number in sorted(group)]
        made = {stage.name for stage in stages}
        extra = (
            self.judge("".join(s.name for s in stages)) if self.judge and len(group) > 1 else True
        )
        if extra is False:
            return UnboundedRegion()
        moved = {name for stage in stages for name in stage.reads} - made
        moved |= {n for n in made if not program.readers[n] or set(program.readers[n]) - group}
        traffic = sum(program.bytes[name].evaluate(program.signature.typical) for name in moved)
        return SimpleNamespace(seconds=1.0 + traffic + (0 if extra is True else extra))


def toy_check(program, judge=None, max_ops=None):
    return Check(program, ToyScheduler(program, judge), max_ops)


def fused(program, policy, judge=None, **options):
    fusion = fuse_stages(program, ToyScheduler(program, judge), Options(policy, **options))
    fusion.verify()
    return fusion


def spelled(program, groups):
    return ["".join(program.stages[number].name for number in sorted(group)) for group in groups]


def kernels(program, policy, judge=None, **options):
    return spelled(program, fused(program, policy, judge, **options).groups)


def every_plan(check):
    """By brute force, each division of the stages into connected groups that has an order."""
    divisions = [[]]
    for stage in range(check.flow.size):
        divisions = [
            [*(other for other in groups if other != group), group | {stage}]
            for groups in divisions
            for group in (*groups, frozenset())
        ]
    for groups in divisions:
        connected = all(len(check.flow.pieces(group)) == 1 for group in groups)
        if connected and sort_groups(check.flow, groups, min) is not None:
            yield groups
