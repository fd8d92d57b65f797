"""Rules on names: each is defined once, in a scope that its readers can see."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from onnx import GraphProto

from onnxforge.model.outline import Body, Node, Outline
from onnxforge.validation.findings import Finding, Rule, make_finding
from onnxforge.wording import as_text, first_few, quoted, suggest

EMPTY_GRAPH_NAME = Rule(
    "empty-graph-name",
    "error",
    "structure",
    "A graph or subgraph has no name.",
    why="The spec requires one, and onnx's checker refuses the model.",
    fix="Give the graph any name.",
)
UNNAMED_VALUE = Rule(
    "unnamed-value",
    "error",
    "structure",
    "An input, an output or an initializer has no name.",
    why="Nodes reach values by name, and the empty name means that an optional one is left out.",
    fix="Name the value, or remove it.",
)
DUPLICATE_INPUT = Rule(
    "duplicate-input",
    "error",
    "structure",
    "A graph or function lists one input twice.",
    why="Callers that bind inputs by position and by name would disagree on what it holds.",
    fix="List the input once. A node may still read it twice.",
)
DUPLICATE_INITIALIZER = Rule(
    "duplicate-initializer",
    "error",
    "structure",
    "Two initializers of one graph, dense or sparse, have one name.",
    why="Readers differ on which of them counts, so the same file gives different results.",
    fix="Remove one, or rename it and its readers.",
)
INITIALIZER_NOT_INPUT = Rule(
    "initializer-not-input",
    "error",
    "structure",
    "At IR version 3 or lower, an initializer is not among the graph's inputs.",
    why="Until IR version 4 an initializer could only be the default value of an input.",
    fix="Raise `ir_version` to 4, or list the initializers as inputs.",
)
DUPLICATE_NODE_NAME = Rule(
    "duplicate-node-name",
    "error",
    "structure",
    "Two nodes of one graph have one name.",
    why="The spec wants node names unique within a graph. onnx's checker lets this pass, but "
    "onnxruntime refuses to load the model.",
    fix="Rename one of them. Any number of nodes may have no name.",
)
DUPLICATE_PRODUCER = Rule(
    "duplicate-producer",
    "error",
    "structure",
    "A node's output has the name of another value of its graph.",
    why="A graph assigns each name once. Otherwise what a reader gets depends on the order in "
    "which a runtime happens to run the nodes.",
    fix="Give the later output a new name, and change the nodes that should read it.",
)
UNDEFINED_INPUT = Rule(
    "undefined-input",
    "error",
    "structure",
    "A node reads a name that nothing defines.",
    why="No input, initializer or node output of this graph, or of one around it, has the name. "
    "It is usually left over from removing or renaming a node. A function sees only its own "
    "inputs.",
    fix="Correct the name, or add what should produce it.",
)
UNDEFINED_OUTPUT = Rule(
    "undefined-output",
    "error",
    "structure",
    "Nothing in a graph or function produces one of its outputs.",
    why="The graph has no value to return. A subgraph may not return an outer value directly.",
    fix="Correct the name, or produce it with an Identity node.",
)
SHADOWED_NAME = Rule(
    "shadowed-name",
    "error",
    "structure",
    "A node in a subgraph reuses the name of an outer value that the subgraph can see.",
    why="The spec forbids it, and tools that flatten or inline subgraphs would mix the two up.",
    fix="Rename the inner value.",
)
SHADOWING_INPUT = Rule(
    "shadowing-input",
    "warning",
    "structure",
    "An input or initializer of a subgraph has the name of an outer value.",
    why="onnx and onnxruntime let the inner one hide the outer one, but importers with a single "
    "table of names read the wrong value.",
    fix="Rename the subgraph's input or initializer.",
)

_LAST_IR_WITHOUT_CONSTANTS = 3
# Finding the nearest name compares it with every other one, so only the first few get it.
_SUGGESTIONS = 5
_CANDIDATES = 5000


def check_names(outline: Outline) -> Iterator[Finding]:
    """Check the names of every graph and function."""
    old_ir = 0 < outline.proto.ir_version <= _LAST_IR_WITHOUT_CONSTANTS
    for body in outline.bodies:
        if isinstance(body.proto, GraphProto) and not body.proto.name:
            yield make_finding(
                EMPTY_GRAPH_NAME, "the graph's name is empty: give it any name", body
            )
        yield from _check_interface(body)
        if old_ir:
            yield from _check_initializers_are_inputs(body)
        yield from _check_node_names(body)
        yield from _check_producers(body)
        yield from _check_shadowing(body) if body.owner else _check_reads(body)
        yield from _check_outputs(body)


def repeated(names: Sequence[str]) -> dict[str, int]:
    """Return how often each name stands, for those that stand more than once."""
    if len(set(names)) == len(names):
        return {}
    return {name: count for name, count in Counter(names).items() if count > 1 and name}


def _check_interface(body: Body) -> Iterator[Finding]:
    lists = {"input": body.inputs, "initializer": body.initializers, "output": body.outputs}
    for kind, names in lists.items():
        for index, name in enumerate(names):
            if not name:
                yield make_finding(UNNAMED_VALUE, f"{kind} {index} has no name", body)
    for rule, kind in (DUPLICATE_INPUT, "input"), (DUPLICATE_INITIALIZER, "initializer"):
        for name, count in repeated(lists[kind]).items():
            body.redefined.add(name)
            message = f"the {kind} {quoted(name)} is listed {count} times: list it once"
            yield make_finding(rule, message, body, name)


def _check_initializers_are_inputs(body: Body) -> Iterator[Finding]:
    inputs = {"", *body.inputs}
    if names := [name for name in body.initializers if name not in inputs]:
        message = (
            "before IR version 4 every initializer must also be an input, and the inputs lack "
            f"{first_few([quoted(name) for name in names])}: raise the IR version to 4"
        )
        yield make_finding(INITIALIZER_NOT_INPUT, message, body, names[0])


def _check_node_names(body: Body) -> Iterator[Finding]:
    names = [node.proto.name for node in body.nodes]
    namesakes: dict[str, list[Node]] = {name: [] for name in repeated(names)}
    for name, node in zip(names, body.nodes, strict=True):
        if name in namesakes:
            namesakes[name].append(node)
    for name, nodes in namesakes.items():
        which = first_few([f"{as_text(node.proto.op_type)} (node {node.index})" for node in nodes])
        message = f"{len(nodes)} nodes are named {quoted(name)}: {which}; give each its own name"
        yield make_finding(DUPLICATE_NODE_NAME, message, nodes[1])


def _check_producers(body: Body) -> Iterator[Finding]:
    definitions = body.definitions
    for node in body.nodes:
        twice = repeated(node.outputs) if len(node.outputs) > 1 else ()
        for name in dict.fromkeys(node.outputs) if twice else node.outputs:
            if name and (definitions[name] is not node or name in twice):
                body.redefined.add(name)
                message = (
                    f"its output {quoted(name)} is already {_origin(body, name)}: "
                    "a name may be assigned only once"
                )
                yield make_finding(DUPLICATE_PRODUCER, message, node, name)


def _origin(body: Body, name: str) -> str:
    if producer := body.definitions[name]:
        return f"an output of {producer}"
    return "an input" if name in body.inputs else "an initializer"


def _check_reads(root: Body) -> Iterator[Finding]:
    for count, (name, first_reader) in enumerate(root.free.items()):
        reader = first_reader
        while name not in reader.inputs:
            reader = next(body.free[name] for body in reader.bodies if name in body.free)
        message = f"it reads {quoted(name)}, which is no input, initializer or node output in scope"
        hint = _nearest(name, reader.body) if count < _SUGGESTIONS else ""
        yield make_finding(UNDEFINED_INPUT, message + hint, reader, name)


def _check_outputs(body: Body) -> Iterator[Finding]:
    undefined = [n for n in dict.fromkeys(body.outputs) if n and n not in body.definitions]
    for count, name in enumerate(undefined):
        if outer := body.scope_of(name):
            message = (
                f"the output {quoted(name)} is a value of {outer.path}: "
                "a subgraph must pass it through an Identity node"
            )
        else:
            message = f"nothing produces the output {quoted(name)}"
            message += _nearest(name, body) if count < _SUGGESTIONS else ""
        yield make_finding(UNDEFINED_OUTPUT, message, body, name)


def _nearest(name: str, body: Body) -> str:
    if len(body.definitions) > _CANDIDATES:
        return ""
    hint = suggest(as_text(name), [as_text(other) for other in body.definitions])
    return f".{hint}" if hint else ""


def _check_shadowing(body: Body) -> Iterator[Finding]:
    for name, producer in body.definitions.items():
        outer = visible_outside(body, name)
        if outer is None:
            continue
        clash = f"{quoted(name)} is also {_origin(outer, name)} in {outer.path}"
        if producer:
            body.unsound.add(name)
            yield make_finding(
                SHADOWED_NAME, f"its output {clash}: rename the inner one", producer, name
            )
        else:
            yield make_finding(
                SHADOWING_INPUT, f"{clash}, which this subgraph cannot see", body, name
            )


def visible_outside(body: Body, name: str) -> Body | None:
    """Return the outer body that defines `name` before the node that holds `body`."""
    while owner := body.owner:
        body = owner.body
        if name in body.definitions:
            producer = body.definitions[name]
            if producer is None or producer.index < owner.index:
                return body
    return None
