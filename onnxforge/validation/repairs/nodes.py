"""Repairs of a node's attributes."""

from __future__ import annotations

from onnxforge.model.edits import remove_these
from onnxforge.model.outline import Node
from onnxforge.validation.checks import Repair
from onnxforge.wording import quoted


def keep_last_attribute(node: Node, name: str) -> Repair:
    """Keep the last value of an attribute, since appending one is how people try to change it."""
    *others, last = (attribute for attribute in node.attributes if attribute.name == name)
    return Repair(
        f"kept the last value of the attribute {quoted(name)}",
        lambda _: remove_these(node.proto.attribute, others),
        safe=all(other == last for other in others),
    )
