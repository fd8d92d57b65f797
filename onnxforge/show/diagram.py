"""Turns a model and its errors into boxes and arrows, for any format to draw."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

from onnx import GraphProto, ModelProto, ValueInfoProto

from onnxforge.model.descriptions import operator_name
from onnxforge.model.outline import Body, Node, Outline, Position
from onnxforge.model.walk import MAIN
from onnxforge.tensors.type_text import describe_tensor, describe_type
from onnxforge.validation import Finding
from onnxforge.wording import as_text


@dataclass
class Box:
    """A node, an input or output, a faulty weight, or the model as a whole."""

    kind: Literal["node", "port", "model"]
    lines: tuple[str, ...]
    frame: str = ""
    """The subgraph or function that it lies in; "" for the main graph."""
    faults: list[str] = field(default_factory=list)


@dataclass
class Diagram:
    """Boxes, and arrows between their positions in the list."""

    boxes: list[Box] = field(default_factory=list)
    edges: dict[tuple[int, int], None] = field(default_factory=dict)
    """A set that keeps its order."""


def diagram_of(proto: ModelProto, errors: Sequence[Finding]) -> Diagram:
    """Return the diagram of a model. Every error is on some box."""
    sketch = _Sketch({error.tensor for error in errors if error.position is None})
    for body in Outline.of(proto).bodies:
        if body.owner is None:
            sketch.add_body(body)
    whole_model = Box("model", ("the model",))
    for error in errors:
        box = sketch.nodes.get(error.position) or sketch.values.get((error.graph, error.tensor))
        (box or whole_model).faults.append(error.rule)
    if whole_model.faults:
        sketch.diagram.boxes.append(whole_model)
    return sketch.diagram


class _Sketch:
    def __init__(self, faulty_values: set[str | None]) -> None:
        self.diagram = Diagram()
        self.nodes: dict[Position | None, Box] = {}
        self.values: dict[tuple[str | None, str | None], Box] = {}
        self._faulty_values = faulty_values
        self._sources: dict[tuple[Body | None, str], int] = {}
        """The box that each value comes from, by the body that defines it."""

    def add_body(self, body: Body, owner: int | None = None) -> None:
        """Add one graph. The results of a subgraph flow into `owner`, the node that holds it."""
        graph = body.proto if isinstance(body.proto, GraphProto) else GraphProto()
        weights = {tensor.name: tensor for tensor in graph.initializer}
        for name, type_text in _typed(body.inputs, graph.input):
            if name not in weights:
                self._sources[body, name] = self._add_value(body, name, type_text)
        # Sound weights would double the size of the picture, and tell nothing.
        for name, weight in weights.items():
            if name in self._faulty_values:
                self._sources[body, name] = self._add_value(body, name, describe_tensor(weight))
        boxes = [self._add_node(node) for node in body.nodes]
        for node, box in zip(body.nodes, boxes, strict=True):
            for name in node.inputs:
                self._connect(body, name, box)
            for inner in node.bodies:
                self.add_body(inner, box)
        for name, type_text in _typed(body.outputs, graph.output):
            if owner is None or name in self._faulty_values:
                self._connect(body, name, self._add_value(body, name, type_text))
            else:
                self._connect(body, name, owner)

    def _add_node(self, node: Node) -> int:
        lines = (operator_name(node.proto), as_text(node.proto.name))
        box = self.nodes[node.position] = Box("node", lines, _frame(node.body))
        number = self._add(box)
        self._sources.update(((node.body, name), number) for name in node.outputs if name)
        return number

    def _add_value(self, body: Body, name: str, type_text: str) -> int:
        name = as_text(name)
        box = self.values[body.path, name] = Box("port", (name, type_text), _frame(body))
        return self._add(box)

    def _add(self, box: Box) -> int:
        self.diagram.boxes.append(box)
        return len(self.diagram.boxes) - 1

    def _connect(self, body: Body, name: str, target: int) -> None:
        source = self._sources.get((body.scope_of(name), name))
        if source is not None:
            self.diagram.edges[source, target] = None


def _typed(names: list[str], declared: Sequence[ValueInfoProto]) -> Iterable[tuple[str, str]]:
    """Pair each name with its type. The inputs and outputs of a function have none."""
    types = (describe_type(value.type) if value.HasField("type") else "" for value in declared)
    return zip_longest(names, types, fillvalue="")


def _frame(body: Body) -> str:
    return "" if body.path == MAIN else body.path.removeprefix(f"{MAIN}/")
