"""Ask onnx for a node's output types. Its messages are quoted, never parsed."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, helper, shape_inference
from onnx.checker import ValidationError

from onnxforge.inference.call import Call
from onnxforge.inference.operators import Parameter
from onnxforge.inference.results import (
    ATTRIBUTE_VALUE,
    SHAPE_MISMATCH,
    TYPE_MISMATCH,
    Inference,
    Problem,
    listed,
)
from onnxforge.inference.signature import allows
from onnxforge.inference.values import MAX_INDEX_ITEMS, UNKNOWN, Value, merge

# onnx's bindings turn C++'s standard exceptions into Python's.
_REFUSALS = (
    shape_inference.InferenceError,
    ValidationError,
    ValueError,
    IndexError,
    OverflowError,
    RuntimeError,
)

#: The attributes that name an output's element type.
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")

# onnx makes one output axis per item of these inputs, however many items they claim to have.
_SETS_THE_RANK = {
    "Reshape": (1,),
    "Expand": (1,),
    "ConstantOfShape": (0,),
    "Col2Im": (1, 2),
    "MaxUnpool": (2,),
    "Unsqueeze": (1,),
}

# onnx refuses a one-element vector here, but only when it can see the value. We see many more
# values than it does, such as those in its own definition of AffineGrid, and runtimes take them.
_WANTS_SCALARS = {
    "Range": (0, 1, 2),
    "DFT": (1, 2),
    "STFT": (1, 3),
    "BlackmanWindow": (0,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "MelWeightMatrix": (0, 1),
}


def infer_with_onnx(call: Call) -> Inference:
    """What onnx infers for a node that fits its schema, or why it refuses the node."""
    bound = _bound_types(call)
    outputs = tuple(
        _required_type(call.operator.output(index), bound) for index in range(len(call.node.output))
    )
    inputs = [
        None if value is None else _tame(call, i, value) for i, value in enumerate(call.inputs)
    ]
    guessed = False
    for index, value in call.operands():
        if not _is_complete(value):
            # onnx infers nothing without types, so a stand-in lets it get at the shapes.
            parameter = call.operator.input(index)
            typed = merge(_required_type(parameter, bound), _tame(call, index, value))
            guessed = guessed or not _is_complete(typed)
            inputs[index] = typed if _is_complete(typed) else _stand_in(parameter, typed)
            if inputs[index] is None:
                return Inference(outputs)
    try:
        inferred = _run(call, inputs)
    except _REFUSALS as error:
        if all(_is_complete(value) for _, value in call.operands()):
            return Inference((), (_refusal(call, inputs, error),))
        return Inference(outputs)
    if guessed and not any(name in call.given for name in TYPE_ATTRIBUTES):
        inferred = [
            Value.tensor(0, value.shape) if value.kind == "tensor" else UNKNOWN
            for value in inferred
        ]
    return Inference(tuple(map(merge, outputs, inferred)))


def _bound_types(call: Call) -> dict[str | None, Value]:
    """The type that the inputs give to each type variable."""
    return {
        variable: value.without_shape()
        for index, value in call.operands()
        if _is_complete(value) and (variable := call.operator.input(index).variable)
    }


def _required_type(parameter: Parameter, bound: dict[str | None, Value]) -> Value:
    """The type that the schema alone gives a parameter."""
    if parameter.variable in bound:
        return bound[parameter.variable]
    if len(parameter.types) == 1:
        return next(iter(parameter.types))
    return Value("tensor") if all(t.kind == "tensor" for t in parameter.types) else UNKNOWN


def _is_complete(value: Value) -> bool:
    if value.element is not None:
        return _is_complete(value.element)
    return value.dtype != 0


def _stand_in(parameter: Parameter, value: Value) -> Value | None:
    if value.kind != "tensor":
        return None
    dtypes = [allowed.dtype for allowed in parameter.types if allowed.kind == "tensor"]
    return value._replace(dtype=min(dtypes))


def _tame(call: Call, index: int, value: Value) -> Value:
    """Put an input in a form that onnx can take."""
    name = call.operator.name
    if value.shape == (1,) and index in _WANTS_SCALARS.get(name, ()):
        return value._replace(shape=())
    length = value.shape[0] if value.shape else None
    is_long = isinstance(length, int) and length > MAX_INDEX_ITEMS
    if is_long and index in _SETS_THE_RANK.get(name, ()):
        return Value.tensor(value.dtype, [None])
    return value


def _run(call: Call, inputs: Sequence[Value | None]) -> list[Value]:
    operator, schema = call.operator, call.operator.schema
    # Fresh names: the node's own may repeat, or not be text.
    names = ["" if value is None else f"input{index}" for index, value in enumerate(inputs)]
    results = [f"output{index}" if name else "" for index, name in enumerate(call.node.output)]
    node = NodeProto(op_type=operator.name, domain=operator.domain, input=names, output=results)
    node.attribute.extend(
        attribute
        for name, attribute in call.given.items()
        if name in operator.attribute_types and attribute.type != AttributeProto.GRAPH
    )
    present = {name: value for name, value in zip(names, inputs, strict=True) if value is not None}
    if not schema.has_type_and_shape_inference_function:
        return _run_function_body(call, node, inputs)
    types = {name: value.to_type() for name, value in present.items()}
    data = {name: tensor for name, value in present.items() if (tensor := _as_tensor(value))}
    imports = [helper.make_opsetid(operator.domain, operator.since)]
    found = shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    return [Value.from_type(found[name]) if name in found else UNKNOWN for name in results]


def _run_function_body(call: Call, node: NodeProto, inputs: Sequence[Value | None]) -> list[Value]:
    """Infer an operator that onnx defines only as a function of others."""
    schema = call.operator.schema
    types = [(value or UNKNOWN).to_type() for value in inputs]
    outputs = []
    if schema.has_function:
        body = schema.function_body
    elif schema.has_context_dependent_function:
        serialized = [proto.SerializeToString() for proto in types]
        made = schema.get_context_dependent_function(node.SerializeToString(), serialized)
        body = FunctionProto.FromString(made)
    else:
        body = FunctionProto()
    if body.node:
        attributes = list({**call.operator.defaults, **call.given}.values())
        found = shape_inference.infer_function_output_types(body, types, attributes)
        outputs = [Value.from_type(proto) for proto in found]
    return (outputs + [UNKNOWN] * len(node.output))[: len(node.output)]


def _as_tensor(value: Value) -> TensorProto | None:
    items = value.contents
    if items is None or any(item is None or isinstance(item, str) for item in items):
        return None
    dims = [size for size in value.shape or () if isinstance(size, int)]
    if value.dtype == TensorProto.INT64:
        return TensorProto(data_type=value.dtype, dims=dims, int64_data=items)  # type: ignore[arg-type]
    return helper.make_tensor("", value.dtype, dims, items)  # type: ignore[arg-type]


def _refusal(call: Call, inputs: Sequence[Value | None], error: Exception) -> Problem:
    """Classify a refusal by experiment: if it goes away with the shapes, they caused it."""
    try:
        _run(call, [None if value is None else value.without_shape() for value in inputs])
    except _REFUSALS:
        plain = all(
            value.kind == "tensor" and allows(call.operator.input(index), value)
            for index, value in call.operands()
        )
        rule = ATTRIBUTE_VALUE if plain and call.operator.attribute_types else TYPE_MISMATCH
    else:
        rule = SHAPE_MISMATCH
    facts = [call.describe(index) for index, _ in call.operands()][:8]
    reason = "onnx's inference says: " + " ".join(str(error).split())
    return Problem(rule, f"{listed(facts)}; {reason}" if facts else reason)
