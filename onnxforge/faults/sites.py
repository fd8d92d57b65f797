"""The places in a model where a fault may go."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto

from onnxforge.inference import ValueFacts, infer_node
from onnxforge.inference.propagate import ModelFacts, propagate
from onnxforge.model import Model, walk
from onnxforge.model.edits import GraphEdits
from onnxforge.model.markers import is_stripped
from onnxforge.model.opsets import opsets
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.tensors.encoding import element_count
from onnxforge.wording import as_text


class ValidModel:
    """A valid model, and what is known of its values. It is never edited."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def outline(self) -> Outline:
        """The outline that `facts` speaks of."""
        return Outline.of(self.model.proto)

    @cached_property
    def facts(self) -> ModelFacts:
        """The type and shape of each value."""
        return propagate(self.outline, model=self.model)


class EditableCopy:
    """A copy of a valid model, and the edits that will break it."""

    def __init__(self, original: ValidModel) -> None:
        self.original = original
        self.model = original.model.copy()
        self.outline = Outline.of(self.model.proto)
        self.edits = GraphEdits(self.outline)

    def bodies(self) -> list[Body]:
        """Return every body in the order that seeds count in: that of the file, training last."""
        bodies = self.outline.all_bodies
        places = {body: place for place, body in enumerate(bodies)}
        training = {id(graph) for _, graph in walk.training_graphs(self.model.proto)}
        end = next((places[body] for body in bodies if id(body.proto) in training), len(bodies))
        return [*sorted(bodies[:end], key=lambda body: places[body.root]), *bodies[end:]]

    @cached_property
    def original_of(self) -> dict[Body, Body]:
        """The body of the original that each body is a copy of."""
        return dict(zip(self.outline.all_bodies, self.original.outline.all_bodies, strict=True))


@dataclass(frozen=True)
class Site:
    """A graph or a function body; the main graph also stands for the model as a whole."""

    copy: EditableCopy
    body: Body

    def names(self) -> tuple[str, ...]:
        """Return what `--at` may call this site."""
        return ()

    @property
    def model(self) -> Model:
        """The model to edit."""
        return self.copy.model

    @property
    def edits(self) -> GraphEdits:
        """The edits that are applied once the fault's function returns."""
        return self.copy.edits

    @property
    def graph(self) -> GraphProto:
        """The site's graph, for faults whose sites never lie directly in a function."""
        assert isinstance(self.body.proto, GraphProto)
        return self.body.proto


@dataclass(frozen=True)
class NodeSite(Site):
    """A node."""

    node: Node

    def names(self) -> tuple[str, ...]:
        """Return the node's label."""
        return (self.node.label,)

    @property
    def proto(self) -> NodeProto:
        """The node's message, for faults in its own fields."""
        return self.node.proto

    @property
    def opsets(self) -> dict[str, int]:
        """The imports that hold for the node."""
        root = self.body.root.proto
        return opsets(root if isinstance(root, FunctionProto) else self.model.proto)

    @property
    def inputs(self) -> list[ValueFacts]:
        """What is known of each input."""
        original = self.copy.original_of[self.body].nodes[self.node.index]
        return self.copy.original.facts.inputs_of(original)

    def would_break(self, rule: str, node: NodeProto, inputs: Sequence[ValueFacts]) -> bool:
        """Tell whether `node` with these inputs, in this place, would break that rule alone."""
        problems = infer_node(node, inputs, self.opsets, model=self.model).problems
        return [problem.rule for problem in problems] == [rule]


@dataclass(frozen=True)
class ValueSite(Site):
    """A value."""

    name: str

    def names(self) -> tuple[str, ...]:
        """Return the value's name, and the labels of its producer and readers in its graph."""
        users = [self.body.producer(self.name), *self.body.readers(self.name)]
        labels = (node.label for node in users if node and node.body is self.body)
        return (as_text(self.name), *labels)


@dataclass(frozen=True)
class WeightSite(ValueSite):
    """An initializer, or the value of a Constant node."""

    tensor: TensorProto


@dataclass(frozen=True)
class PortSite(ValueSite):
    """An input or an output of the model."""

    port: ValueInfoProto


@dataclass(frozen=True)
class FunctionSite(Site):
    """A local function."""

    function: FunctionProto

    def names(self) -> tuple[str, ...]:
        """Return the function's name, with and without its domain."""
        return (self.body.path, as_text(self.function.name))


class GraphSite(Site):
    """The main graph or a subgraph."""

    def names(self) -> tuple[str, ...]:
        """Return the graph's path, and the name of the node that holds it."""
        return (self.body.path, *self.body.path.split("/")[-2:-1])


def whole_model(copy: EditableCopy) -> Iterator[Site]:
    """Yield the one site of a fault that concerns no part in particular."""
    yield Site(copy, copy.outline.main)


def graphs(copy: EditableCopy) -> Iterator[Site]:
    """Yield the main graph and each subgraph."""
    for body in copy.bodies():
        if isinstance(body.proto, GraphProto):
            yield GraphSite(copy, body)


def functions(copy: EditableCopy) -> Iterator[FunctionSite]:
    """Yield each local function."""
    for body in copy.bodies():
        if isinstance(body.proto, FunctionProto):
            yield FunctionSite(copy, body, body.proto)


def nodes(copy: EditableCopy) -> Iterator[NodeSite]:
    """Yield every node, in subgraphs and functions too."""
    for body in copy.bodies():
        for node in body.nodes:
            yield NodeSite(copy, body, node)


def weights(copy: EditableCopy) -> Iterator[WeightSite]:
    """Yield each dense tensor that holds numbers."""
    for body in copy.bodies():
        for site in body.tensors:
            dtype = DTYPES.get(site.tensor.data_type)
            if site.kind == "attribute" or site.sparse is not None or is_stripped(site.tensor):
                continue
            if dtype is not None and dtype.bits and element_count(site.tensor):
                yield WeightSite(copy, body, site.name, site.tensor)


def initializers(copy: EditableCopy) -> Iterator[WeightSite]:
    """Yield each dense initializer."""
    for body in copy.bodies():
        for tensor in body.proto.initializer if isinstance(body.proto, GraphProto) else ():
            yield WeightSite(copy, body, tensor.name, tensor)


def inputs(copy: EditableCopy) -> Iterator[PortSite]:
    """Yield each input of the model."""
    return (PortSite(copy, copy.outline.main, p.name, p) for p in copy.model.proto.graph.input)


def outputs(copy: EditableCopy) -> Iterator[PortSite]:
    """Yield each output of the model."""
    return (PortSite(copy, copy.outline.main, p.name, p) for p in copy.model.proto.graph.output)
