"""Binds the body of a local function to one call: its attributes and the inputs that it omits."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

from onnx import AttributeProto, FunctionProto, NodeProto

from onnxforge.model.outline import Node
from onnxforge.validation.findings import Finding


@dataclass(frozen=True)
class Binding:
    """What a call gives to its function, apart from the values of its inputs."""

    attributes: Mapping[str, AttributeProto]
    omitted: frozenset[str]

    @classmethod
    def of(cls, call: NodeProto, function: FunctionProto) -> Binding:
        """Bind `function` to `call`, with the function's defaults for what the call leaves out."""
        attributes = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
        given = {name for name, actual in zip(function.input, call.input, strict=False) if actual}
        return cls(attributes, frozenset(function.input) - given)

    @property
    def key(self) -> Hashable:
        """Equal for calls that bind alike."""
        return self.omitted, tuple(a.SerializeToString() for a in self.attributes.values())

    def resolve(self, node: Node) -> NodeProto:
        """Return a node of the body as it stands in this call."""
        refers = any(attribute.ref_attr_name for attribute in node.attributes)
        if not refers and self.omitted.isdisjoint(node.inputs):
            return node.proto
        resolved = NodeProto()
        resolved.CopyFrom(node.proto)
        for index, name in enumerate(node.inputs):
            if name in self.omitted and node.body.scope_of(name) is node.body.root:
                resolved.input[index] = ""
        for index, attribute in reversed(list(enumerate(node.attributes))):
            if not attribute.ref_attr_name:
                continue
            actual = self.attributes.get(attribute.ref_attr_name)
            if actual is None:
                del resolved.attribute[index]
            # A graph belongs to the caller's scope, and is checked there.
            elif actual.type != AttributeProto.GRAPH and isinstance(attribute.name, str):
                resolved.attribute[index].CopyFrom(actual)
                resolved.attribute[index].name = attribute.name
        return resolved


def seen_from(call: Node, finding: Finding) -> Finding:
    """Return a finding in the body of a function, as the fault of this one call."""
    cause = "" if finding.callers else f" (with the arguments of the call '{call.label}')"
    return replace(
        finding,
        message=finding.message + cause,
        graph=f"{call.body.path}/{call.label}/{finding.graph}",
        callers=(call.position, *finding.callers),
    )


def identity(finding: Finding) -> Hashable:
    """Return what makes two findings the same fault.

    Of the calls that lead to it only the innermost counts, since there may be exponentially many.
    """
    return (finding.rule, finding.position, finding.tensor, finding.callers[-1:])


def new_faults(findings: Iterable[Finding], known: Container[Hashable]) -> list[Finding]:
    """Return the first finding of each fault whose identity is not among the `known`."""
    first: dict[Hashable, Finding] = {}
    for finding in findings:
        first.setdefault(identity(finding), finding)
    return [finding for fault, finding in first.items() if fault not in known]
