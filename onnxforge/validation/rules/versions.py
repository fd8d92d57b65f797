"""Rules on a model's IR version and its opset imports."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
from onnx import helper

from onnxforge.model.opsets import FIRST_IR_WITH_OPSETS, importer, imports_of
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.operators.table import canonical_domain
from onnxforge.validation.checks import CheckContext, Issue, Phase, check, rule
from onnxforge.validation.findings import Rule
from onnxforge.wording import first_few, quoted

STANDARD_OPSETS: dict[str, tuple[int, int]] = onnx.defs.C.schema_version_map()
"""The first and the last version of each domain that onnx defines."""


UNSUPPORTED_IR_VERSION = Rule(
    "unsupported-ir-version",
    "error",
    "file",
    "The IR version is not set, is too old for opset imports, or is newer than the installed onnx.",
    why="The IR version says which fields the file may use. A reader refuses one that it does not "
    "know, since it cannot tell what it would miss.",
    fix="Set `ir_version` to the lowest that the model's opset needs. If the model really is that "
    "new, upgrade onnx.",
)
IR_VERSION_TOO_LOW = Rule(
    "ir-version-too-low",
    "warning",
    "file",
    "The IR version is older than the one that the model's opset came with.",
    why="Most tools take such a model, but a reader of that IR version cannot know its operators, "
    "and may not know its types.",
    fix="Raise `ir_version` to the one that the message gives.",
)


@check(Phase.WIRING, once=True)
def _ir_version(main: Body, context: CheckContext) -> Iterator[Issue]:
    proto = context.outline.proto
    version = proto.ir_version
    opset = imports_of(proto, main).get("", 0)
    needed = helper.OP_SET_ID_VERSION_MAP.get(("ai.onnx", opset), 0)
    if not 1 <= version <= onnx.IR_VERSION:
        actual = f"is {version}" if version else "is not set"
        advice = f", and opset {opset} needs {needed}" if needed else ""
        known = f"onnx {onnx.__version__} knows 1 to {onnx.IR_VERSION}"
        yield Issue(f"the IR version {actual}: {known}{advice}", rule=UNSUPPORTED_IR_VERSION)
    elif version < FIRST_IR_WITH_OPSETS and proto.opset_import:
        advice = f"set it to {max(needed, FIRST_IR_WITH_OPSETS)}"
        message = f"the IR version is {version}, which has no opset imports yet: {advice}"
        yield Issue(message, rule=UNSUPPORTED_IR_VERSION)
    elif FIRST_IR_WITH_OPSETS <= version < needed:
        message = f"the IR version is {version}, but opset {opset} came with IR version {needed}"
        yield Issue(message, rule=IR_VERSION_TOO_LOW)


@rule(
    "unsupported-opset",
    "error",
    "file",
    "A standard domain is imported at a version that the installed onnx does not define.",
    why="The opset fixes what every operator means. Its nodes cannot be checked, and runtimes "
    "refuse an opset that they do not know.",
    fix="Export for an opset in the range that the message gives, or upgrade onnx.",
    phase=Phase.WIRING,
    last=True,
)
def unsupported_opset(body: Body, context: CheckContext) -> Iterator[Issue]:
    for domain, version in dict.fromkeys(_import_list(body, context.outline)):
        first, last = STANDARD_OPSETS.get(domain, (version, version))
        if not first <= version <= last:
            message = (
                f"{_describe(domain)} is imported at version {version}, but onnx "
                f"{onnx.__version__} defines {first} to {last}, so its nodes are not checked"
            )
            yield Issue(message, body if body.function else None)


@rule(
    "missing-opset-import",
    "error",
    "file",
    "Nodes use a domain that the model, or their function, does not import.",
    why="Without a version there is no telling which definition of an operator is meant. Custom "
    "domains and those of local functions need an import too.",
    fix="Add the domain to `opset_import`. A function has a list of its own.",
    phase=Phase.WIRING,
    last=True,
)
def missing_opset_import(body: Body, context: CheckContext) -> Iterator[Issue]:
    if not _has_imports(body, context.outline):
        return
    imports = imports_of(context.outline.proto, body)
    users: dict[str, list[Node]] = {}
    for inner in body.with_subgraphs():
        for node in inner.nodes:
            if node.domain not in imports and canonical_domain(node.domain) not in imports:
                users.setdefault(canonical_domain(node.domain), []).append(node)
    for domain, nodes in users.items():
        message = (
            f"{_describe(domain)} is used by {first_few(nodes)}, but the "
            f"{'function' if body.function else 'model'} does not import it: add it to opset_import"
        )
        yield Issue(message, body if body.function else None)
    if not imports and not users and not body.function:
        yield Issue("the model imports no opset, and needs at least one")


DUPLICATE_OPSET_IMPORT = Rule(
    "duplicate-opset-import",
    "error",
    "file",
    "One domain is imported at two different versions.",
    why='Readers differ on which of the imports counts. The domains "" and "ai.onnx" are one.',
    fix="Keep one import for each domain.",
)
REDUNDANT_OPSET_IMPORT = Rule(
    "redundant-opset-import",
    "warning",
    "file",
    "One domain is imported twice at the same version.",
    why="The meaning is clear, and skl2onnx writes such models. But a tool that changes the opset "
    "may change only one of the imports.",
    fix="Keep one import for each domain.",
)


@check(Phase.WIRING)
def _repeated_imports(body: Body, context: CheckContext) -> Iterator[Issue]:
    versions_of: dict[str, list[int]] = {}
    for domain, version in _import_list(body, context.outline):
        versions_of.setdefault(domain, []).append(version)
    for domain, versions in versions_of.items():
        if (count := len(versions)) > 1:
            broken = REDUNDANT_OPSET_IMPORT if len(set(versions)) == 1 else DUPLICATE_OPSET_IMPORT
            message = f"{_describe(domain)} is imported {count} times, at {first_few(versions)}"
            yield Issue(f"{message}: keep one", body if body.function else None, rule=broken)


def _has_imports(body: Body, outline: Outline) -> bool:
    """Whether this is the main graph or a function, and not one that repeats another's name."""
    return body is (outline.functions[body.function] if body.function else outline.main)


def _import_list(body: Body, outline: Outline) -> list[tuple[str, int]]:
    if not _has_imports(body, outline):
        return []
    entries = importer(outline.proto, body).opset_import
    return [(canonical_domain(entry.domain), entry.version) for entry in entries]


def _describe(domain: str) -> str:
    return f"the domain {quoted(domain)}" if domain else "the default domain"
