"""Repairs of names that are missing, repeated or hidden."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import GraphProto, TensorProto, helper

from onnxforge.errors import ForgeError
from onnxforge.model import Model
from onnxforge.model.edits import GraphEdits, is_bound_by_name
from onnxforge.model.outline import Body, Node
from onnxforge.validation.checks import Repair
from onnxforge.wording import as_text, quoted


def name_graph(body: Body) -> Repair:
    """Name a subgraph after its attribute, and the main graph "main"."""
    name = body.attribute or "main"
    return Repair(f"named the graph {quoted(name)}", lambda _: setattr(body.proto, "name", name))


def name_value(body: Body, kind: str, index: int) -> Repair | None:
    """Name an input or drop an initializer. No node can read either of them."""
    graph = body.proto
    if not isinstance(graph, GraphProto) or kind == "output":
        return None

    def name_input(edits: GraphEdits) -> None:
        graph.input[index].name = edits.fresh_name(f"input_{index}")

    def drop(edits: GraphEdits) -> None:
        if (sparse_index := index - len(graph.initializer)) < 0:
            edits.discard(graph.initializer, [graph.initializer[index]])
        else:
            edits.discard(graph.sparse_initializer, [graph.sparse_initializer[sparse_index]])

    if kind == "input":
        return Repair(f"named input {index}", name_input, safe=body.owner is not None)
    return Repair(f"removed initializer {index}, which has no name to be read by", drop)


def list_input_once(body: Body, name: str, entries: Sequence[object]) -> Repair | None:
    """Keep the first entry of an input of the model. Those of other graphs bind by position."""
    if body.owner or body.function:
        return None
    first, *others = entries
    return Repair(
        f"listed the input {quoted(name)} once",
        lambda edits: edits.discard(body.proto.input, others),
        safe=all(other == first for other in others),
    )


def keep_last_initializer(body: Body, model: Model, tensors: Sequence[TensorProto]) -> Repair:
    """Keep the last of the dense initializers of one name, which is the one onnxruntime uses."""
    graph = body.proto
    assert isinstance(graph, GraphProto)
    *others, last = tensors
    return Repair(
        f"kept the last initializer {quoted(last.name)}",
        lambda edits: edits.discard(graph.initializer, others),
        safe=all(_same_values(model, other, last) for other in others),
    )


def _same_values(model: Model, one: TensorProto, other: TensorProto) -> bool:
    if one == other:
        return True
    if (one.data_type, one.dims) != (other.data_type, other.dims):
        return False
    try:
        return model.whole_payload(one).sha256() == model.whole_payload(other).sha256()
    except ForgeError:  # Such a tensor has a finding of its own.
        return False


def rename_nodes(nodes: Sequence[Node]) -> Repair:
    """Give new names to all but the first of the nodes that share one."""

    def apply(edits: GraphEdits) -> None:
        for node in nodes[1:]:
            node.proto.name = edits.fresh_name(node.label)

    return Repair(f"renamed all but the first node named {quoted(nodes[0].label)}", apply)


def rename_inner_value(body: Body, name: str) -> Repair | None:
    """Rename a value of a subgraph that hides an outer one."""
    if not isinstance(name, str):  # protobuf cannot write a name that is not UTF-8.
        return None
    return Repair(
        f"renamed the subgraph's own {quoted(name)}",
        lambda edits: edits.rename(body, name, edits.fresh_name(name)),
        safe=not is_bound_by_name(body, name),
    )


def return_through_identity(body: Body, name: str, positions: Sequence[int]) -> Repair | None:
    """Let a subgraph return an outer value, at these `positions`, as the spec allows."""
    graph = body.proto
    if not (isinstance(graph, GraphProto) and isinstance(name, str) and body.visible_outside(name)):
        return None

    def apply(edits: GraphEdits) -> None:
        for position in positions:
            own = graph.output[position].name = edits.fresh_name(name)
            edits.insert(body, len(body.nodes), helper.make_node("Identity", [name], [own]))

    return Repair(
        f"passed {quoted(name)} through an Identity node",
        apply,
        safe=not is_bound_by_name(body, name),
    )


def assign_once(body: Body, name: str, producers: Sequence[Node]) -> Repair | None:
    """Give each assignment of `name` a name of its own. A reader gets the last one before it.

    The model's input keeps the name, or else the last assignment does.
    """
    readers = list(body.readers(name))
    is_given = body.definitions[name] is None
    is_output = name in body.outputs
    if any(reader.body is not body for reader in readers) or (is_given and is_output):
        return None

    def apply(edits: GraphEdits) -> None:
        assignments = [(n, i) for n in producers for i, out in enumerate(n.outputs) if out == name]
        renamed = dict.fromkeys(assignments if is_given else assignments[:-1])
        current = None
        for node in sorted({*readers, *producers}, key=lambda node: node.index):
            for position, read in enumerate(node.inputs):
                if read == name and current:
                    edits.set_input(node, position, current)
            for position, output in enumerate(node.outputs):
                if (node, position) in renamed:
                    current = node.proto.output[position] = edits.fresh_name(as_text(name))
                elif output == name:
                    current = None

    message = f"gave each value named {quoted(name)} its own name; a node reads the last before it"
    return Repair(message, apply, safe=not readers and not is_output)
