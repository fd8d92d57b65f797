"""Check a node against its schema: the counts of inputs and outputs, attributes, and types."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from onnx import AttributeProto

from onnxforge.inference.call import Call
from onnxforge.inference.facts import ValueFacts, conflict
from onnxforge.inference.problems import (
    ATTRIBUTE_TYPE,
    INPUT_COUNT,
    MISSING_ATTRIBUTE,
    OUTPUT_COUNT,
    TYPE_MISMATCH,
    UNKNOWN_ATTRIBUTE,
    Problem,
)
from onnxforge.inference.schema_types import parse_types
from onnxforge.operators import onnxruntime_operators
from onnxforge.operators.schemas import Formal, Operator, versions_of
from onnxforge.wording import count_of, listed, suggest

_UNBOUNDED = 2**31 - 1

_FIELD_TYPES = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "g": AttributeProto.GRAPH,
    "tp": AttributeProto.TYPE_PROTO,
    "sparse_tensor": AttributeProto.SPARSE_TENSOR,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
    "tensors": AttributeProto.TENSORS,
    "graphs": AttributeProto.GRAPHS,
    "type_protos": AttributeProto.TYPE_PROTOS,
    "sparse_tensors": AttributeProto.SPARSE_TENSORS,
}
# proto3 writers leave out a number or text that is zero or empty, but never a message.
_MESSAGE_TYPES = {_FIELD_TYPES[field] for field in ("t", "g", "tp", "sparse_tensor")}


def check_counts(call: Call) -> Iterator[Problem]:
    """Too few or too many inputs or outputs, and required ones that are left out."""
    operator, node = call.operator, call.node
    schema = operator.schema
    limits = (schema.min_input, schema.max_input)
    if message := _miscount(operator, "input", node.input, operator.inputs, limits):
        hint = _later(
            operator, lambda later: len(operator.inputs) < len(node.input) <= len(later.inputs)
        )
        yield Problem(INPUT_COUNT, message + (hint if len(node.input) > limits[1] else ""))
    limits = (schema.min_output, schema.max_output)
    if message := _miscount(operator, "output", node.output, operator.outputs, limits):
        yield Problem(OUTPUT_COUNT, message)
    elif call.rules.one_or_all_outputs and len(node.output) not in limits:
        message = f"{operator.name} has 1 or {limits[1]} outputs, but the node has"
        yield Problem(OUTPUT_COUNT, f"{message} {len(node.output)}")


def check_attributes(call: Call) -> Iterator[Problem]:
    """Attributes that are missing, unknown or of the wrong type."""
    operator = call.operator
    for name, attribute in call.given.items():
        expected = operator.attribute_types.get(name)
        if expected is not None:
            if message := _mistyped(attribute, expected):
                yield Problem(ATTRIBUTE_TYPE, f"attribute '{name}' {message}")
        elif not name:
            yield Problem(UNKNOWN_ATTRIBUTE, "an attribute has no name")
        elif not str(name).startswith("__") and not call.rules.takes_any_attribute:
            yield Problem(UNKNOWN_ATTRIBUTE, _unknown_attribute(operator, str(name)))
    for name in operator.required_attributes:
        if name not in call.given:
            kind = _type_name(operator.attribute_types[name])
            yield Problem(MISSING_ATTRIBUTE, f"{operator.name} needs the {kind} attribute '{name}'")


def check_input_types(call: Call) -> Iterator[Problem]:
    """Inputs of a type that the operator does not take, or that must agree and do not."""
    first_with: dict[str, int] = {}
    reported: set[str] = set()
    for index, value in call.operands():
        parameter = call.operator.input(index)
        group = parameter.variable or f"#{index}"
        if value.kind == "unknown" or group in reported:
            continue
        first = first_with.setdefault(group, index) if value.dtype or value.element else index
        if conflict(call.input(first).without_shape(), value.without_shape()):
            message = f"{call.describe(first)} and {call.describe(index)}: they must have one type"
            advice = (
                ", so Cast one of them" if value.kind == call.input(first).kind == "tensor" else ""
            )
            yield Problem(TYPE_MISMATCH, message + advice)
            reported.add(group)
        elif not allows(parameter, value):
            yield Problem(TYPE_MISMATCH, _wrong_input_type(call, index))
            reported.add(group)


def check_output_types(call: Call, outputs: Sequence[ValueFacts]) -> Iterator[Problem]:
    """An output of a type that the operator cannot give, such as a Constant's."""
    for index, value in enumerate(outputs):
        name = call.node.output[index]
        if name and (fault := refuse_output_type(call.operator, index, value)):
            yield Problem(TYPE_MISMATCH, f"output '{name}' would be {value}, but {fault}")
            return


def refuse_output_type(operator: Operator, index: int, value: ValueFacts) -> str | None:
    """Say what types an output can have, if this is not among them."""
    if allows(operator.output(index), value):
        return None
    hint = _later(operator, lambda later: allows(later.output(index), value))
    return f"{_versioned(operator)} gives {_describe_types(operator.output(index))}{hint}"


def allows(parameter: Formal, value: ValueFacts) -> bool:
    """Whether a value may be of one of a parameter's types."""
    bare = value.without_shape()
    allowed = parse_types(parameter.types)
    return bare in allowed or any(not conflict(t, bare) for t in allowed)


def _describe_types(parameter: Formal) -> str:
    """List a parameter's types for a message, a kind at a time."""
    names: dict[str, list[str]] = {}
    types = parse_types(parameter.types)
    for allowed in sorted(types, key=lambda value: (value.kind != "tensor", str(value))):
        names.setdefault(allowed.kind, []).append(str(allowed).replace("[...]", ""))
    words = []
    for kind, group in names.items():
        if kind == "tensor" or len(group) <= 4:
            words += group
        else:
            words.append(f"{'an' if kind == 'optional' else 'a'} {kind} of a supported type")
    return listed(words, "or")


def _miscount(
    operator: Operator,
    noun: str,
    names: Sequence[str],
    parameters: Sequence[Formal],
    limits: tuple[int, int],
) -> str | None:
    low, high = limits
    if low <= len(names) <= high:
        for index, name in enumerate(names):
            parameter = parameters[min(index, len(parameters) - 1)]
            # An empty name is how an optional argument is left out.
            if not name and (parameter.required or (parameter.variadic and noun == "input")):
                return f"{noun} {index} ({parameter.name}) is required, but its name is empty"
        return None
    if high == _UNBOUNDED:
        allowed = f"at least {count_of(low, noun)}"
    else:
        allowed = count_of(low, noun) if low == high else f"{low} to {high} {noun}s"
    formal = f" ({', '.join(parameter.name for parameter in parameters)})" if parameters else ""
    return f"{_versioned(operator)} has {allowed}{formal}, but the node has {len(names)}"


def _mistyped(attribute: AttributeProto, expected: int) -> str | None:
    if attribute.type != expected:
        actual = f"is {_type_name(attribute.type)}" if attribute.type else "has no type"
        return f"{actual}, but must be {_type_name(expected)}"
    held = {_FIELD_TYPES.get(field.name) for field, _ in attribute.ListFields()}
    if stray := sorted(kind for kind in held if kind is not None and kind != expected):
        return f"is marked {_type_name(expected)}, but holds {_type_name(stray[0])} data"
    if expected in _MESSAGE_TYPES and expected not in held and not attribute.ref_attr_name:
        return f"is marked {_type_name(expected)}, but holds none"
    return None


def _unknown_attribute(operator: Operator, name: str) -> str:
    message = f"{_versioned(operator)} has no attribute '{name}'"
    if any(parameter.name == name for parameter in operator.inputs):
        return f"{message}: in this opset it is an input"
    if hint := _later(operator, lambda later: name in later.attribute_types):
        return message + hint
    if nearest := suggest(name, list(operator.attribute_types)):
        return f"{message}.{nearest}"
    return f"{message}: it has {listed(sorted(operator.attribute_types) or ['none'])}"


def _wrong_input_type(call: Call, index: int) -> str:
    operator, value = call.operator, call.input(index)
    hint = _later(
        operator, lambda later: index < len(later.inputs) and allows(later.input(index), value)
    )
    allowed = _describe_types(operator.input(index))
    return f"{call.describe(index)}, but {_versioned(operator)} takes {allowed}{hint}"


def _later(operator: Operator, accepts: Callable[[Operator], bool]) -> str:
    """Name the first later opset that would accept what this one refuses."""
    newer = (version for version in versions_of(operator) if version.since > operator.since)
    later = next(filter(accepts, newer), None)
    return "" if later is None else f"; opset {later.since} allows it"


def _versioned(operator: Operator) -> str:
    if operator.domain in onnxruntime_operators.DOMAINS:
        return f"{operator.name} of onnxruntime {onnxruntime_operators.release()}"
    return f"{operator.name}-{operator.since}"


def _type_name(kind: int) -> str:
    return str(AttributeProto.AttributeType.Name(kind))
