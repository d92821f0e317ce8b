"""`tenfuse verify`: compare a model's outputs with a reference, and find where they part.

If they differ, the model is compiled again with every inner value for an output. That changes
what fuses, so a difference that it hides is then sought by bisection, one value at a time.
With a `--precision` that rounds, the error without that permission is shown too.
A saved model is compared with the ONNX file that it came from, and only at its outputs.
The exit status is 1 for a difference.
"""

from __future__ import annotations

import argparse
import json
import math
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from tenfuse.api.interface import Interface
from tenfuse.api.model import Model
from tenfuse.api.saving import open_archive
from tenfuse.base.dtypes import Array, DType
from tenfuse.base.errors import InputError
from tenfuse.cli.compiling import add_model_flags, compile_model, require_onnx
from tenfuse.cli.feeds import add_input_flag, model_and_feeds
from tenfuse.cli.reference import REFERENCES, default_reference, run_reference
from tenfuse.runtime.archive import is_archive

_TOLERANCES = {DType.FLOAT16: 1e-2, DType.BFLOAT16: 5e-2, DType.FLOAT32: 1e-4, DType.FLOAT64: 1e-6}
_ROUNDED_TOLERANCES = {"bfloat16x3": 1e-3, "bfloat16": _TOLERANCES[DType.BFLOAT16]}


@dataclass(frozen=True)
class Comparison:
    """`error` is the largest difference over the largest value, and None if there is no such."""

    name: str
    agrees: bool
    error: float | None
    finding: str


@dataclass(frozen=True)
class Producer:
    node: str
    op_type: str
    value: str


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser("verify", help="compare a model's results with a reference")
    add_model_flags(parser, saved=True, whole=True)
    parser.add_argument(
        "source", nargs="?", metavar="MODEL.onnx", help="for a saved model, the file it came from"
    )
    add_input_flag(parser)
    parser.add_argument(
        "--reference", choices=REFERENCES, help="default: onnxruntime if it is installed"
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        help="of each float tensor's largest value (default: 1e-4 for float32, "
        "1e-3 with bfloat16x3, 5e-2 with bfloat16)",
    )
    parser.set_defaults(run=_verify)


def compare(
    name: str, actual: Array, expected: Array, tolerance: float | None, precision: str | None = None
) -> Comparison:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        ours, theirs = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
        return Comparison(name, False, None, f"is {ours}, where the reference has {theirs}")
    if not (dtype := DType.of(actual.dtype)).is_float:
        count = int(np.count_nonzero(actual != expected))
        return Comparison(name, not count, None, f"differs in {count} of {actual.size} elements")
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return Comparison(name, False, None, "differs in where it is NaN or infinite")
    difference = float(np.max(abs(actual[finite] - expected[finite]), initial=0))
    error = difference / (float(np.max(abs(expected[finite]), initial=0)) or 1.0)
    usual = max(_TOLERANCES[dtype], _ROUNDED_TOLERANCES.get(precision or "", 0))
    allowed = usual if tolerance is None else tolerance
    finding = f"differs by {error:.2g} of its largest value (tolerance {allowed:g})"
    return Comparison(name, error <= allowed, error if math.isfinite(error) else None, finding)


def _verify(arguments: argparse.Namespace) -> int:
    if arguments.tolerance is not None and not arguments.tolerance >= 0:
        raise InputError(f"--tolerance must be at least 0, not {arguments.tolerance}")
    arguments.reference = arguments.reference or default_reference()
    saved, source = _saved_and_source(arguments.model, arguments.source)
    interface, producers = _survey(source)
    arguments.model = saved or source
    model, feeds = model_and_feeds(arguments)
    outputs = list(dict.fromkeys(port.name for port in interface.outputs))
    if saved:
        outputs = _kept_outputs(model, interface, producers, feeds)
        # Inputs that were made constants, or dropped, are for the reference alone.
        unused = {x.name for x in interface.inputs} - {x.name for x in model.inputs}
        actual = model.run({name: x for name, x in feeds.items() if name not in unused})
    else:
        actual = model.run(feeds)
    reference = partial(run_reference, arguments.reference, source, interface, feeds)
    expected = reference(outputs)
    if actual.keys() != expected.keys():
        raise InputError(f"the outputs are {list(actual)}, but the reference has {list(expected)}")
    bounds = arguments.tolerance, arguments.precision
    found, plain = [compare(x, actual[x], expected[x], *bounds) for x in actual], []
    if arguments.precision in _ROUNDED_TOLERANCES:
        exact = compile_model(arguments, precision=None).run(feeds)
        plain = [compare(x, exact[x], expected[x], arguments.tolerance) for x in exact]
    agrees = all(comparison.agrees for comparison in found)
    first = None if agrees or saved else _first_departure(arguments, feeds, producers, reference)
    if arguments.json:
        report = {
            "reference": arguments.reference,
            "agrees": agrees,
            "outputs": [asdict(comparison) for comparison in found],
            **({"without_precision": list(map(asdict, plain))} if plain else {}),
            "first_departure": first and {**asdict(first[0]), "finding": first[1].finding},
        }
        print(json.dumps(report, indent=2))
        return int(not agrees)
    for comparison in found:
        print(f"{'ok' if comparison.agrees else 'WRONG'}: {comparison.name} {comparison.finding}")
    for comparison in plain:
        print(f"Without --precision, {comparison.name} {comparison.finding}")
    print(f"The model {'agrees with' if agrees else 'departs from'} {arguments.reference}.")
    if saved and not agrees:
        print(f"If {source} passes `tenfuse verify` by itself, {saved} was made of another file.")
    if first:
        producer, comparison = first
        print(
            f"The first operator that departs is {producer.op_type} {producer.node!r}: "
            f"its output {producer.value!r} {comparison.finding}."
        )
    return int(not agrees)


def _saved_and_source(first: str, second: str | None) -> tuple[str | None, str]:
    """The two files may come in either order."""
    if second is None and is_archive(first):
        raise InputError(
            f"{first} is already compiled. Name the ONNX file that it came from too: "
            "tenfuse verify MODEL.tenfuse MODEL.onnx"
        )
    if second is None:
        return None, first
    saved, source = (second, first) if is_archive(second) else (first, second)
    open_archive(saved)  # which says what is wrong with it
    require_onnx(source)
    return saved, source


def _kept_outputs(
    model: Model, interface: Interface, producers: Sequence[Producer], feeds: Mapping[str, Array]
) -> list[str]:
    """The source's names for a saved model's outputs, once it is clear that the two go together."""
    inputs = {port.name for port in (*interface.inputs, *interface.overridable)}
    values = {*(x.name for x in interface.outputs), *(x.value for x in producers)}
    kept = [x.name if x.name in values else re.sub(r"\[\d+]$", "", x.name) for x in model.outputs]
    if foreign := ({x.name for x in model.inputs} - inputs) | (set(kept) - values):
        raise InputError(f"the saved model has {min(foreign)!r}, which that ONNX file does not")
    if missing := [port.name for port in interface.inputs if port.name not in feeds]:
        raise InputError(
            f"the saved model does not take {missing[0]!r}, but the reference does. Give all "
            "inputs with --input, and for a constant the value that was compiled in"
        )
    return list(dict.fromkeys(kept))


def _survey(path: str) -> tuple[Interface, list[Producer]]:
    """With the values that the outputs need, in an order of evaluation."""
    from tenfuse.frontends.onnx.model_file import ModelFile
    from tenfuse.frontends.onnx.structure import needed_nodes, node_name

    proto = ModelFile(path).proto
    graph = proto.graph
    order, read = needed_nodes(graph.node, [port.name for port in graph.output], ())
    return Interface.of(proto), [
        Producer(node_name(node, position), node.op_type, value)
        for position in order
        for node in [graph.node[position]]
        for value in node.output
        if value in read and node.op_type != "Constant"
    ]


def _first_departure(
    arguments: argparse.Namespace,
    feeds: Mapping[str, Array],
    producers: Sequence[Producer],
    reference: Callable[[Sequence[str]], dict[str, Array]],
) -> tuple[Producer, Comparison] | None:
    names = [producer.value for producer in producers]
    expected = reference(names) if names else {}
    producers = [producer for producer in producers if producer.value in expected]

    def departure(chosen: Sequence[Producer]) -> tuple[Producer, Comparison] | None:
        if not chosen:
            return None
        model = compile_model(arguments, outputs=[producer.value for producer in chosen])
        actual = model.run({port.name: feeds[port.name] for port in model.inputs})
        for producer in chosen:
            name, bounds = producer.value, (arguments.tolerance, arguments.precision)
            if not (x := compare(name, actual[name], expected[name], *bounds)).agrees:
                return producer, x
        return None

    if first := departure(producers):
        return first
    place = bisect_left(producers, True, key=lambda producer: bool(departure([producer])))
    return departure(producers[place : place + 1])
