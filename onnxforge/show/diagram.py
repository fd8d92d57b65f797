"""Turns a model and its errors into boxes and arrows, for any format to draw."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from onnx import FunctionProto, GraphProto, ModelProto, ValueInfoProto

from onnxforge.model import walk
from onnxforge.model.descriptions import describe_type, operator_name
from onnxforge.model.outline import Position
from onnxforge.tensors.encoding import describe_tensor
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
    sketch.add_body(proto.graph, walk.MAIN, Position(None, ()), ChainMap())
    for function in proto.functions:
        start = Position((function.domain, function.name, function.overload), ())
        sketch.add_body(function, walk.function_label(function), start, ChainMap())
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

    def add_body(
        self,
        body: GraphProto | FunctionProto,
        path: str,
        position: Position,
        outer: ChainMap[str, int],
        owner: int | None = None,
    ) -> None:
        """Add one graph. The results of a subgraph flow into `owner`, the node that holds it."""
        producers = outer.new_child()
        weights = {t.name: t for t in body.initializer} if isinstance(body, GraphProto) else {}
        for value in map(_as_value, body.input):
            if value.name not in weights:
                producers[value.name] = self._add_port(path, value)
        # Sound weights would double the size of the picture, and tell nothing.
        for name, weight in weights.items():
            if name in self._faulty_values:
                producers[name] = self._add_value(path, name, describe_tensor(weight))
        first = len(self.diagram.boxes)
        for index, node in enumerate(body.node):
            box = self._add(Box("node", (operator_name(node), as_text(node.name)), _frame(path)))
            self.nodes[_step(position, index)] = self.diagram.boxes[box]
            producers.update((name, box) for name in node.output if name)
        for index, node in enumerate(body.node):
            for name in node.input:
                self._connect(producers.get(name), first + index)
            for attribute, graph in walk.subgraphs(node):
                inner = f"{path}/{walk.node_label(node, index)}/{attribute}"
                at = _step(position, index, attribute)
                self.add_body(graph, inner, at, producers, first + index)
        for value in map(_as_value, body.output):
            drawn = owner is None or value.name in self._faulty_values
            target = self._add_port(path, value) if drawn else owner
            self._connect(producers.get(value.name), target)

    def _add_port(self, path: str, value: ValueInfoProto) -> int:
        return self._add_value(
            path, as_text(value.name), describe_type(value.type) if value.HasField("type") else ""
        )

    def _add_value(self, path: str, name: str, type_text: str) -> int:
        box = self.values[path, name] = Box("port", (name, type_text), _frame(path))
        return self._add(box)

    def _add(self, box: Box) -> int:
        self.diagram.boxes.append(box)
        return len(self.diagram.boxes) - 1

    def _connect(self, source: int | None, target: int | None) -> None:
        if source is not None and target is not None:
            self.diagram.edges[source, target] = None


def _as_value(value: ValueInfoProto | str | bytes) -> ValueInfoProto:
    """A function's inputs and outputs are bare names."""
    return value if isinstance(value, ValueInfoProto) else ValueInfoProto(name=as_text(value))


def _frame(path: str) -> str:
    return "" if path == walk.MAIN else path.removeprefix(f"{walk.MAIN}/")


def _step(position: Position, *steps: int | str) -> Position:
    return Position(position.function, (*position.route, *steps))
