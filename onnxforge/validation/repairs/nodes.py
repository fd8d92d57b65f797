"""Repairs of a node's attributes, and of local functions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto, FunctionProto, helper

from onnxforge.model.edits import GraphEdits
from onnxforge.model.opsets import imports_of
from onnxforge.model.outline import Body, Node, Outline
from onnxforge.operators.schemas import find_operator
from onnxforge.validation.checks import Repair
from onnxforge.wording import listed, quoted

_FLOATS = (AttributeProto.FLOAT, AttributeProto.FLOATS)
_LISTS = (AttributeProto.INTS, AttributeProto.FLOATS)
_NUMERIC = (AttributeProto.INT, AttributeProto.FLOAT, *_LISTS)


def keep_last_attribute(node: Node, name: str) -> Repair:
    """Keep the last value of an attribute, since appending one is how people try to change it."""
    *others, last = (attribute for attribute in node.attributes if attribute.name == name)
    return Repair(
        f"kept the last value of the attribute {quoted(name)}",
        lambda edits: edits.discard(node.proto.attribute, others),
        safe=all(other == last for other in others),
    )


def convert_attributes(outline: Outline, node: Node) -> Repair | None:
    """Give numeric attributes the types that the operator defines, if no number changes.

    It is unsafe because a lenient runtime may have been using the attribute's default.
    """
    opset = imports_of(outline.proto, node.body).get(node.domain, 0)
    if (operator := find_operator(node.op_type, node.domain, opset)) is None:
        return None
    converted = [
        (given, _converted(given, wanted))
        for given in node.attributes
        if (wanted := operator.attribute_types.get(given.name, given.type)) != given.type
    ]
    if not converted or any(new is None for _, new in converted):
        return None

    def apply(edits: GraphEdits) -> None:
        for given, new in converted:
            assert new is not None
            given.CopyFrom(new)

    names = listed(quoted(given.name) for given, _ in converted)
    return Repair(f"converted {names} to the type that the operator defines", apply, safe=False)


def _converted(given: AttributeProto, wanted: int) -> AttributeProto | None:
    if given.ref_attr_name or given.type not in _NUMERIC or wanted not in _NUMERIC:
        return None
    numbers = np.ravel(helper.get_attribute_value(given)).tolist()
    with np.errstate(invalid="ignore"):
        cast = np.array(numbers).astype(np.float32 if wanted in _FLOATS else np.int64).tolist()
    if cast != numbers or (wanted not in _LISTS and len(cast) != 1):
        return None
    new = AttributeProto(name=given.name, type=AttributeProto.AttributeType.Name(wanted))
    if wanted in _LISTS:
        (new.floats if wanted in _FLOATS else new.ints).extend(cast)
    else:
        setattr(new, "f" if wanted in _FLOATS else "i", cast[0])
    return new


def keep_first_function(outline: Outline, body: Body, copies: Sequence[FunctionProto]) -> Repair:
    """Keep the first of the functions that share a name."""
    first, *others = copies
    return Repair(
        f"kept the first definition of {body.path}",
        lambda edits: edits.discard(outline.proto.functions, others),
        safe=all(other == first for other in others),
    )
