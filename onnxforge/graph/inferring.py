"""Asks the inference layer about graphsurgeon nodes."""

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from onnxforge.graph import gs_types
from onnxforge.graph.arguments import signature
from onnxforge.graph.attributes import is_plain
from onnxforge.graph.protos import node_fields, write_attributes, write_tensor
from onnxforge.graph.values import BuilderVariable, Facts, facts_of
from onnxforge.inference import UNKNOWN, BodyFacts, Inference, body_inputs, infer_node, merge
from onnxforge.model import Model
from onnxforge.operators import onnxruntime_operators

_SEAL = "\ue000"  # No formula has this character.

_Known = MutableMapping[int, Facts]
"""What is known of each tensor, by its id, in one walk over a graph."""


class Inferrer:
    """Infers nodes for one model, calls of its local functions included."""

    def __init__(
        self, version_of: Callable[[str], int], functions: Sequence[gs_types.Function]
    ) -> None:
        self._version_of = version_of
        self._functions = functions
        self._calls: dict[object, list[Facts]] = {}
        self._active: set[int] = set()
        self._sound: dict[object, Inference] = {}

    def node(self, node: gs_types.Node) -> Inference:
        """Infer a node from what its inputs and its bodies say of themselves."""
        inputs = [facts_of(tensor) for tensor in node.inputs]
        if not node.domain and all(map(is_plain, node.attrs.values())):
            return self._infer_plain(node, inputs)
        bodies = {
            key: BodyFacts(tuple(map(facts_of, body.inputs)), tuple(map(facts_of, body.outputs)))
            for key, body in node.attrs.items()
            if isinstance(body, gs_types.SurgeonGraph)
        }
        return self._infer(node, node.attrs, inputs, bodies)

    def _infer_plain(self, node: gs_types.Node, inputs: Sequence[Facts]) -> Inference:
        """A model repeats its layers, and looking a node up costs less than writing its proto."""
        used = [tensor.name != "" for tensor in (*node.inputs, *node.outputs)]
        key = (node.op, self._version_of(""), repr(node.attrs), *inputs, *used)
        result = self._sound.get(key)
        if result is None:
            result = self._infer(node, node.attrs, inputs, {})
            if result.checked and not result.problems:  # a problem names the node's own values
                self._sound[key] = result
        return result

    def outputs(self, graph: gs_types.SurgeonGraph) -> list[Facts]:
        """Infer the outputs of a whole graph, and leave it as it is."""
        return self._walk(graph, (), {}, {})

    def refresh(self, graph: gs_types.SurgeonGraph) -> None:
        """Infer a body again, after the types of its inputs changed."""
        for node in graph.nodes:
            for key, body in node.attrs.items():
                if isinstance(body, gs_types.SurgeonGraph):
                    self._refresh_inputs(node, key, body)
                    self.refresh(body)
            inferred = self.node(node)
            for output, facts in zip(node.outputs, inferred.outputs, strict=True):
                if (
                    isinstance(output, BuilderVariable)
                    and not output.is_declared
                    and inferred.checked
                ):
                    output.facts = facts

    def _refresh_inputs(self, node: gs_types.Node, key: str, body: gs_types.SurgeonGraph) -> None:
        if key == "body":
            received = self.body_inputs(node.op, [facts_of(t) for t in node.inputs], node.attrs)
            for value, facts in zip(body.inputs, received, strict=False):
                if isinstance(value, BuilderVariable):
                    value.facts = facts

    def body_inputs(
        self, op: str, inputs: Sequence[Facts], attrs: dict[str, Any]
    ) -> tuple[Facts, ...]:
        """Say what the `body` of a Loop, Scan or SequenceMap receives."""
        proto = onnx.NodeProto(op_type=op, input=[f"input_{i}" for i in range(len(inputs))])
        version = self._version_of("")
        attrs = {**attrs, "body": onnx.GraphProto()}
        write_attributes(proto, attrs, signature(op, "", version), lambda *_: None)
        return body_inputs(proto, inputs, {"": version}).get("body", ())

    def _infer(
        self,
        node: gs_types.Node,
        attrs: dict[str, Any],
        inputs: Sequence[Facts],
        bodies: Mapping[str, BodyFacts],
    ) -> Inference:
        domain = node.domain or ""
        version = self._version_of(domain)
        formals = signature(node.op, domain, version)
        for function in () if formals.inputs else self._functions:
            if function.name == node.op and function.domain == domain:
                outputs = self._call(function, attrs, inputs) + [UNKNOWN] * len(node.outputs)
                return Inference(tuple(outputs[: len(node.outputs)]), (), True)
        if domain in onnxruntime_operators.DOMAINS:
            # What is inferred gets written, and a recipe keeps its bytes. Validation checks these.
            return Inference((UNKNOWN,) * len(node.outputs), checked=False)
        proto = onnx.NodeProto(**node_fields(node))
        model = None

        def fill(message: Any, value: Any) -> None:
            nonlocal model
            if isinstance(value, gs_types.Constant):
                model = model or Model(onnx.ModelProto())
                write_tensor(message, value.name, value, model)

        if attrs:
            write_attributes(proto, attrs, formals, fill)
        opsets = {"": self._version_of(""), domain: version}
        # Control flow does no arithmetic on sizes, but compares them with those of its bodies.
        sealed = [facts if bodies else _renamed(facts, _sealed) for facts in inputs]
        result = infer_node(proto, sealed, opsets, bodies=bodies or None, model=model)
        if sealed == list(inputs):
            return result
        outputs = [_renamed(facts, _unsealed) for facts in result.outputs]
        problems = tuple(replace(p, message=_unsealed(p.message)) for p in result.problems)
        return Inference(tuple(outputs), problems, result.checked)

    def _call(
        self, function: gs_types.Function, attrs: dict[str, Any], inputs: Sequence[Facts]
    ) -> list[Facts]:
        """A function has no types of its own, so its body is inferred afresh for each call."""
        arguments = {**function.attrs, **attrs}
        key = (id(function), *inputs, *((name, _key(value)) for name, value in arguments.items()))
        if key not in self._calls and id(function) not in self._active:  # or it is recursive
            self._active.add(id(function))
            try:
                self._calls[key] = self._walk(function, inputs, arguments, {})
            finally:
                self._active.remove(id(function))
        return self._calls.get(key, [])

    def _walk(
        self,
        graph: gs_types.SurgeonGraph,
        inputs: Sequence[Facts],
        arguments: dict[str, Any],
        outer: _Known,
    ) -> list[Facts]:
        known: _Known = ChainMap(dict(zip(map(id, graph.inputs), inputs, strict=False)), outer)

        def facts(tensors: Sequence[gs_types.Tensor]) -> list[Facts]:
            return [known.get(id(tensor)) or facts_of(tensor) for tensor in tensors]

        for node in graph.nodes:
            attrs = _substituted(node.attrs, arguments)
            given = facts(node.inputs)
            graphs = {k: v for k, v in attrs.items() if isinstance(v, gs_types.SurgeonGraph)}
            received = self.body_inputs(node.op, given, attrs) if "body" in graphs else ()
            bodies = {
                key: BodyFacts(received, tuple(self._walk(body, received, arguments, known)))
                for key, body in graphs.items()
            }
            outputs = self._infer(node, attrs, given, bodies).outputs
            for tensor, inferred in zip(node.outputs, outputs, strict=True):
                known[id(tensor)] = merge(facts_of(tensor), inferred)
        return facts(graph.outputs)


def _sealed(symbol: str) -> str:
    """Make "a + b" a plain name. The sizes that follow from it would change a recipe's bytes."""
    return symbol + _SEAL if " " in symbol or "(" in symbol else symbol


def _unsealed(text: str) -> str:
    return text.replace(_SEAL, "")


def _renamed(facts: Facts, rename: Callable[[str], str]) -> Facts:
    def each(items: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
        return items and tuple(rename(item) if isinstance(item, str) else item for item in items)

    element = facts.element and _renamed(facts.element, rename)
    return facts._replace(shape=each(facts.shape), contents=each(facts.contents), element=element)


def _key(argument: Any) -> object:
    """Stand for an attribute's value, as far as inference depends on it."""
    return facts_of(argument) if isinstance(argument, gs_types.Tensor) else repr(argument)


def _substituted(attrs: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    values = {
        key: arguments.get(value.name) if isinstance(value, gs_types.Node.AttributeRef) else value
        for key, value in attrs.items()
    }
    return {key: value for key, value in values.items() if value is not None}
