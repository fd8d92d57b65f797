"""Rules on names: each is defined once, in a scope that its readers can see."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from onnx import GraphProto, TensorProto, ValueInfoProto

from onnxforge.model.outline import Body, Node
from onnxforge.validation.checks import CheckContext, Issue, Phase, rule
from onnxforge.validation.repairs import names as repairs
from onnxforge.validation.repairs.versions import change_ir_version
from onnxforge.wording import as_text, first_few, quoted, suggest

NamedProto = TypeVar("NamedProto", TensorProto, ValueInfoProto)

_LAST_IR_WITHOUT_CONSTANTS = 3
# Finding the nearest name compares it with every other one, so only the first few get it.
_SUGGESTIONS = 5
_CANDIDATES = 5000


@rule(
    "empty-graph-name",
    "error",
    "structure",
    "A graph or subgraph has no name.",
    why="The spec requires one, and onnx's checker refuses the model.",
    fix="Give the graph any name.",
    phase=Phase.WIRING,
)
def empty_graph_name(body: Body, context: CheckContext) -> Iterator[Issue]:
    if isinstance(body.proto, GraphProto) and not body.proto.name:
        yield Issue(
            "the graph's name is empty: give it any name", body, repair=repairs.name_graph(body)
        )


@rule(
    "unnamed-value",
    "error",
    "structure",
    "An input, an output or an initializer has no name.",
    why="Nodes reach values by name, and the empty name means that an optional one is left out.",
    fix="Name the value, or remove it.",
    phase=Phase.WIRING,
)
def unnamed_value(body: Body, context: CheckContext) -> Iterator[Issue]:
    lists = {"input": body.inputs, "initializer": body.initializers, "output": body.outputs}
    for kind, names in lists.items():
        for index, name in enumerate(names):
            if not name:
                yield Issue(
                    f"{kind} {index} has no name",
                    body,
                    repair=repairs.name_value(body, kind, index),
                )


@rule(
    "duplicate-input",
    "error",
    "structure",
    "A graph or function lists one input twice.",
    why="Callers that bind inputs by position and by name would disagree on what it holds.",
    fix="List the input once. A node may still read it twice.",
    phase=Phase.WIRING,
)
def duplicate_input(body: Body, context: CheckContext) -> Iterator[Issue]:
    if counts := repeated(body.inputs):
        entries = _by_name(body.proto.input if isinstance(body.proto, GraphProto) else ())
        for name, count in counts.items():
            repair = repairs.list_input_once(body, name, entries.get(name, ()))
            yield Issue(_listed_twice("input", name, count), body, name, repair=repair)


@rule(
    "duplicate-initializer",
    "error",
    "structure",
    "Two initializers of one graph, dense or sparse, have one name.",
    why="Readers differ on which of them counts, so the same file gives different results.",
    fix="Remove one, or rename it and its readers.",
    phase=Phase.WIRING,
)
def duplicate_initializer(body: Body, context: CheckContext) -> Iterator[Issue]:
    if (counts := repeated(body.initializers)) and isinstance(body.proto, GraphProto):
        dense = _by_name(body.proto.initializer)
        for name, count in counts.items():
            repair = None
            if len(dense.get(name, ())) == count:
                repair = repairs.keep_last_initializer(body, context.model, dense[name])
            yield Issue(_listed_twice("initializer", name, count), body, name, repair=repair)


def _listed_twice(kind: str, name: str, count: int) -> str:
    return f"the {kind} {quoted(name)} is listed {count} times: list it once"


def _by_name(entries: Iterable[NamedProto]) -> dict[str, list[NamedProto]]:
    groups: dict[str, list[NamedProto]] = {}
    for entry in entries:
        groups.setdefault(entry.name, []).append(entry)
    return groups


def repeated(names: Sequence[str]) -> dict[str, int]:
    """Return how often each name stands, for those that stand more than once."""
    if len(set(names)) == len(names):
        return {}
    return {name: count for name, count in Counter(names).items() if count > 1 and name}


@rule(
    "initializer-not-input",
    "error",
    "structure",
    "At IR version 3 or lower, an initializer is not among the graph's inputs.",
    why="Until IR version 4 an initializer could only be the default value of an input.",
    fix="Raise `ir_version` to 4, or list the initializers as inputs.",
    phase=Phase.WIRING,
)
def initializer_not_input(body: Body, context: CheckContext) -> Iterator[Issue]:
    if not 0 < context.outline.proto.ir_version <= _LAST_IR_WITHOUT_CONSTANTS:
        return
    inputs = {"", *body.inputs}
    if names := [name for name in body.initializers if name not in inputs]:
        message = (
            "before IR version 4 every initializer must also be an input, and the inputs lack "
            f"{first_few([quoted(name) for name in names])}: raise the IR version to 4"
        )
        yield Issue(
            message, body, names[0], repair=change_ir_version(_LAST_IR_WITHOUT_CONSTANTS + 1)
        )


@rule(
    "duplicate-node-name",
    "error",
    "structure",
    "Two nodes of one graph have one name.",
    why="The spec wants node names unique within a graph. onnx's checker lets this pass, but "
    "onnxruntime refuses to load the model.",
    fix="Rename one of them. Any number of nodes may have no name.",
    phase=Phase.WIRING,
)
def duplicate_node_name(body: Body, context: CheckContext) -> Iterator[Issue]:
    names = [node.proto.name for node in body.nodes]
    namesakes: dict[str, list[Node]] = {name: [] for name in repeated(names)}
    if not namesakes:
        return
    for name, node in zip(names, body.nodes, strict=True):
        if name in namesakes:
            namesakes[name].append(node)
    for name, nodes in namesakes.items():
        which = first_few([f"{as_text(node.op_type)} (node {node.index})" for node in nodes])
        message = f"{len(nodes)} nodes are named {quoted(name)}: {which}; give each its own name"
        yield Issue(message, nodes[1], repair=repairs.rename_nodes(nodes))


@rule(
    "duplicate-producer",
    "error",
    "structure",
    "A node's output has the name of another value of its graph.",
    why="A graph assigns each name once. Otherwise what a reader gets depends on the order in "
    "which a runtime happens to run the nodes.",
    fix="Give the later output a new name, and change the nodes that should read it.",
    phase=Phase.WIRING,
)
def duplicate_producer(body: Body, context: CheckContext) -> Iterator[Issue]:
    if not body.redefined:
        return
    producers: dict[str, list[Node]] = {}
    for node in body.nodes:
        for name in body.redefined.intersection(node.outputs):
            producers.setdefault(name, []).append(node)
    repair_of = {name: repairs.assign_once(body, name, nodes) for name, nodes in producers.items()}
    for node in body.nodes:
        for name, count in Counter(node.outputs).items():
            if name and (body.definitions[name] is not node or count > 1):
                message = (
                    f"its output {quoted(name)} is already {_origin(body, name)}: "
                    "a name may be assigned only once"
                )
                yield Issue(message, node, name, repair=repair_of[name])


def _origin(body: Body, name: str) -> str:
    if producer := body.definitions[name]:
        return f"an output of {producer}"
    return "an input" if name in body.inputs else "an initializer"


@rule(
    "undefined-input",
    "error",
    "structure",
    "A node reads a name that nothing defines.",
    why="No input, initializer or node output of this graph, or of one around it, has the name. "
    "It is usually left over from removing or renaming a node. A function sees only its own "
    "inputs.",
    fix="Correct the name, or add what should produce it.",
    phase=Phase.WIRING,
)
def undefined_input(body: Body, context: CheckContext) -> Iterator[Issue]:
    if body.owner:
        return  # A name that no scope defines is free in the root too.
    for count, (name, first_reader) in enumerate(body.free.items()):
        reader = first_reader
        while name not in reader.inputs:
            reader = next(inner.free[name] for inner in reader.bodies if name in inner.free)
        message = f"it reads {quoted(name)}, which is no input, initializer or node output in scope"
        hint = _nearest(name, reader.body) if count < _SUGGESTIONS else ""
        yield Issue(message + hint, reader, name)


@rule(
    "undefined-output",
    "error",
    "structure",
    "Nothing in a graph or function produces one of its outputs.",
    why="The graph has no value to return. A subgraph may not return an outer value directly.",
    fix="Correct the name, or produce it with an Identity node.",
    phase=Phase.WIRING,
    last=True,
)
def undefined_output(body: Body, context: CheckContext) -> Iterator[Issue]:
    undefined: dict[str, list[int]] = {}
    for position, name in enumerate(body.outputs):
        if name and name not in body.definitions:
            undefined.setdefault(name, []).append(position)
    for count, name in enumerate(undefined):
        repair = None
        if outer := body.scope_of(name):
            repair = repairs.return_through_identity(body, name, undefined[name])
            message = (
                f"the output {quoted(name)} is a value of {outer.path}: "
                "a subgraph must pass it through an Identity node"
            )
        else:
            message = f"nothing produces the output {quoted(name)}"
            message += _nearest(name, body) if count < _SUGGESTIONS else ""
        yield Issue(message, body, name, repair=repair)


def _nearest(name: str, body: Body) -> str:
    if len(body.definitions) > _CANDIDATES:
        return ""
    hint = suggest(as_text(name), [as_text(other) for other in body.definitions])
    return f".{hint}" if hint else ""


@rule(
    "shadowed-name",
    "error",
    "structure",
    "A node in a subgraph reuses the name of an outer value that the subgraph can see.",
    why="The spec forbids it, and tools that flatten or inline subgraphs would mix the two up.",
    fix="Rename the inner value.",
    phase=Phase.WIRING,
)
def shadowed_name(body: Body, context: CheckContext) -> Iterator[Issue]:
    for name, clash in _clashes(body):
        if producer := body.definitions[name]:
            yield Issue(
                f"its output {clash}: rename the inner one",
                producer,
                name,
                unsound=[name],
                repair=repairs.rename_inner_value(body, name),
            )


@rule(
    "shadowing-input",
    "warning",
    "structure",
    "An input or initializer of a subgraph has the name of an outer value.",
    why="onnx and onnxruntime let the inner one hide the outer one, but importers with a single "
    "table of names read the wrong value.",
    fix="Rename the subgraph's input or initializer.",
    phase=Phase.WIRING,
)
def shadowing_input(body: Body, context: CheckContext) -> Iterator[Issue]:
    for name, clash in _clashes(body):
        if body.definitions[name] is None:
            yield Issue(
                f"{clash}, which this subgraph cannot see",
                body,
                name,
                repair=repairs.rename_inner_value(body, name),
            )


def _clashes(body: Body) -> Iterator[tuple[str, str]]:
    """Yield each name of a subgraph that hides an outer value, and the clash in words."""
    for name in body.definitions if body.owner else ():
        if outer := body.visible_outside(name):
            yield name, f"{quoted(name)} is also {_origin(outer, name)} in {outer.path}"
