"""Repairs of the IR version and the opset imports."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import helper

from onnxforge.inference import infer_node
from onnxforge.inference.propagate import ModelFacts
from onnxforge.model.edits import GraphEdits, set_ir_version
from onnxforge.model.opsets import STANDARD_OPSETS, importer, opsets
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.validation.checks import Repair
from onnxforge.wording import quoted

# A node of these can be valid in two opsets, and compute something else in each.
_CHANGED_MEANING = frozenset(
    (
        *("AveragePool", "BatchNormalization", "ConvTranspose", "DFT", "Dropout", "GridSample"),
        *("GroupNormalization", "Hardmax", "LogSoftmax", "LpPool", "MaxPool", "Resize"),
        *("RoiAlign", "Scan", "Softmax", "Upsample"),
    )
)


def change_ir_version(version: int, *, safe: bool = True) -> Repair:
    """Set the IR version."""
    return Repair(
        f"set the IR version to {version}",
        lambda edits: set_ir_version(edits.outline, version),
        safe,
    )


def add_import(
    outline: Outline, body: Body, domain: str, users: Sequence[Node], facts: ModelFacts
) -> Repair | None:
    """Import `domain` as the rest of the model does, or else at a version that `users` fit."""
    if not isinstance(domain, str):
        return None
    model = outline.proto
    stated = [opsets(model), *map(opsets, model.functions)]
    version = next((imports[domain] for imports in stated if domain in imports), None)
    safe = True
    if version is None and domain in STANDARD_OPSETS:
        version = _fitting_version(domain, users, facts, model.ir_version)
        safe = _CHANGED_MEANING.isdisjoint(node.op_type for node in users)
    elif version is None:
        version = 1
    if version is None:
        return None

    def apply(edits: GraphEdits) -> None:
        importer(model, body).opset_import.add(domain=domain, version=version)

    return Repair(f"imported {quoted(domain or 'ai.onnx')} at version {version}", apply, safe)


def _fitting_version(
    domain: str, users: Sequence[Node], facts: ModelFacts, ir_version: int
) -> int | None:
    """Return the newest version that the nodes are valid in, if possible within the IR version."""
    first, last = STANDARD_OPSETS[domain]

    def is_too_new(version: int) -> bool:
        key = (domain or "ai.onnx", version)
        return bool(helper.OP_SET_ID_VERSION_MAP.get(key, 0) > ir_version)

    def fits(version: int) -> bool:
        return not any(
            infer_node(node.proto, facts.inputs_of(node), {domain: version}).problems
            for node in users
            if not node.bodies
        )

    ordered = sorted(range(first, last + 1), key=lambda v: (1, v) if is_too_new(v) else (0, -v))
    return next(filter(fits, ordered), None)


def import_once(
    outline: Outline, body: Body, domain: str, positions: Sequence[int], *, safe: bool
) -> Repair:
    """Keep the highest of a domain's imports at `positions`, which is what the spec binds."""
    imports = importer(outline.proto, body).opset_import
    entries = [imports[position] for position in positions]
    kept = max(entries, key=lambda entry: (entry.version, entry.domain == domain))

    def apply(edits: GraphEdits) -> None:
        edits.discard(imports, (entry for entry in entries if entry is not kept))

    message = f"kept one import of {quoted(domain or 'ai.onnx')}, at version {kept.version}"
    return Repair(message, apply, safe)


def empty_domain(outline: Outline, nodes: Sequence[Node]) -> Repair:
    """Write the default domain as "", in the nodes and in their import."""

    def apply(edits: GraphEdits) -> None:
        for node in nodes:
            node.proto.domain = ""
        for entry in importer(outline.proto, nodes[0].body).opset_import:
            if entry.domain == "ai.onnx":
                entry.domain = ""

    return Repair("wrote the domain 'ai.onnx' as the empty string", apply)
