"""Finds the node for which a runtime refuses to load a model, where its message names none."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import suppress

from onnxforge.backends.runner import Runner
from onnxforge.errors import ForgeError
from onnxforge.model import ExternalDataError, Model
from onnxforge.model.edits import keep_in_order, remove_entries, weights_to_inputs
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.model.walk import tensors
from onnxforge.tensors.encoding import element_count

_MAX_COPIED_BYTES = 2**28
_LARGE_ELEMENTS = 2**16


def refused_node(model: Model, runner: Runner, cause: str) -> Node | None:
    """Return the node of the main graph with which loading begins to fail for `cause`.

    Ever shorter beginnings of the graph are loaded, by bisection. There is no such node if the
    model fails alike without any.
    """
    order = Outline.of(model.proto).main.order
    with suppress(ForgeError):  # A damaged model may not be writable.
        for candidate in (_without_large_weights(model), model):
            if candidate is None or not is_cheap_to_copy(candidate):
                continue

            def fails(count: int, candidate: Model = candidate) -> bool:
                with runner.loaded(_first_nodes(candidate, count)) as loading:
                    return not loading.ok and loading.cause == cause

            if fails(len(order)):
                count = bisect_left(range(len(order)), True, key=fails)
                return order[count - 1] if count else None
    return None


def is_cheap_to_copy(model: Model) -> bool:
    """Tell whether the model, with its external data, may be written out several times."""
    external = (site.tensor for site in tensors(model.proto) if site.tensor.external_data)
    try:
        size = model.serialized().size + sum(model.payload(tensor).size for tensor in external)
    except ExternalDataError:
        return False
    return size <= _MAX_COPIED_BYTES


def _without_large_weights(model: Model) -> Model | None:
    """Return a copy that has inputs in their place, or None if there are no large weights."""
    light = model.copy()
    graph = light.proto.graph
    large = [tensor for tensor in graph.initializer if element_count(tensor) > _LARGE_ELEMENTS]
    weights_to_inputs(light.proto, [tensor for tensor in large if isinstance(tensor.name, str)])
    return light if large else None


def _first_nodes(model: Model, count: int) -> Model:
    """Return a copy with only the first `count` nodes, whose unread results become outputs."""
    part = model.copy()
    graph = part.proto.graph
    main = Body(graph, "")
    kept, dropped = main.order[:count], main.order[count:]
    made = dict.fromkeys(name for node in kept for name in node.outputs)
    gone = {name for node in dropped for name in node.outputs} - made.keys()
    wanted = {name for node in dropped for name in node.reads}.difference(main.outputs)
    keep_in_order(graph.node, [node.proto for node in kept])
    remove_entries(graph.output, lambda output: output.name in gone)
    for name in made:
        if name and name in wanted and isinstance(name, str):
            graph.output.add(name=name)
    if not graph.output:  # A graph without outputs would fail for that alone.
        graph.output.extend(graph.input[:1])
    return part
