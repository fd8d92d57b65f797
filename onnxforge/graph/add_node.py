"""The heart of the builder: `node`, through which every helper adds its operator."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias, overload

import numpy as np
import numpy.typing as npt
from onnx import AttributeProto

from onnxforge.graph import gs_types
from onnxforge.graph.arguments import OperatorSignature, default_version, signature
from onnxforge.graph.attributes import normalize
from onnxforge.graph.automatic_names import Namespace
from onnxforge.graph.errors import GraphError
from onnxforge.graph.inferring import Inferrer
from onnxforge.graph.literals import default_dtype, has_dtype, to_array
from onnxforge.graph.source import SourceLine, call_site
from onnxforge.graph.values import (
    BuilderNode,
    BuilderVariable,
    Facts,
    Initializer,
    Operand,
    Value,
    facts_of,
)
from onnxforge.inference import UNKNOWN
from onnxforge.operators.schemas import Formal
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.seeded import DEFAULT_SEED

Outputs: TypeAlias = int | list[str] | tuple[str, ...]
"""How many outputs a node has, or their names."""

_CAST_LIKE_OPSET = 15

# For each type of attribute, the attribute of Constant that makes a value of it.
_CONSTANT_ATTRIBUTES: dict[int | None, str] = {
    AttributeProto.INT: "value_int",
    AttributeProto.INTS: "value_ints",
    AttributeProto.FLOAT: "value_float",
    AttributeProto.FLOATS: "value_floats",
    AttributeProto.STRING: "value_string",
    AttributeProto.STRINGS: "value_strings",
}


@dataclass(frozen=True)
class Failure:
    """A node that inference refused, and the line that added it."""

    node: str
    message: str
    source: SourceLine


@dataclass
class Shared:
    """What a graph shares with its bodies and its functions."""

    nodes: Namespace = field(default_factory=Namespace)
    tensors: Namespace = field(default_factory=Namespace)
    prefix: str = ""
    literals: dict[object, tuple[Initializer, object]] = field(default_factory=dict)
    shares_literals: bool = True
    weights: dict[object, Initializer] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Declaration:
    """An initializer of a graph. One that the recipe named is written even if nothing uses it."""

    value: Initializer
    is_named: bool


class _Identities:
    """Says in constant time whether an object is in a list that mostly grows at its end."""

    def __init__(self) -> None:
        self._ids: set[int] = set()
        self._count = 0
        self._last: object = None

    def holds(self, items: Sequence[object], item: object) -> bool:
        """Tell whether this very item is among the items."""
        if self._count > len(items) or (self._count and items[self._count - 1] is not self._last):
            self._ids, self._count = set(), 0
        self._ids.update(map(id, items[self._count :]))
        self._count, self._last = len(items), items[-1] if items else None
        return id(item) in self._ids


class GraphCore(gs_types.SurgeonGraph):
    """A graphsurgeon graph that names, promotes and infers as nodes are added."""

    def __init__(
        self,
        *,
        opset: int,
        name: str = "main",
        seed: int = DEFAULT_SEED,
        ir_version: int | None = None,
    ) -> None:
        if not isinstance(opset, int | np.integer):
            raise GraphError(f"The opset is a whole number, not {opset!r}.")
        super().__init__(name=name, opset=opset, ir_version=ir_version)
        self.seed = seed
        self.opsets: dict[str, int] = {}
        self.metadata: dict[str, str] = {}
        self.model_doc_string = ""
        self.model_domain = ""
        self.model_version: int | None = None
        self.failures: list[Failure] = []
        self.declarations: list[Declaration] = []
        self._root = self
        self._home = object()  # marks this graph's nodes, as against those of its bodies
        self._shared = Shared()
        self._output_ids = _Identities()
        self._inferrer = Inferrer(self.version_of, self.functions)

    def version_of(self, domain: str) -> int:
        """Give the version at which the model imports a domain."""
        if not domain:
            return self.opset
        return self.opsets.get(domain) or default_version(domain, self.opset)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Put `name.` before the names of the nodes, weights and constants made inside."""
        outer = self._shared.prefix
        self._shared.prefix = f"{outer}{name}." if name else outer
        try:
            yield
        finally:
            self._shared.prefix = outer

    def scoped(self, name: str) -> str:
        """Give a name as it stands in the current scope. An empty name stays empty."""
        return self._shared.prefix + name if isinstance(name, str) and name else name

    @overload
    def node(
        self,
        op: str,
        /,
        *inputs: Operand | None,
        outputs: str | None = None,
        domain: str = "",
        name: str | None = None,
        **attributes: Any,
    ) -> Value: ...
    @overload
    def node(
        self,
        op: str,
        /,
        *inputs: Operand | None,
        outputs: Outputs,
        domain: str = "",
        name: str | None = None,
        **attributes: Any,
    ) -> tuple[Value, ...]: ...
    def node(
        self,
        op: str,
        /,
        *inputs: Operand | None,
        outputs: str | Outputs | None = None,
        domain: str = "",
        name: str | None = None,
        **attributes: Any,
    ) -> Value | tuple[Value, ...]:
        """Add a node of any operator, custom ones included.

        A keyword feeds the input of that name if the operator has one at this opset, and is an
        attribute otherwise. The result is one value, or a tuple if `outputs` is a count or a
        list of names.
        """
        if not isinstance(op, str):
            raise GraphError('A node takes its operator first, then its inputs: g.node("Abs", x).')
        formals = signature(op, domain, self.version_of(domain))
        operands, attrs = formals.bind(inputs, attributes)
        node = self._start_node(formals, domain, name, operands, attrs)
        results = self._new_outputs(node, outputs)
        self._finish_node(node, results)
        return results[0] if outputs is None or isinstance(outputs, str) else results

    def _start_node(
        self,
        formals: OperatorSignature,
        domain: str,
        name: str | None,
        operands: list[Any],
        arguments: dict[str, Any],
    ) -> BuilderNode:
        """Make a node with its inputs and attributes."""
        tensors = self._promote(operands, formals)
        attrs = {
            key: normalize(key, value, formals.attributes.get(key))
            for key, value in arguments.items()
        }
        names = self._shared.nodes
        if name is None:
            given = names.numbered(self._shared.prefix + formals.operator.name)
        else:
            given = names.claim(self.scoped(name))
        node = BuilderNode(formals.operator.name, domain, given, attrs, call_site(), self._home)
        if name is None:
            names.lend(node)
        node.inputs.extend(tensors)
        return node

    def _finish_node(self, node: BuilderNode, results: Sequence[gs_types.Tensor]) -> None:
        """Give a node its outputs, infer them, and add it."""
        node.outputs.extend(results)
        inferred = self._inferrer.node(node)
        for result, facts in zip(results, inferred.outputs, strict=True):
            if isinstance(result, BuilderVariable):
                vars(result)["facts"] = facts
        for problem in inferred.problems:
            self.failures.append(Failure(node.name, problem.message, SourceLine.at(node.site)))
        self.nodes.append(node)

    def _new_outputs(
        self, node: BuilderNode, outputs: str | Outputs | None
    ) -> tuple[BuilderVariable, ...]:
        if outputs is None or (isinstance(outputs, int | np.integer) and outputs >= 0):
            stem = f"{node.name or self._shared.prefix + node.op}_out"
            if outputs is None or outputs == 1:
                return (self._new_variable(stem),)
            return tuple(self._new_variable(f"{stem}{index}") for index in range(outputs))
        names = [outputs] if isinstance(outputs, str) else outputs
        if not isinstance(names, Iterable):
            raise GraphError(f"outputs is a count, a name or a list of names, not {outputs!r}.")
        return tuple(
            BuilderVariable(self._shared.tensors.claim(self.scoped(name))) for name in names
        )

    def _new_variable(self, name: str) -> BuilderVariable:
        variable = BuilderVariable(self._shared.tensors.free(name))
        self._shared.tensors.lend(variable)
        return variable

    def _numbered(self, stem: str, facts: Facts = UNKNOWN) -> BuilderVariable:
        variable = BuilderVariable(self._shared.tensors.numbered(self.scoped(stem)), facts)
        self._shared.tensors.lend(variable)
        return variable

    def _promote(self, operands: list[Any], formals: OperatorSignature) -> list[gs_types.Tensor]:
        """Turn literals into initializers, and each None into the empty name."""
        operands = [
            self._from_attribute(operand, formals.peers(position, operands))
            if isinstance(operand, gs_types.Node.AttributeRef)
            else operand
            for position, operand in enumerate(operands)
        ]
        tensors = []
        for position, operand in enumerate(operands):
            if isinstance(operand, gs_types.Tensor):
                tensors.append(operand)
            elif operand is None and formals.is_empty_if_omitted(position):
                tensors.append(self._literal(np.empty(0, np.float32)))
            elif operand is None:
                tensors.append(BuilderVariable(""))
            elif has_dtype(operand):
                tensors.append(self._literal(to_array(operand)))
            else:
                peers = formals.peers(position, operands)
                tensors.append(self._like_peers(operand, formals.formal(position), peers))
        return tensors

    def _from_attribute(self, reference: gs_types.Node.AttributeRef, peers: list[Any]) -> Value:
        """Make an operand of a function's attribute, with the dtype of its peers."""
        key = _CONSTANT_ATTRIBUTES.get(gs_types.convert_to_onnx_attr_type(reference.type), "value")
        attributes: dict[str, Any] = {key: reference}
        value: Value = self.node("Constant", **attributes)
        tensors = [peer for peer in peers if isinstance(peer, gs_types.Tensor)]
        if tensors and self.opset >= _CAST_LIKE_OPSET:
            return self.node("CastLike", value, tensors[0])
        return value

    def _like_peers(self, literal: Any, formal: Formal, peers: list[Any]) -> gs_types.Tensor:
        """Give a literal the dtype of the operands that share its type variable."""
        untyped = None
        for peer in peers:
            if has_dtype(peer):
                return self._literal(to_array(literal, dtype_of(peer.dtype).number))
            if isinstance(peer, gs_types.Tensor):
                facts = facts_of(peer)
                if facts.kind == "tensor" and facts.dtype:
                    return self._literal(to_array(literal, facts.dtype))
                untyped = peer
        if untyped is None:
            return self._literal(to_array(literal, default_dtype(peers, formal.dtypes)))
        if self.opset >= _CAST_LIKE_OPSET:
            return self.node("CastLike", self._literal(to_array(literal)), untyped)
        if self.failures:  # the peer may depend on a fault, and then any dtype will do
            return self._literal(to_array(literal))
        raise GraphError(
            f"The dtype of {untyped.name!r} is unknown, so that of {literal!r} is too. "
            "State it with g.declare, or give a numpy value such as np.float32(2)."
        )

    def _literal(self, array: npt.NDArray[Any]) -> Initializer:
        """Store an array in the main graph, once however often it is used."""
        shared = self._shared
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        key = (array.dtype, array.shape, hashlib.sha256(content).digest())
        literal, values = shared.literals.get(key, (None, None))
        if literal is None or vars(literal).get("_values") is not values:  # or it was edited
            literal = Initializer(shared.tensors.numbered("const"), array)
            shared.tensors.lend(literal)
            self._root._declare(literal, is_named=False)
            if shared.shares_literals:
                shared.literals[key] = (literal, array)
        return literal

    def _declare(self, value: Initializer, is_named: bool) -> None:
        value.site = call_site()
        self.declarations.append(Declaration(value, is_named))

    def _child(self, name: str) -> Self:
        """Start a body that shares this graph's names, literals, weights and functions."""
        child = object.__new__(type(self))
        vars(child).update(
            vars(self),
            name=name,
            doc_string="",
            nodes=[],
            inputs=[],
            outputs=[],
            declarations=[],
            import_domains=None,
            _home=object(),
            _output_ids=_Identities(),
        )
        return child

    def _become_root(self) -> None:
        """Make a copy of a main graph stand alone, with its own names and initializers."""
        self._root = self
        self._shared = Shared(prefix=self._shared.prefix)
        self._inferrer = Inferrer(self.version_of, self.functions)
        self._reserve_names()

    def _reserve_names(self) -> None:
        """Keep automatic names clear of whatever was added without this builder."""
        graphs = [self, *self.subgraphs(recursive=True)]
        nodes = [node for graph in graphs for node in graph.nodes]
        edges = [[*item.inputs, *item.outputs] for item in graphs]
        edges += [[*item.inputs, *item.outputs] for item in nodes]
        self._shared.nodes.reserve(node.name for node in nodes)
        self._shared.tensors.reserve(tensor.name for group in edges for tensor in group)
        self._shared.tensors.reserve(declared.value.name for declared in self.declarations)
