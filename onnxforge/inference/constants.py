"""The Constant operator. Exported models are full of it, so it skips onnx's inference."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from onnx import AttributeProto

from onnxforge.inference.call import Call
from onnxforge.inference.facts import ValueFacts
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    MISSING_ATTRIBUTE,
    Inference,
    Problem,
    listed,
)

if TYPE_CHECKING:
    from onnxforge.model import Model

_LITERAL_DTYPES: dict[int, str] = {
    AttributeProto.INT: "int64",
    AttributeProto.INTS: "int64",
    AttributeProto.FLOAT: "float32",
    AttributeProto.FLOATS: "float32",
    AttributeProto.STRING: "object",
    AttributeProto.STRINGS: "object",
}


def infer_constant(call: Call, model: Model | None) -> Inference:
    """The value of a Constant node that fits its schema."""
    choices = call.operator.attribute_types
    given = [name for name in call.given if name in choices]
    if not given:
        message = f"Constant needs one of the attributes {listed(sorted(choices), 'or')}"
        return Inference((), (Problem(MISSING_ATTRIBUTE, message),))
    if len(given) > 1:
        message = f"Constant takes one value, but the node has {listed(given)}"
        return Inference((), (Problem(ATTRIBUTE_VALUE, message),))
    kind, content = choices[given[0]], call.attributes[given[0]]
    if kind == AttributeProto.TENSOR:
        value = ValueFacts.from_tensor(content, model)
    elif kind == AttributeProto.SPARSE_TENSOR:
        value = ValueFacts.from_sparse(content)
    else:
        value = ValueFacts.from_array(np.array(content, _LITERAL_DTYPES[kind]))
    return Inference((value,))
