"""The listings of docs/tour.md are what the compiler gives. To rewrite them:

python tests/test_tour.py
"""

import os
import re
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import tenfuse
from tenfuse import pipeline
from tenfuse.fusion import greedy
from tenfuse.ir.loops import THREADS
from tenfuse.memory.arrangement import height, offsets
from tenfuse.memory.check_plan import live_bytes
from tenfuse.memory.color_blocks import color_blocks
from tenfuse.memory.interference import interference
from tenfuse.memory.liveness import liveness
from tenfuse.memory.steps import launch_steps
from tenfuse.report.text import table

ROOT = Path(__file__).parents[1]
TOUR = ROOT / "docs" / "tour.md"
# The words after a listing's language name it.
LISTING = re.compile(r"^(```\w+ ([^\n]+)\n).*?^```$", re.DOTALL | re.MULTILINE)


def compiled_part(example, **options):
    compiled, compile_graph = [], pipeline.compile_graph

    def keeping(*arguments):
        compiled.append(compile_graph(*arguments))
        return compiled[-1]

    with mock.patch.object(pipeline, "compile_graph", keeping):
        function = tenfuse.jit(example["softmax"], **example["options"] | options)
        function.explain(np.zeros(example["report"].shapes["x"], np.float32))
    return compiled[0].parts[0]


def greedy_rounds(check):
    """Watch the policy go through its list."""
    rows, ranked_pairs = [], greedy.ranked_pairs

    def shown(*groups):
        return " | ".join(" ".join(check.program.stages[n].name for n in sorted(x)) for x in groups)

    def watched(partition, sizes):
        number = str(len({row[0] for row in rows}) + 1)
        if not (pairs := ranked_pairs(partition, sizes)):
            rows.append([number, "none", "", "", "", shown(*partition.ordered())])
        for first, second in pairs:
            now = partition.owner[min(first)], partition.owner[min(second)]
            refusal = check.plain_refusal(now[0] | now[1]) or check.refusal(partition, *now)
            yield first, second
            fused = partition.owner[min(first)] == partition.owner[min(second)]
            outcome = "already one" if now[0] == now[1] else "fused" if fused else refusal
            common = partition.flow.touched(first) & partition.flow.touched(second)
            rows.append(
                [
                    number,
                    shown(first, second),
                    f"{sum(sizes[name][0] for name in common):,}",
                    str(max(abs(min(first) - max(second)), abs(min(second) - max(first)))),
                    outcome if isinstance(outcome, str) else type(outcome).__name__,
                    shown(*partition.ordered()),
                ]
            )

    with mock.patch.object(greedy, "ranked_pairs", watched):
        greedy.fuse_greedily(check)
    return table("<<>><<", [["round", "pair", "bytes", "proximity", "outcome", "groups"], *rows])


def workspace(loops, colored):
    sizes = loops.signature.typical | {THREADS.variable: 2}
    blocks, placed = {x.name: x for x in loops.blocks}, offsets(loops.plan, sizes)
    live = liveness(launch_steps(loops.launches, frozenset(blocks)))
    graph = interference(live)
    colors = color_blocks(graph, [blocks[name].space for name in live.names])
    steps = " ".join(map(str, range(len(live.alive))))
    rows = [["block", "bytes", f"launch {steps}", *["neighbors", "color"] * colored, "offset"]]
    for number, name in enumerate(live.names):
        neighbors = " ".join(live.names[n] for n in graph.neighbors[number])
        (color,) = (str(n) for n, members in enumerate(colors) if number in members)
        life = " ".join("#" if number in alive else "." for alive in live.alive)
        size, offset = str(blocks[name].size), f"{placed[name]:,}"
        rows.append([name, size, life, *[neighbors, color] * colored, offset])
    return (
        f"{table('<>>' + '<>' * colored + '>', rows)}\n\nfor 128 rows: a workspace of "
        f"{height(loops.plan, sizes):,} bytes, and a lower bound of {live_bytes(loops, sizes):,}"
    )


def listings(text):
    example = {}
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TENFUSE_DUMP=folder):
        exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], example)
        dumps = {path.stem: path.read_text(encoding="utf-8") for path in Path(folder).iterdir()}
    return dumps | {
        "greedy": greedy_rounds(compiled_part(example).fusion.check),
        "greedy with max_ops=3": greedy_rounds(compiled_part(example, max_ops=3).fusion.check),
        "color": workspace(compiled_part(example, fusion="none", memory="color").loops, True),
        "pack": workspace(compiled_part(example, fusion="none").loops, False),
        "kernel": "".join(example["report"]._code.values()),
    }


def rewritten(text):
    found = {
        name: "".join(f"{line.rstrip()}\n" for line in listing.rstrip().splitlines())
        for name, listing in listings(text).items()
    }
    return LISTING.sub(lambda listing: f"{listing[1]}{found[listing[2]]}```", text)


def test_the_listings_are_those_of_the_compiler():
    text = TOUR.read_text(encoding="utf-8")
    assert len(LISTING.findall(text)) == 8
    assert text == rewritten(text), "Run python tests/test_tour.py, and read the text around them"


def test_the_files_that_it_names_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", TOUR.read_text(encoding="utf-8"))
    missing = [x for x in paths if not any((y / x).exists() for y in (ROOT, ROOT / "src/tenfuse"))]
    assert paths and not missing


if __name__ == "__main__":
    TOUR.write_text(rewritten(TOUR.read_text(encoding="utf-8")), encoding="utf-8")
