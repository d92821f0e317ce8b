"""What an ONNX graph's names alone tell: which nodes matter, their order, and how many they are."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import onnx

from tenfuse.base.errors import ModelError, UnsupportedError
from tenfuse.frontends.limits import MAX_NESTING, MAX_NODES

FunctionKey = tuple[str, str, str]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def function_key(node: onnx.NodeProto) -> FunctionKey:
    return domain_of(node.domain), node.op_type, node.overload


def node_name(node: onnx.NodeProto, position: int) -> str:
    return text(node.name) or f"{text(node.op_type)}_{position}"


def text(name: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def reads(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and the outer names that its subgraphs use."""
    names = [name for name in node.input if name]
    return names + [name for graph in subgraphs(node) for name in _captured(graph)]


def _captured(graph: onnx.GraphProto) -> list[str]:
    own = {port.name for port in graph.input} | {x.name for x in graph.initializer}
    own.update(name for inner in graph.node for name in inner.output)
    used = [name for inner in graph.node for name in reads(inner)]
    return [name for name in (*used, *(x.name for x in graph.output)) if name not in own]


def lone_arms(graph: onnx.GraphProto) -> dict[str, str]:
    """The names that nothing reads but one arm of one `If`, each with that arm."""
    readers: dict[str, set[str]] = {port.name: {""} for port in graph.output}
    for position, node in enumerate(graph.node):
        arms = node.attribute if node.op_type == "If" else ()
        for name in node.input if arms else reads(node):
            readers.setdefault(name, set()).add("")
        for arm in arms:
            for name in _captured(arm.g):
                readers.setdefault(name, set()).add(f"{node_name(node, position)}.{arm.name}")
    return {name: arm for name, (arm, *others) in readers.items() if arm and not others}


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], wanted: Iterable[str], given: Container[str]
) -> tuple[list[int], set[str]]:
    """The positions of the nodes that `wanted` depends on, and every name that is read.

    The order is the file's, but for nodes that it lists after their readers.
    """
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in node.output:
            if name and name not in given and producers.setdefault(name, position) != position:
                raise ModelError(f"two nodes produce the value {name!r}. Export the model again.")
    read = set(wanted)
    sources: dict[int, list[int]] = {}
    stack = [producers[name] for name in read if name in producers]
    while stack:
        if (position := stack.pop()) not in sources:
            read.update(names := reads(nodes[position]))
            sources[position] = [producers[name] for name in names if name in producers]
            stack += sources[position]
    order: dict[int, None] = {}
    entered: set[int] = set()
    work = [(position, False) for position in sorted(sources, reverse=True)]
    while work:
        position, ready = work.pop()
        if ready:
            order[position] = None
        elif position not in entered:
            entered.add(position)
            work += [(position, True), *((source, False) for source in sources[position])]
        elif position not in order:
            name = nodes[position].output[0]
            raise ModelError(f"the value {name!r} depends on itself. Export the model again.")
    return list(order), read


def check_size(graph: onnx.GraphProto, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> None:
    """Refuse a model that is too large or too deep, without expanding its functions."""
    counted: dict[tuple[FunctionKey, int], int] = {}

    def count(nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise too_deep()
        total = len(nodes)
        for node in nodes if total <= MAX_NODES else ():
            total += sum(count(inner.node, depth + 1) for inner in subgraphs(node))
            if functions and (key := function_key(node)) in functions:
                if (key, depth) not in counted:
                    counted[key, depth] = count(functions[key].node, depth + 1)
                total += counted[key, depth]
        if total > MAX_NODES:
            raise too_many()
        return total

    count(graph.node, 0)


def too_deep() -> UnsupportedError:
    return UnsupportedError(
        f"subgraphs and functions nest more than {MAX_NESTING} deep, or a function calls itself"
    )


def too_many() -> UnsupportedError:
    return UnsupportedError(f"the model has more than {MAX_NODES} nodes. Compile it in parts.")
