"""Describe a model in several parts, for `flow_figures`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from tenfuse.expr import Index, Var
from tenfuse.ir import flow as f
from tenfuse.report.formulas import Formulas, Row

if TYPE_CHECKING:
    from tenfuse.pipeline import Compiled


def describe_flow(
    compiled: Compiled, leaves: dict[Var, Row], describe: Callable[[Compiled], dict[str, Any]]
) -> dict[str, Any]:
    assert compiled.flow
    flow, signature = compiled.flow, compiled.flow.signature
    computed = {symbol.var: symbol for symbol in signature.symbols if symbol.computed}
    formulas = Formulas(leaves | {var: ["sum", [x.most or 0]] for var, x in computed.items()})
    planned: set[Var] = set()
    late: list[int] = []

    def note(sizes: Iterator[Index]) -> None:
        planned.update(var for size in sizes for var in size.variables if var in computed)

    def part(run: f.Run) -> dict[str, Any]:
        note(block.size for block in compiled.parts[run.part].loops.blocks)
        late.extend([run.part] if planned else [])
        return {"part": run.part}

    def items(routine: f.Routine) -> Iterator[dict[str, Any]]:
        for stretch in routine:
            for slot in stretch.slots:
                note(size for _, size in slot.members)
                yield {"slot": [formulas.add(size) for _, size in slot.members]}
            for step in stretch.steps:
                if isinstance(step, f.Run):
                    yield part(step)
                elif not isinstance(step, f.Read):
                    routines = [list(items(inner)) for inner in f.routines(step)]
                    repeats = isinstance(step, f.Repeat)
                    routines += (
                        [[part(step.copy)]] if isinstance(step, f.Repeat) and step.copy else []
                    )
                    source = step.source is not None and signature.sources[step.source]
                    owner = f"{source.kind} {source.name!r}" if source else "the program"
                    yield {
                        "routines": routines,
                        "stays": bool(f.defined(step)),
                        "stacked": repeats and bool(f.defined(step)),
                        "what": f"are {'the loop' if repeats else 'the two arms'} of {owner}",
                    }

    main, parts = list(items(flow.main)), []
    for each in compiled.parts:
        ports = each.program.signature.inputs
        inputs = {port.name: list(map(formulas.add, port.shape)) for port in ports}
        parts.append(describe(each) | {"inputs": inputs, "code": {}})
    return {
        "formulas": formulas.rows,
        "main": main,
        "parts": parts,
        "code": dict(compiled.code.kernels),
        "planned_at_run_time": late[0] if late else None,
        "computed_sizes": {x.label: x.most for var, x in computed.items() if var in planned},
    }
