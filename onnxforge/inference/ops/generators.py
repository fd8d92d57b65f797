"""Operators that make a tensor: constants, ranges and random numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto

from onnxforge.inference.attribute_values import NOT_NEGATIVE, POSITIVE, ElementType
from onnxforge.inference.call import Call
from onnxforge.inference.constant_folding import Sizes
from onnxforge.inference.facts import Shape, ValueFacts
from onnxforge.inference.operator_rules import define
from onnxforge.inference.ops.common import as_scalar, at_least, scalars, short_vector
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    MISSING_ATTRIBUTE,
    OPERAND_VALUE,
    Inference,
    Problem,
)
from onnxforge.inference.rows import Holds, Shapes
from onnxforge.wording import listed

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


def _constant(call: Call, model: Model | None) -> Inference:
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


def _fill_value(call: Call) -> Iterator[Problem]:
    value = call.attributes.get("value")
    if value is not None and math.prod(value.dims) != 1:
        message = f"attribute value has the shape {list(value.dims)}, but must be [1]"
        yield Problem(ATTRIBUTE_VALUE, message)


def _fill_items(call: Call, sizes: Sizes) -> Any:
    tensor = call.attributes.get("value")
    return [0 if tensor is None else ValueFacts.from_tensor(tensor).scalar] * math.prod(sizes)


def _range_items(call: Call, sizes: Sizes) -> Any:
    start, delta = call.input(0).scalar, call.input(2).scalar
    if not (isinstance(start, int) and isinstance(delta, int)):
        return None
    return [start + index * delta for index in range(sizes[0])]


def _range_shape(call: Call) -> Shape | None:
    start, limit, delta = ((call.input(index).contents or (None,))[0] for index in range(3))
    return (limit,) if (start, delta) == (0, 1) and isinstance(limit, str) else None


_LOW_TO_HIGH = Holds("low <= high", "low must not exceed high", rule=ATTRIBUTE_VALUE)
_DTYPE = {"dtype": ElementType()}

# Exported models are full of constants, so these skip onnx's inference.
define("Constant", infer=_constant)
define(
    "ConstantOfShape",
    Shapes(input="[rank]"),
    at_least(0, "input"),
    check=_fill_value,
    shape=lambda call: call.items("input"),
    fold=_fill_items,
    adapters={0: short_vector},
)
define(
    "Range",
    scalars("start limit delta"),
    Holds("items(delta)[0] != 0", "a step of 0 never reaches the limit", rule=OPERAND_VALUE),
    shape=_range_shape,
    fold=_range_items,
    adapters=dict.fromkeys((0, 1, 2), as_scalar),
)
define("EyeLike", Shapes(input="[rows, columns]"), attributes=_DTYPE)
define("RandomNormal", attributes={**_DTYPE, "shape": NOT_NEGATIVE})
define("RandomUniform", _LOW_TO_HIGH, attributes={**_DTYPE, "shape": NOT_NEGATIVE})
define("RandomUniformLike", _LOW_TO_HIGH, attributes=_DTYPE)
define("RandomNormalLike Bernoulli", attributes=_DTYPE)
define(
    "Multinomial", Shapes(input="[batch, classes]"), attributes={**_DTYPE, "sample_size": POSITIVE}
)
