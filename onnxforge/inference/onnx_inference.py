"""Ask onnx for a node's output types. Its messages are quoted, never parsed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx import (
    AttributeProto,
    FunctionProto,
    NodeProto,
    TensorProto,
    TypeProto,
    helper,
    shape_inference,
)
from onnx.checker import ValidationError

from onnxforge.inference.call import Call
from onnxforge.inference.facts import INDEX_TYPES, UNKNOWN, ValueFacts, merge
from onnxforge.inference.problems import (
    ATTRIBUTE_VALUE,
    OPERAND_VALUE,
    SHAPE_MISMATCH,
    TYPE_MISMATCH,
    Inference,
    Problem,
)
from onnxforge.inference.schema_types import parse_types
from onnxforge.operators import onnxruntime_operators
from onnxforge.operators.registry import OUTPUT_DTYPE_ATTRIBUTES
from onnxforge.operators.schemas import Formal
from onnxforge.wording import listed

# onnx's bindings turn C++'s standard exceptions into Python's.
_REFUSALS = (
    shape_inference.InferenceError,
    ValidationError,
    ValueError,
    IndexError,
    OverflowError,
    RuntimeError,
)

_MOST_FACTS = 8


def infer_with_onnx(call: Call) -> Inference:
    """What onnx infers for a node that fits its schema, or why it refuses the node."""
    bound = _bound_types(call)
    outputs = tuple(
        _required_type(call.operator.output(index), bound) for index in range(len(call.node.output))
    )
    bypasses = call.rules.bypasses_onnx
    if call.operator.domain in onnxruntime_operators.DOMAINS or (bypasses and bypasses(call)):
        return Inference(outputs)
    inputs = [None if v is None else _adapt(call, i, v) for i, v in enumerate(call.inputs)]
    is_fully_known = all(value is None or _is_typed_and_ranked(value) for value in inputs)
    guessed = False
    for index, value in enumerate(inputs):
        if value is not None and not _is_complete(value):
            # onnx infers nothing without types, so a stand-in lets it get at the shapes.
            parameter = call.operator.input(index)
            typed = _adapt(call, index, merge(_required_type(parameter, bound), value))
            guessed = guessed or not _is_complete(typed)
            inputs[index] = typed if _is_complete(typed) else _stand_in(parameter, typed)
            if inputs[index] is None:
                return Inference(outputs)
    try:
        protos = _run(call, inputs)
    except _REFUSALS as error:
        # onnx takes an unknown rank for a wrong one here and there.
        if is_fully_known:
            return Inference((), (_refusal(call, inputs, error),))
        return Inference(outputs)
    if problem := _negative_size(call, protos):
        return Inference((), (problem,))
    inferred = list(map(ValueFacts.from_type, protos))
    if guessed and not any(name in call.given for name in OUTPUT_DTYPE_ATTRIBUTES):
        inferred = [value.without_dtype() for value in inferred]
    return Inference(tuple(map(merge, outputs, inferred)))


def _adapt(call: Call, index: int, value: ValueFacts) -> ValueFacts:
    """An input as onnx should see it."""
    contested = call.rules.contested_axes
    if index == 0 and value.shape and contested and (axes := list(contested(call))):
        shape = (None if axis in axes else size for axis, size in enumerate(value.shape))
        value = ValueFacts.tensor(value.dtype, shape)
    adapter = call.rules.adapters.get(index)
    return value if adapter is None else adapter(call, value)


def _bound_types(call: Call) -> dict[str | None, ValueFacts]:
    """The type that the inputs give to each type variable."""
    return {
        variable: value.without_shape()
        for index, value in call.operands()
        if _is_complete(value) and (variable := call.operator.input(index).variable)
    }


def _required_type(parameter: Formal, bound: dict[str | None, ValueFacts]) -> ValueFacts:
    """The type that the schema alone gives a parameter."""
    if parameter.variable in bound:
        return bound[parameter.variable]
    types = parse_types(parameter.types)
    if len(types) == 1:
        return next(iter(types))
    return ValueFacts("tensor") if all(t.kind == "tensor" for t in types) else UNKNOWN


def _is_complete(value: ValueFacts) -> bool:
    if value.element is not None:
        return _is_complete(value.element)
    return value.dtype != 0


def _is_typed_and_ranked(value: ValueFacts) -> bool:
    return _is_complete(value) and (value.kind != "tensor" or value.shape is not None)


def _stand_in(parameter: Formal, value: ValueFacts) -> ValueFacts | None:
    if value.kind != "tensor":
        return None
    dtypes = [allowed.dtype for allowed in parse_types(parameter.types) if allowed.kind == "tensor"]
    return value._replace(dtype=min(dtypes))


def _run(call: Call, inputs: Sequence[ValueFacts | None]) -> list[TypeProto]:
    operator, schema = call.operator, call.operator.schema
    # Fresh names: the node's own may repeat, or not be text.
    names = ["" if value is None else f"input{index}" for index, value in enumerate(inputs)]
    results = [f"output{index}" if name else "" for index, name in enumerate(call.node.output)]
    node = NodeProto(op_type=operator.name, domain=operator.domain, input=names, output=results)
    defaults = operator.defaults if call.rules.needs_defaults else {}
    node.attribute.extend(
        attribute
        for name, attribute in {**defaults, **call.given}.items()
        if name in operator.attribute_types and attribute.type != AttributeProto.GRAPH
    )
    present = {name: value for name, value in zip(names, inputs, strict=True) if value is not None}
    if not schema.has_type_and_shape_inference_function:
        return _run_function_body(call, node, inputs)
    types = {name: value.to_type() for name, value in present.items()}
    data = {name: tensor for name, value in present.items() if (tensor := _as_tensor(value))}
    imports = [helper.make_opsetid(operator.domain, operator.since)]
    found = shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    return [found.get(name) or TypeProto() for name in results]


def _run_function_body(
    call: Call, node: NodeProto, inputs: Sequence[ValueFacts | None]
) -> list[TypeProto]:
    """Infer an operator that onnx defines only as a function of others."""
    schema: Any = call.operator.schema  # onnx's stubs lack the methods for functions.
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
        outputs = shape_inference.infer_function_output_types(body, types, attributes)
    return (outputs + [TypeProto()] * len(node.output))[: len(node.output)]


def _as_tensor(value: ValueFacts) -> TensorProto | None:
    items = value.contents
    if items is None or any(item is None or isinstance(item, str) for item in items):
        return None
    dims = [size for size in value.shape or () if isinstance(size, int)]
    if value.dtype == TensorProto.INT64:
        return TensorProto(data_type=value.dtype, dims=dims, int64_data=items)  # type: ignore[arg-type]
    return helper.make_tensor("", value.dtype, dims, items)  # type: ignore[arg-type]


def _negative_size(call: Call, outputs: Sequence[TypeProto]) -> Problem | None:
    """onnx computes a negative size without complaint, as for a window that is too large."""
    for output in outputs:
        for axis, dim in enumerate(output.tensor_type.shape.dim):
            if dim.dim_value < 0:
                text = f"axis {axis} of the output would have the size {dim.dim_value}"
                return Problem(SHAPE_MISMATCH, f"{_facts(call)}: {text}")
    return None


def _refusal(call: Call, inputs: Sequence[ValueFacts | None], error: Exception) -> Problem:
    """Classify a refusal by experiment: what must be forgotten for it to go away caused it."""
    if _passes(call, inputs, ValueFacts.without_contents):
        rule = OPERAND_VALUE
    elif _passes(call, inputs, ValueFacts.without_shape):
        rule = SHAPE_MISMATCH
    else:
        # The schema has already passed the types of tensors, but not what containers hold.
        plain = all(value.kind == "tensor" for _, value in call.operands())
        rule = ATTRIBUTE_VALUE if plain and call.operator.attribute_types else TYPE_MISMATCH
    reason = "onnx's inference says: " + " ".join(str(error).split())
    facts = _facts(call)
    return Problem(rule, f"{facts}; {reason}" if facts else reason)


def _passes(
    call: Call, inputs: Sequence[ValueFacts | None], forget: Callable[[ValueFacts], ValueFacts]
) -> bool:
    try:
        _run(call, [None if value is None else forget(value) for value in inputs])
    except _REFUSALS:
        return False
    return True


def _facts(call: Call) -> str:
    """All that a message can say when it does not know which input or attribute is at fault."""
    facts = [
        call.quote(call.operator.input(index).name)
        if value.contents and value.dtype in INDEX_TYPES and not call.operator.input(index).variadic
        else call.describe(index)
        for index, value in call.operands()
    ]
    facts += [
        call.quote(name)
        for name in call.given
        if isinstance(call.attributes[name], int | str | tuple)
    ]
    return listed(facts[:_MOST_FACTS]) if facts else ""
