"""Rules on single nodes.

The inference layer, which the builder shares, finds the faults against an operator's schema in one
pass, which inference.py runs. The checks here are of what no schema covers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from onnx import FunctionProto, GraphProto

from onnxforge.model.opsets import STANDARD_OPSETS, imports_of
from onnxforge.model.outline import Body, Node
from onnxforge.operators import onnxruntime_operators
from onnxforge.operators.table import canonical_domain
from onnxforge.validation.checks import CheckContext, Issue, Phase, check, rule
from onnxforge.validation.findings import Rule
from onnxforge.validation.repairs.nodes import keep_last_attribute
from onnxforge.validation.rules.names import repeated
from onnxforge.validation.rules.storage import NAN_CONSTANT
from onnxforge.wording import as_text, first_few, quoted, suggest

_MOST_CANDIDATES = 100


# Inference reports these by name, but for duplicate-attribute, which `_attributes` finds.
UNKNOWN_OPERATOR = Rule(
    "unknown-operator",
    "error",
    "schema",
    "A standard domain has no such operator at the imported version.",
    why="The name may be misspelt, belong to a later opset, or be one of onnxruntime's own "
    "operators, which only onnxruntime accepts in the default domain. The message says which.",
    fix="Correct the name, raise the opset, or move the node to a custom domain and import that.",
)
DEPRECATED_OPERATOR = Rule(
    "deprecated-operator",
    "error",
    "schema",
    "The operator was withdrawn at or before the imported version.",
    why="It has no definition in this opset, so onnx and onnxruntime refuse it.",
    fix="Use its successor, such as Resize for Upsample and ScatterElements for Scatter.",
)
WRONG_INPUT_COUNT = Rule(
    "wrong-input-count",
    "error",
    "schema",
    "A node has too few or too many inputs, or leaves a required one empty.",
    why="Inputs bind by position. Raising the opset without converting the model causes this, "
    "since attributes such as `axes` became inputs over time.",
    fix='Give the inputs that the operator takes in this opset, with "" for an optional one that '
    "is skipped.",
)
WRONG_OUTPUT_COUNT = Rule(
    "wrong-output-count",
    "error",
    "schema",
    "A node has too few or too many outputs, or leaves a required one empty.",
    why="Outputs bind by position. Those of If, Loop and Scan must match their subgraphs.",
    fix="Name the outputs that the operator gives, even those that nothing reads.",
)
MISSING_ATTRIBUTE = Rule(
    "missing-attribute",
    "error",
    "schema",
    "A node lacks an attribute that has no default.",
    why="The operator has no meaning without it.",
    fix="Set the attribute. If a function forwards it, set it on the call or give it a default.",
)
UNKNOWN_ATTRIBUTE = Rule(
    "unknown-attribute",
    "error",
    "schema",
    "A node has an attribute that its operator or function does not take.",
    why="A runtime either refuses the node or ignores the setting and computes something else.",
    fix="Correct the name or remove the attribute. In a later opset it may have become an input.",
)
DUPLICATE_ATTRIBUTE = Rule(
    "duplicate-attribute",
    "error",
    "schema",
    "A node sets one attribute twice.",
    why="Readers differ on which value counts. It comes from appending an attribute in order to "
    "change it.",
    fix="Keep one of them.",
)
WRONG_ATTRIBUTE_TYPE = Rule(
    "wrong-attribute-type",
    "error",
    "schema",
    "An attribute has another type than the operator defines.",
    why="Each type has its own field, so a reader would find nothing. `make_node` takes the type "
    "from the Python value, which makes `alpha=1` an int.",
    fix="Pass a value of the right type, such as `alpha=1.0`.",
)
BAD_ATTRIBUTE_VALUE = Rule(
    "bad-attribute-value",
    "error",
    "schema",
    "An attribute has a value that the operator does not allow.",
    why="onnx's checker does not look at most values. A runtime fails on them late, or silently "
    "falls back to a default.",
    fix="Use one of the values that the message lists.",
)
TYPE_MISMATCH = Rule(
    "type-mismatch",
    "error",
    "schema",
    "An operand has a type that the operator does not take, or that differs from its partner's.",
    why="ONNX never converts types by itself, and the allowed ones depend on the opset.",
    fix="Add a Cast, or store the constant in the right type.",
)

UNKNOWN_ONNXRUNTIME_OPERATOR = Rule(
    "unknown-onnxruntime-operator",
    "warning",
    "schema",
    "A node names an operator of `com.microsoft` that onnxruntime does not have.",
    why="Unless the operator is newer than the release that the message names, or comes from a "
    "plug-in, onnxruntime refuses the model.",
    fix="Correct the name, or move a custom operator to a domain of its own.",
)


@check(Phase.NODES)
def _attributes(body: Body, context: CheckContext) -> Iterator[Issue]:
    """Check what holds for the attributes of every node, whatever its operator."""
    for node in body.nodes:
        if node.attributes:
            yield from _check_attributes_of(node)


def _check_attributes_of(node: Node) -> Iterator[Issue]:
    names = [attribute.name for attribute in node.attributes]
    for name, count in repeated(names).items():
        message = f"the attribute {quoted(name)} is set {count} times: keep one"
        yield Issue(
            message,
            node,
            unsound=node.outputs,
            rule=DUPLICATE_ATTRIBUTE,
            repair=keep_last_attribute(node, name),
        )
    for name, attribute in zip(names, node.attributes, strict=True):
        if reference := attribute.ref_attr_name:
            if reference not in _attribute_names(node.body.root.proto):
                owner = (
                    "its function has no such attribute"
                    if node.body.root.function
                    else "it is in no function"
                )
                message = (
                    f"{quoted(name)} refers to the function attribute {quoted(reference)}, "
                    f"but {owner}"
                )
                yield Issue(message, node, unsound=node.outputs, rule=BAD_ATTRIBUTE_VALUE)
        elif name in ("value_float", "value_floats") and node.is_standard("Constant"):
            count = sum(map(math.isnan, (attribute.f, *attribute.floats)))
            if count:
                message = f"{count} of the numbers in its {name} are NaN"
                yield Issue(message, node, rule=NAN_CONSTANT)


def _attribute_names(body: GraphProto | FunctionProto) -> list[str]:
    if isinstance(body, GraphProto):
        return []
    return [*body.attribute, *(default.name for default in body.attribute_proto)]


@rule(
    "unchecked-operator",
    "note",
    "coverage",
    "A custom operator has no schema to check it against.",
    why="Its results are taken as declared, or as unknown. Everything else is still checked.",
    fix="Declare its outputs in `value_info`, so that the nodes after it are checked in full.",
    phase=Phase.NODES,
    once=True,
)
def unchecked_operator(main: Body, context: CheckContext) -> Iterator[Issue]:
    """Say once for each custom operator that its nodes are not checked."""
    outline = context.outline
    custom: dict[tuple[str, str], list[Node]] = {}
    for body in outline.bodies:
        imports = imports_of(outline.proto, body)
        for node in body.nodes:
            if node.domain not in STANDARD_OPSETS and outline.callee(node) is None:
                domain = canonical_domain(node.domain)
                if domain and domain in imports:
                    custom.setdefault((domain, node.proto.op_type), []).append(node)
    for (domain, op_type), (first, *others) in custom.items():
        if domain in onnxruntime_operators.DOMAINS:
            if op_type not in (known := onnxruntime_operators.names_in(domain)):
                message = (
                    f"onnxruntime {onnxruntime_operators.release()} has no operator "
                    f"{quoted(op_type)} in {domain}, so it is not checked."
                    f"{suggest(as_text(op_type), known, 0.75)}"
                )
                yield Issue(message, first, rule=UNKNOWN_ONNXRUNTIME_OPERATOR)
            continue
        also = f", nor are {first_few(others)}" if others else ""
        message = f"onnx has no schema for {domain}.{as_text(op_type)}, so it is not checked{also}"
        local = [as_text(name) for other, name, _ in outline.functions if other == domain]
        if 0 < len(local) <= _MOST_CANDIDATES:
            message += (
                f". No local function has this name either.{suggest(as_text(op_type), local)}"
            )
        yield Issue(message, first)
