"""`--target onnxruntime`: what that runtime accepts against the spec is only a warning."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from onnxforge.errors import ForgeError
from onnxforge.inference.ops.signals import RANK_2_SIGNAL
from onnxforge.model.opsets import imports_of
from onnxforge.model.outline import Node, Outline
from onnxforge.operators import onnxruntime_operators
from onnxforge.operators.schemas import find_onnxruntime_operator
from onnxforge.validation.findings import Finding
from onnxforge.wording import listed, quoted

TARGETS = ("onnxruntime",)

_Accepts = Callable[[Finding, Node | None, Outline], bool]


def check_target(target: str | None) -> None:
    """Refuse a target that nothing is known of."""
    if target is not None and target not in TARGETS:
        raise ForgeError(f"there is no target {quoted(target)}: choose {listed(TARGETS, 'or')}")


def for_onnxruntime(findings: Iterable[Finding], outline: Outline) -> list[Finding]:
    """Return the findings, with warnings in place of the errors that onnxruntime accepts."""
    nodes = {node.position: node for node in outline.nodes()}

    def judged(finding: Finding) -> Finding:
        accepts = _ACCEPTED.get(finding.rule) if finding.severity == "error" else None
        node = nodes.get(finding.position) if finding.position else None
        if accepts is None or not accepts(finding, node, outline):
            return finding
        message = f"{finding.message} (onnxruntime accepts this)"
        return replace(finding, severity="warning", message=message)

    return list(map(judged, findings))


def _always(finding: Finding, node: Node | None, outline: Outline) -> bool:
    return True


def _is_its_own_operator(finding: Finding, node: Node | None, outline: Outline) -> bool:
    if node is None or node.domain:
        return False
    opset = imports_of(outline.proto, node.body).get("", 0)
    return find_onnxruntime_operator(node.proto.op_type, "", opset) is not None


def _is_its_own_domain(finding: Finding, node: Node | None, outline: Outline) -> bool:
    is_of_model = finding.graph in (None, outline.main.path)  # A function needs its own imports.
    return is_of_model and any(
        quoted(name) in finding.message for name in onnxruntime_operators.DOMAINS
    )


def _is_of_a_result(finding: Finding, node: Node | None, outline: Outline) -> bool:
    """onnxruntime infers a node's results afresh, but holds a stored tensor to its declaration."""
    return node is not None


def _is_of_an_output(finding: Finding, node: Node | None, outline: Outline) -> bool:
    """onnxruntime infers the type of an output that declares none at all."""
    untyped = {v.name for v in outline.proto.graph.output if not v.type.WhichOneof("value")}
    return finding.tensor in untyped and finding.tensor not in outline.main.inputs


def _is_declared(finding: Finding, node: Node | None, outline: Outline) -> bool:
    stored = (site.sparse or site.tensor for body in outline.bodies for site in body.tensors)
    return all(min(tensor.dims, default=0) >= 0 for tensor in stored)


def _is_signal_without_channel(finding: Finding, node: Node | None, outline: Outline) -> bool:
    return node is not None and node.is_standard("STFT") and RANK_2_SIGNAL in finding.message


_ACCEPTED: dict[str, _Accepts] = {
    "unknown-operator": _is_its_own_operator,
    "missing-opset-import": _is_its_own_domain,
    "declared-shape-mismatch": _is_of_a_result,
    "negative-dimension": _is_declared,
    "shape-mismatch": _is_signal_without_channel,
    "missing-type": _is_of_an_output,
    "missing-shape": _always,
    "unsorted-nodes": _always,
    "initializer-not-input": _always,
    "dtype-too-new": _always,
    "spelt-out-domain": _always,
}
