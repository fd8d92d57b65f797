"""`lower=true`: takes a model to an older opset, where its answer provably stays the same.

Each node goes back one version of its operator at a time. A step is taken if the two schemas
differ only in their types, or if `version_steps` has a rule for it that this node meets.
"""

from functools import cache

import onnx

from onnxforge.catalog.forms.version_steps import STEPS, LoweredNode, NotLowerableError
from onnxforge.errors import TooNewError
from onnxforge.inference.propagate import propagate
from onnxforge.model.edits import drop_dead_code, remove_entries
from onnxforge.model.opsets import lowest_ir_version, opsets
from onnxforge.model.outline import Outline
from onnxforge.operators import OperatorKey
from onnxforge.operators.schemas import Operator, find_operator
from onnxforge.operators.table import canonical_domain


def lower_model(model: onnx.ModelProto, opset: int) -> None:
    """Edit a model of a newer opset to have this one. `TooNewError` says why it cannot."""
    own = opsets(model).get("", 0)
    if own <= opset:
        return
    try:
        if model.functions:
            raise NotLowerableError("it has functions")
        _lower_nodes(model, own, opset)
        for entry in model.opset_import:
            if not canonical_domain(entry.domain):
                entry.version = opset
        model.ir_version = lowest_ir_version(model)
        _check_types(model)
    except NotLowerableError as error:
        message = f"its model has opset {own}, and cannot be lowered to {opset}: {error}"
        raise TooNewError(message) from error


def _lower_nodes(model: onnx.ModelProto, own: int, opset: int) -> None:
    outline = Outline.of(model)
    facts = propagate(outline)
    has_freed_constants = False
    for node in outline.nodes():
        if canonical_domain(node.domain):
            continue
        lowered = LoweredNode(node.proto, facts.inputs_of(node))
        newer = find_operator(node.op_type, "", own)
        while newer is not None and newer.since > opset:
            older = find_operator(node.op_type, "", newer.since - 1)
            if older is None or older.schema.deprecated:
                raise NotLowerableError(f"{newer.name} came with opset {newer.since}")
            _step_back(lowered, newer, older)
            newer = older
        has_freed_constants |= not set(node.inputs) <= {"", *node.proto.input}
    if has_freed_constants:
        drop_dead_code(Outline.of(model))


def _step_back(node: LoweredNode, newer: Operator, older: Operator) -> None:
    rule = STEPS.get(OperatorKey("", newer.name, newer.since))
    name = f"{newer.name}-{newer.since}"
    if rule is None and _meaning(newer) != _meaning(older):
        raise NotLowerableError(f"{name} is defined differently from {older.name}-{older.since}")
    try:
        if rule is not None:
            rule(node)
        _drop_additions(node.proto, newer, older)
    except NotLowerableError as error:
        raise NotLowerableError(f"only {name} and later have {error}") from error


def _drop_additions(node: onnx.NodeProto, newer: Operator, older: Operator) -> None:
    """Remove what the older version lacks, provided that the node makes no use of it."""
    added = newer.attribute_types.keys() - older.attribute_types.keys()
    for attribute in node.attribute:
        if attribute.name in added:
            default = newer.defaults.get(attribute.name)
            value = onnx.helper.get_attribute_value(attribute)
            if default is None or value != onnx.helper.get_attribute_value(default):
                raise NotLowerableError(f"the attribute {attribute.name}")
    remove_entries(node.attribute, lambda attribute: attribute.name in added)
    for names, most, formal in (
        (node.input, older.schema.max_input, newer.input),
        (node.output, older.schema.max_output, newer.output),
    ):
        for position in range(most, len(names)):
            if names[position]:
                raise NotLowerableError(f"the operand {formal(position).name}")
        del names[most:]


@cache
def _meaning(operator: Operator) -> object:
    """All that a schema says, but for the types that it allows and the spacing of its text."""
    schema = operator.schema
    operands = [*schema.inputs, *schema.outputs]
    attributes = [schema.attributes[name] for name in sorted(schema.attributes)]
    texts = [schema.doc or "", *(operand.description for operand in operands)]
    texts += [attribute.description for attribute in attributes]
    return (
        "".join("".join(texts).split()),
        [(operand.name, operand.option) for operand in operands],
        [(attribute.name, attribute.type, attribute.required) for attribute in attributes],
        operator.defaults,
    )


def _check_types(model: onnx.ModelProto) -> None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise NotLowerableError(" ".join(str(error).split())) from error
