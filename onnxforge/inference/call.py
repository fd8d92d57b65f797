"""A node bound to its schema: the one view of it that every check reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto, NodeProto

from onnxforge.inference.facts import UNKNOWN, Item, ValueFacts
from onnxforge.operators import OperatorKey, traits
from onnxforge.operators.registry import Wiring
from onnxforge.operators.schemas import Operator
from onnxforge.tensors.type_text import format_shape
from onnxforge.wording import as_text

if TYPE_CHECKING:
    from onnxforge.inference.operator_rules import OperatorRules

_READERS: dict[int, Any] = {
    AttributeProto.INT: lambda attribute: attribute.i,
    AttributeProto.INTS: lambda attribute: tuple(attribute.ints),
    AttributeProto.FLOAT: lambda attribute: attribute.f,
    AttributeProto.FLOATS: lambda attribute: tuple(attribute.floats),
    AttributeProto.STRING: lambda attribute: as_text(attribute.s),
    AttributeProto.STRINGS: lambda attribute: tuple(map(as_text, attribute.strings)),
    AttributeProto.TENSOR: lambda attribute: attribute.t,
    AttributeProto.SPARSE_TENSOR: lambda attribute: attribute.sparse_tensor,
    AttributeProto.TYPE_PROTO: lambda attribute: attribute.tp,
}
_ITEMS_SHOWN = 12


class Call:
    """One use of an operator, with its operands and attributes by their names in the spec."""

    def __init__(
        self,
        node: NodeProto,
        operator: Operator,
        rules: OperatorRules,
        inputs: Sequence[ValueFacts | None],
    ) -> None:
        self.node = node
        self.operator = operator
        self.rules = rules
        #: One per input of the node; None where it is left out.
        self.inputs = inputs
        #: The attributes that the node sets.
        self.given = {attribute.name: attribute for attribute in node.attribute}
        #: Attribute values, with defaults. None stands for one that cannot be read.
        self.attributes: dict[str, Any] = {
            name: _read(attribute) if attribute.type == operator.attribute_types.get(name) else None
            for name, attribute in {**operator.defaults, **self.given}.items()
        }
        #: The index of each input that the node has, by its parameter's name.
        self.positions = {
            parameter.name: index
            for index, parameter in enumerate(operator.inputs[: len(inputs)])
            if inputs[index] is not None
        }

    @property
    def wiring(self) -> Wiring:
        """How its inputs and outputs line up with those of its subgraphs."""
        operator = self.operator
        return traits(OperatorKey(operator.domain, operator.name, operator.since)).wiring

    @property
    def is_template(self) -> bool:
        """Whether an attribute refers to one of an enclosing function, and has no value yet."""
        return any(attribute.ref_attr_name for attribute in self.given.values())

    def operands(self) -> Iterator[tuple[int, ValueFacts]]:
        """The inputs that the node has, with their indices."""
        return ((index, value) for index, value in enumerate(self.inputs) if value is not None)

    def input(self, index: int) -> ValueFacts:
        """An input by index; unknown if it is left out."""
        return (self.inputs[index] if index < len(self.inputs) else None) or UNKNOWN

    def has(self, name: str) -> bool:
        """Whether the node gives this input or attribute."""
        return name in self.positions or name in self.given

    def items(self, name: str) -> tuple[Any, ...] | None:
        """The items of an argument that is an attribute in some opsets and an input in others."""
        if name in self.positions:
            return self.input(self.positions[name]).contents
        value = self.attributes.get(name)
        return value if value is None or isinstance(value, tuple) else (value,)

    def integers(self, name: str) -> tuple[int, ...] | None:
        """The items of an argument, if all are known integers."""
        items = self.items(name)
        return items if items is not None and all(isinstance(i, int) for i in items) else None

    def label(self, index: int) -> str:
        """Name an input for a message: "A 'x'"."""
        parameter = self.operator.input(index)
        role = f"input {index}" if parameter.variadic else parameter.name
        return f"{role} '{self.node.input[index]}'"

    def describe(self, index: int) -> str:
        """Give an input's name and type for a message: "A 'x' is float32[4,5]"."""
        return f"{self.label(index)} is {self.input(index)}"

    def quote(self, name: str) -> str:
        """Give the contents of an input or the value of an attribute for a message."""
        if name not in self.positions:
            value = self.attributes.get(name)
            return f"{name} is {format_items(value) if isinstance(value, tuple) else repr(value)}"
        index = self.positions[name]
        operand = self.input(index)
        if operand.contents is None:
            return self.describe(index)
        if operand.shape == () and operand.contents[0] is not None:
            return f"{self.label(index)} is {operand.contents[0]}"
        return f"{self.label(index)} holds {format_items(operand.contents)}"


def format_items(items: Sequence[Item]) -> str:
    """Write a list for a message, cut short if it is long."""
    return format_shape(items if len(items) <= _ITEMS_SHOWN else [*items[:_ITEMS_SHOWN], "..."])


def _read(attribute: AttributeProto) -> Any:
    reader = _READERS.get(attribute.type)
    return None if reader is None or attribute.ref_attr_name else reader(attribute)
