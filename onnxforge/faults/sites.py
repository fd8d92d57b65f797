"""The places in a model where a fault may go."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto
from onnx.defs import OpSchema

from onnxforge.inference import UNKNOWN, ValueFacts, find_schema, infer_node
from onnxforge.model import Model, walk
from onnxforge.model.markers import is_stripped
from onnxforge.model.opsets import opsets
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.tensors.encoding import element_count
from onnxforge.wording import as_text


class Original:
    """A valid model, and what is known of its values. It is never edited."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def values(self) -> list[ChainMap[str, ValueFacts]]:
        """For each scope in the order of the walk, the values that it can see."""
        known: dict[walk.Scope | None, ChainMap[str, ValueFacts]] = {None: ChainMap()}
        for scope in walk.scopes(self.model.proto):
            known[scope] = known[scope.parent].new_child()
            self._infer(scope, known[scope])
        return list(known.values())[1:]

    def _infer(self, scope: walk.Scope, values: ChainMap[str, ValueFacts]) -> None:
        if isinstance(graph := scope.body, GraphProto):
            values.update(
                (t.name, ValueFacts.from_tensor(t, self.model)) for t in graph.initializer
            )
            values.update((value.name, ValueFacts.from_type(value.type)) for value in graph.input)
        imports = opsets(scope.function or self.model.proto)
        for node in scope.body.node:
            inputs = [values.get(name, UNKNOWN) for name in node.input]
            outputs = infer_node(node, inputs, imports, model=self.model).outputs
            values.update(zip(node.output, outputs, strict=True))

    @cached_property
    def names(self) -> set[str]:
        """The names of all nodes and values."""
        names: set[str] = set()
        for scope in walk.scopes(self.model.proto):
            names.update(site.name for site in walk.scope_tensors(scope))
            names.update(getattr(value, "name", str(value)) for value in scope.body.input)
            for index, node in enumerate(scope.body.node):
                names.update((walk.node_label(node, index), *node.output))
        return names


class Survey:
    """An editable copy of a valid model."""

    def __init__(self, original: Original) -> None:
        self.original = original
        self.model = original.model.copy()
        self.scopes = list(walk.scopes(self.model.proto))


@dataclass(frozen=True)
class Site:
    """A graph or a function body; the main graph also stands for the model as a whole."""

    survey: Survey
    scope_number: int
    names: tuple[str, ...]
    """What `--at` may call this site."""

    @property
    def model(self) -> Model:
        """The copy to edit."""
        return self.survey.model

    @property
    def scope(self) -> walk.Scope:
        """The scope that the site lies in."""
        return self.survey.scopes[self.scope_number]

    @property
    def graph(self) -> GraphProto:
        """The site's graph, for faults whose sites never lie directly in a function."""
        assert isinstance(self.scope.body, GraphProto)
        return self.scope.body

    def value(self, name: str) -> ValueFacts:
        """Return what is known of a value that the site can see."""
        return self.survey.original.values[self.scope_number].get(name, UNKNOWN)

    def fresh_name(self, stem: str) -> str:
        """Return a name that the original does not use."""
        while stem in self.survey.original.names:
            stem += "_"
        return stem


@dataclass(frozen=True)
class NodeSite(Site):
    """A node."""

    index: int

    @property
    def node(self) -> NodeProto:
        """The node to edit."""
        node: NodeProto = self.scope.body.node[self.index]
        return node

    @property
    def opsets(self) -> dict[str, int]:
        """The imports that hold for the node."""
        return opsets(self.scope.function or self.model.proto)

    @property
    def schema(self) -> OpSchema | None:
        """The definition of the node's operator, if it is a standard one."""
        return find_schema(self.node.op_type, self.node.domain, self.opsets)

    @property
    def inputs(self) -> list[ValueFacts]:
        """What is known of each input."""
        return [self.value(name) for name in self.node.input]

    def would_break(self, rule: str, node: NodeProto, inputs: Sequence[ValueFacts]) -> bool:
        """Tell whether `node` with these inputs, in this place, would break that rule alone."""
        problems = infer_node(node, inputs, self.opsets, model=self.model).problems
        return [problem.rule for problem in problems] == [rule]


@dataclass(frozen=True)
class TensorSite(Site):
    """An initializer, or the value of a Constant node."""

    tensor: TensorProto


@dataclass(frozen=True)
class PortSite(Site):
    """An input or an output of the model."""

    port: ValueInfoProto


def whole_model(survey: Survey) -> Iterator[Site]:
    """Yield the one site of a fault that concerns no part in particular."""
    yield Site(survey, 0, ())


def graphs(survey: Survey) -> Iterator[Site]:
    """Yield the main graph and each subgraph, which goes by the name of its node."""
    for number, scope in enumerate(survey.scopes):
        if isinstance(scope.body, GraphProto):
            yield Site(survey, number, (scope.path, *scope.path.split("/")[-2:-1]))


def functions(survey: Survey) -> Iterator[Site]:
    """Yield each local function."""
    for number, scope in enumerate(survey.scopes):
        if isinstance(scope.body, FunctionProto):
            yield Site(survey, number, (scope.path, as_text(scope.body.name)))


def nodes(survey: Survey) -> Iterator[NodeSite]:
    """Yield every node, in subgraphs and functions too."""
    for number, scope in enumerate(survey.scopes):
        for index, node in enumerate(scope.body.node):
            yield NodeSite(survey, number, (walk.node_label(node, index),), index)


def weights(survey: Survey) -> Iterator[TensorSite]:
    """Yield each dense tensor that holds numbers. It also goes by the nodes that read it."""
    for number, scope in enumerate(survey.scopes):
        users = _users(scope)
        for site in walk.scope_tensors(scope):
            dtype = DTYPES.get(site.tensor.data_type)
            if site.kind == "attribute" or site.sparse is not None or is_stripped(site.tensor):
                continue
            if dtype is not None and dtype.bits and element_count(site.tensor):
                names = (site.name, *users.get(site.name, ()))
                yield TensorSite(survey, number, names, site.tensor)


def initializers(survey: Survey) -> Iterator[TensorSite]:
    """Yield each dense initializer."""
    for number, scope in enumerate(survey.scopes):
        users = _users(scope)
        for tensor in scope.body.initializer if isinstance(scope.body, GraphProto) else ():
            names = (as_text(tensor.name), *users.get(tensor.name, ()))
            yield TensorSite(survey, number, names, tensor)


def inputs(survey: Survey) -> Iterator[PortSite]:
    """Yield each input of the model."""
    return _ports(survey, survey.model.proto.graph.input)


def outputs(survey: Survey) -> Iterator[PortSite]:
    """Yield each output of the model."""
    return _ports(survey, survey.model.proto.graph.output)


def _ports(survey: Survey, ports: Sequence[ValueInfoProto]) -> Iterator[PortSite]:
    users = _users(survey.scopes[0])
    for port in ports:
        yield PortSite(survey, 0, (as_text(port.name), *users.get(port.name, ())), port)


def _users(scope: walk.Scope) -> dict[str, list[str]]:
    """Map each value to the labels of the nodes that make or read it."""
    users: dict[str, list[str]] = {}
    for index, node in enumerate(scope.body.node):
        for name in (*node.input, *node.output):
            users.setdefault(name, []).append(walk.node_label(node, index))
    return users
