"""Rules on a model's IR version and its opset imports."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import onnx
from onnx import helper

from onnxforge.model.opsets import (
    FIRST_IR_WITH_OPSETS,
    STANDARD_OPSETS,
    importer,
    imports_of,
    lowest_ir_version,
)
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.operators.table import canonical_domain
from onnxforge.validation.checks import CheckContext, Issue, Phase, check, rule
from onnxforge.validation.findings import Rule
from onnxforge.validation.repairs import versions as repairs
from onnxforge.wording import first_few, quoted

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
        # A file from the future may hold fields that change its meaning.
        repair = repairs.change_ir_version(lowest_ir_version(proto), safe=version < 1)
        message = f"the IR version {actual}: {known}{advice}"
        yield Issue(message, rule=UNSUPPORTED_IR_VERSION, repair=repair)
    elif version < FIRST_IR_WITH_OPSETS and proto.opset_import:
        advice = f"set it to {max(needed, FIRST_IR_WITH_OPSETS)}"
        message = f"the IR version is {version}, which has no opset imports yet: {advice}"
        yield Issue(
            message,
            rule=UNSUPPORTED_IR_VERSION,
            repair=repairs.change_ir_version(max(needed, FIRST_IR_WITH_OPSETS)),
        )
    elif FIRST_IR_WITH_OPSETS <= version < needed:
        message = f"the IR version is {version}, but opset {opset} came with IR version {needed}"
        yield Issue(message, rule=IR_VERSION_TOO_LOW, repair=repairs.change_ir_version(needed))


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
        repair = partial(repairs.add_import, context.outline, body, domain, nodes)
        yield Issue(message, body if body.function else None, repair=repair)
    if not imports and not users and not body.function:
        yield Issue(
            "the model imports no opset, and needs at least one",
            repair=partial(repairs.add_import, context.outline, body, "", ()),
        )


DUPLICATE_OPSET_IMPORT = Rule(
    "duplicate-opset-import",
    "error",
    "file",
    "One domain is imported twice, and the spec and the runtimes would bind different operators.",
    why="By the spec the highest version counts, but onnx and onnxruntime take the last one. "
    'The domains "" and "ai.onnx" are one.',
    fix="Keep one import for each domain.",
)
REDUNDANT_OPSET_IMPORT = Rule(
    "redundant-opset-import",
    "warning",
    "file",
    "One domain is imported twice, to no effect.",
    why="The highest version counts, and skl2onnx and merging tools write such models. But a tool "
    "that changes the opset may change only one of the imports.",
    fix="Keep one import for each domain.",
)


@check(Phase.WIRING)
def _repeated_imports(body: Body, context: CheckContext) -> Iterator[Issue]:
    imports_by_domain: dict[str, dict[int, int]] = {}
    for position, (domain, version) in enumerate(_import_list(body, context.outline)):
        imports_by_domain.setdefault(domain, {})[position] = version
    for domain, imports in imports_by_domain.items():
        versions = list(imports.values())
        if (count := len(versions)) > 1:
            is_clear = _bind_alike(body, domain, max(versions), versions[-1])
            broken = REDUNDANT_OPSET_IMPORT if is_clear else DUPLICATE_OPSET_IMPORT
            repair = repairs.import_once(
                context.outline, body, domain, list(imports), safe=is_clear
            )
            message = f"{_describe(domain)} is imported {count} times, at {first_few(versions)}"
            yield Issue(
                f"{message}: keep one", body if body.function else None, rule=broken, repair=repair
            )


def _bind_alike(body: Body, domain: str, highest: int, last: int) -> bool:
    """Whether each node of `domain` has one definition under both versions."""
    nodes = (node for inner in body.with_subgraphs() for node in inner.nodes)
    used = {node.op_type for node in nodes if canonical_domain(node.domain) == domain}
    return highest == last or all(0 < _defined_since(op, domain, highest) <= last for op in used)


def _defined_since(op_type: str, domain: str, version: int) -> int:
    with suppress(onnx.defs.SchemaError, TypeError):  # TypeError is for a version past int32.
        return onnx.defs.get_schema(op_type, version, domain).since_version
    return 0


@rule(
    "spelt-out-domain",
    "error",
    "file",
    "A node gives its domain as `ai.onnx`, not as the empty string.",
    why="The two mean the same, and onnxruntime takes both. But onnx registers its operators under "
    "the empty string alone, so its checker and its inference find no such operator.",
    fix="Clear the node's `domain`.",
    phase=Phase.WIRING,
    last=True,
)
def spelt_out_domain(body: Body, context: CheckContext) -> Iterator[Issue]:
    spelt = [node for node in body.nodes if node.domain == "ai.onnx"]
    if nodes := [node for node in spelt if context.outline.callee(node) is None]:
        also = f" (so too for {first_few(nodes[1:])})" if nodes[1:] else ""
        message = f"its domain is 'ai.onnx', which onnx knows only as the empty string{also}"
        yield Issue(message, nodes[0], repair=repairs.empty_domain(context.outline, nodes))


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
