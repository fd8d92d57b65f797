"""What the blocks need to write one node in place of several.

A block looks at the nodes that made its input, and reads their inputs instead. The nodes that are
then unused go when the graph is finished.
"""

from typing import Any, cast

from onnxforge.architectures.forms.form import MICROSOFT
from onnxforge.architectures.net import Net
from onnxforge.graph import Value


def made_by(x: Value, op_type: str, **attributes: Any) -> list[Value] | None:
    """The inputs of the node that made `x`, if it is this operator with these attributes."""
    if not x.inputs or (node := x.inputs[0]).op != op_type:
        return None
    if any(list(node.attrs.get(name, ())) != values for name, values in attributes.items()):
        return None
    return cast(list[Value], list(node.inputs))


def without_bias(x: Value) -> tuple[Value, Value | None]:
    """The product and the bias of a linear map that made `x`, or else `x` and None."""
    terms = made_by(x, "Add")
    if terms and made_by(terms[0], "MatMul") and x.shape and terms[1].shape == x.shape[-1:]:
        return terms[0], terms[1]
    return x, None


def microsoft(net: Net, op_type: str, *inputs: Any, like: Value, **attributes: Any) -> Value:
    """Add an operator of onnxruntime whose one output has the type and shape of `like`."""
    net.use_style()
    result = net.g.node(op_type, *given(inputs), domain=MICROSOFT, **attributes)
    return net.g.declare(result, like.dtype, like.shape)


def given(inputs: Any) -> list[Any]:
    """A node's inputs, without the omitted ones at their end."""
    kept = list(inputs)
    while kept[-1] is None:
        kept.pop()
    return kept
