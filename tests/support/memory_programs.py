"""Small loop programs for the tests of memory planning. Their kernels touch blocks and no more."""

from dataclasses import replace

from hypothesis import strategies as st

from tenfuse.base.dtypes import DType
from tenfuse.expr import ONE, ZERO, Var, as_index, constant, size
from tenfuse.expr.value import Load
from tenfuse.ir.loops import THREADS, For, If, Kernel, Launch, Loops, Parameter, Phase, Store
from tenfuse.ir.memory import Block
from tenfuse.ir.signature import Signature, Symbol
from tenfuse.memory.liveness import Branch, Loop, Step

BATCH, LENGTH = size("batch"), size("length")
SIGNATURE = Signature(
    (), (), (Symbol(BATCH.variable, "batch", 2), Symbol(LENGTH.variable, "length", 128)), (), ()
)


def at(batch=2, length=128, threads=2):
    return {BATCH.variable: batch, LENGTH.variable: length, THREADS.variable: threads}


def step(defines="", reads="", overwrites=()):
    """Each letter is a block."""
    return Step(frozenset(defines + reads), frozenset(defines), tuple(map(tuple, overwrites)))


def blocks(sizes):
    return tuple(Block(name, as_index(value)) for name, value in sizes.items())


def body(steps):
    statements = []
    for item in steps:
        if isinstance(item, Loop):
            statements.append(For(Var("i", constant(3)), body(item.body)))
        elif isinstance(item, Branch):
            statements.append(If(BATCH, *map(body, item.arms)))
        else:
            places = [Load(DType.FLOAT32, name, (ZERO,), ONE) for name in sorted(item.uses)]
            stores = tuple(Store(place, place) for place in places)
            statements.append(Phase("", stores, tuple(item.defines), item.overwrites))
    return tuple(statements)


def kernel(scratch=(), steps=(), parameters=(), overwrites=()):
    return Kernel("k", parameters, scratch, (), Var("tile", ONE), body(steps), overwrites)


def launch(writes, reads=(), in_place=False, scratch=None):
    """With `in_place`, the first result may be written over any operand."""
    written = [Parameter(f"w{n}", DType.FLOAT32, True) for n in range(len(writes))]
    read = [Parameter(f"r{n}", DType.FLOAT32, False) for n in range(len(reads))]
    overwrites = tuple(("w0", parameter.name) for parameter in read) if in_place else ()
    own = (blocks({"s": scratch}), [step("s")]) if scratch is not None else ((), ())
    return Launch(kernel(*own, (*written, *read), overwrites), (*writes, *reads), ())


def program(sizes, *launches):
    return Loops(SIGNATURE, launches, {}, blocks(sizes))


def one_kernel(scratch, steps):
    return program({}, Launch(kernel(scratch, steps), (), ()))


def trees(names="abcdef"):
    letters = st.sets(st.sampled_from(names), max_size=2).map(lambda x: "".join(sorted(x)))

    @st.composite
    def leaves(draw):
        defines, reads = draw(letters), draw(letters)
        pairs = [(new, old) for new in defines + reads for old in reads if new != old]
        return step(defines, reads, [pair for pair in pairs if draw(st.booleans())])

    def nested(inner):
        runs = st.lists(inner, max_size=4).map(tuple)
        return runs.map(Loop) | st.tuples(runs, runs).map(Branch)

    return st.lists(st.recursive(leaves(), nested, max_leaves=5), min_size=2, max_size=7).map(tuple)


SYMBOLIC_SIZES = [
    ZERO,
    constant(100),
    constant(4096),
    BATCH * 4,
    LENGTH * 12,
    BATCH * LENGTH * 64,
    BATCH * LENGTH * 256,
    BATCH * LENGTH * LENGTH * 4,
    (LENGTH + 1) // 2 * 128,
]


def random_program(random, count, reach=6):
    """Launches that read recent blocks. Some write a block in parts, or write the output."""
    sizes, launches = {}, []
    for position in range(count):
        recent = list(sizes)[-reach:]
        reads = [random.choice(recent) for _ in range(random.randint(0, 3)) if recent]
        kind = random.random()
        if kind < 0.15 and recent:
            target = random.choice(recent)
        elif kind < 0.25:
            target = "output"
        else:
            target = f"t{position}"
            like_operand = reads and random.random() < 0.5
            sizes[target] = sizes[reads[0]] if like_operand else random.choice(SYMBOLIC_SIZES)
        scratch = random.choice([None, None, 1000, 30000, LENGTH * 16])
        made = launch([target], reads, random.random() < 0.5, scratch)
        launches.append(replace(made, stages=(position,)))
    return program(sizes, *launches)
