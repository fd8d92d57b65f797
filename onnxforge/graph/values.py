"""The nodes and edges of a graph: graphsurgeon's, with what inference knows and their origin."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx

from onnxforge import inference
from onnxforge.graph import gs_types
from onnxforge.graph.errors import GraphError
from onnxforge.graph.lazy_values import facts_of_stored
from onnxforge.graph.source import CallSite
from onnxforge.tensors.dtypes import dtype_of

Facts: TypeAlias = inference.ValueFacts
DTypeLike: TypeAlias = npt.DTypeLike | int | None
ShapeLike: TypeAlias = Sequence[int | str | None]
Literal: TypeAlias = complex | str | bytes | np.generic | npt.NDArray[Any] | Sequence[Any]
Operand: TypeAlias = gs_types.Tensor | Literal

_LITERALS = (int, float, complex, str, bytes, list, tuple, np.generic, np.ndarray)
_SURGEON_DYNAMIC = -1
_SURGEON_KINDS = {"sequence": "sequence_type", "sparse_tensor": "sparse_tensor_type"}


class Value(gs_types.Tensor):
    """A tensor, sequence, optional or map in a graph.

    `dtype` is a numpy dtype and `shape` a tuple of sizes, symbols and None. Either is None where
    inference cannot tell. For a sequence or an optional they describe the element.
    """

    site: CallSite | None = None

    def __bool__(self) -> bool:
        raise GraphError(
            f"Python cannot branch on {self.name!r}, which is a value of the model. Use g.If or "
            "g.Where, or `is not None` to see whether there is a value."
        )

    def __eq__(self, other: object) -> bool:
        """Compare names, as graphsurgeon does to find a value in a list."""
        if isinstance(other, _LITERALS):
            raise GraphError(
                f"Python cannot compare {self.name!r}, which is a value of the model. Use g.Equal."
            )
        return isinstance(other, gs_types.Tensor) and self.name == other.name


class FunctionAttribute(gs_types.Node.AttributeRef):
    """What a function's body is given for an attribute, whose value each call chooses."""

    def __bool__(self) -> bool:
        raise self._unknown()

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _LITERALS):
            raise self._unknown()
        return isinstance(other, gs_types.Node.AttributeRef) and vars(self) == vars(other)

    def _unknown(self) -> GraphError:
        return GraphError(
            f"Python cannot test the attribute {self.name!r}: one body serves every call of the "
            "function. Pass it to an operator, or define a function for each of its values."
        )


class _NodeInputs(gs_types.SynchronizedList):
    """graphsurgeon's list, without the instance dictionary that doubles the cost of a node."""

    __slots__ = ("parent_obj",)
    field_name = "outputs"

    def __init__(self, owner: object) -> None:
        self.parent_obj = owner


class _NodeOutputs(_NodeInputs):
    __slots__ = ()
    field_name = "inputs"


class BuilderVariable(Value, gs_types.Variable):
    """A value that is fed in or computed."""

    default: Initializer | None = None
    """What a graph input holds when it is not fed."""

    is_declared = False
    """Whether the model states this value's type in a `value_info`."""

    def __init__(self, name: str, facts: Facts = inference.UNKNOWN) -> None:
        self.facts: Facts
        vars(self).update(
            name=name, facts=facts, inputs=_NodeInputs(self), outputs=_NodeOutputs(self)
        )

    @property
    def dtype(self) -> Any:
        """The element type, as a numpy dtype."""
        number = innermost(self.facts).dtype
        return dtype_of(number).numpy if number else None

    @dtype.setter
    def dtype(self, dtype: DTypeLike) -> None:
        self.facts = _with_innermost(self.facts, dtype=0 if dtype is None else dtype_number(dtype))

    @dtype.deleter
    def dtype(self) -> None:  # graphsurgeon deletes it when it makes a variable a constant
        self.dtype = None

    @property
    def shape(self) -> Any:
        """The size of each axis: a number, a symbol or None."""
        return innermost(self.facts).shape

    @shape.setter
    def shape(self, shape: ShapeLike | None) -> None:
        self.facts = _with_innermost(self.facts, shape=checked_shape(shape))

    @shape.deleter
    def shape(self) -> None:
        self.shape = None

    @property
    def type(self) -> str:  # type: ignore[override]
        """The kind of value, in graphsurgeon's words."""
        return _SURGEON_KINDS.get(self.facts.kind, "tensor_type")

    def copy(self) -> BuilderVariable:
        """Copy the value without its edges."""
        twin = BuilderVariable(self.name, self.facts)
        vars(twin).update(site=self.site, default=self.default, is_declared=self.is_declared)
        return twin


class Initializer(Value, gs_types.Constant):
    """A value that the model stores."""

    _described: tuple[object, Facts] | None = None

    def __init__(self, name: str, values: Any, *, typed_field: bool = False) -> None:
        self.typed_field: bool
        vars(self).update(
            name=name,
            inputs=_NodeInputs(self),
            outputs=_NodeOutputs(self),
            typed_field=typed_field,
            data_location=None,
            _values=values,
            _export_dtype=None,
        )

    @property
    def facts(self) -> Facts:
        """What inference knows of it, worked out again if its values were replaced."""
        if self._described is None or self._described[0] is not self._values:
            self._described = (self._values, facts_of_stored(self._values))
        return self._described[1]

    def copy(self) -> Initializer:
        """Copy the value without its edges; the data is shared."""
        twin = Initializer(self.name, self._values, typed_field=self.typed_field)
        twin.site = self.site
        return twin


class BuilderNode(gs_types.Node):
    """A node that knows the line that made it."""

    def __init__(
        self, op: str, domain: str, name: str, attrs: dict[str, Any], site: CallSite, home: object
    ) -> None:
        self.site: CallSite
        self.home: object  # the mark of the graph that it was added to
        vars(self).update(
            op=op,
            name=name,
            domain=domain or None,
            attrs=attrs,
            inputs=_NodeInputs(self),
            outputs=_NodeOutputs(self),
            site=site,
            home=home,
        )

    def copy(
        self,
        inputs: Sequence[gs_types.Tensor] | None = None,
        outputs: Sequence[gs_types.Tensor] | None = None,
        tensor_map: dict[str, gs_types.Tensor] | None = None,
    ) -> BuilderNode:
        """Copy the node and its bodies, between the given edges."""
        attrs = {
            key: value.copy(tensor_map) if isinstance(value, gs_types.SurgeonGraph) else value
            for key, value in self.attrs.items()
        }
        twin = BuilderNode(self.op, self.domain or "", self.name, attrs, self.site, self.home)
        twin.inputs.extend(inputs or ())
        twin.outputs.extend(outputs or ())
        return twin


def facts_of(tensor: gs_types.Tensor) -> Facts:
    """Say what is known of a value, be it ours or plain graphsurgeon's."""
    if isinstance(tensor, BuilderVariable | Initializer):
        return tensor.facts
    if isinstance(tensor, gs_types.Constant):
        return facts_of_stored(tensor._values)
    if tensor.dtype is None and tensor.shape is None:
        return inference.UNKNOWN
    is_untyped = tensor.dtype is None or (isinstance(tensor.dtype, int) and not tensor.dtype)
    shape = checked_shape(tensor.shape)
    if shape is not None:
        shape = tuple(None if size == _SURGEON_DYNAMIC else size for size in shape)
    facts = Facts.tensor(0 if is_untyped else dtype_number(tensor.dtype), shape)
    kind = vars(tensor).get("type")
    if kind == "sequence_type":
        return Facts("sequence", element=facts)
    return facts._replace(kind="sparse_tensor") if kind == "sparse_tensor_type" else facts


def declared_facts(
    facts: Facts, dtype: DTypeLike | onnx.TypeProto, shape: ShapeLike | None
) -> Facts:
    """Overrule what is known of a value with whichever of a type and a shape is given."""
    if isinstance(dtype, onnx.TypeProto):
        facts = Facts.from_type(dtype)
    elif dtype is not None:
        facts = _with_innermost(facts, dtype=dtype_number(dtype))
    return facts if shape is None else _with_innermost(facts, shape=checked_shape(shape))


def innermost(facts: Facts) -> Facts:
    """Give the tensor inside any sequences, optionals and maps."""
    while facts.element is not None:
        facts = facts.element
    return facts


def _with_innermost(facts: Facts, **changes: Any) -> Facts:
    if facts.element is not None:
        return facts._replace(element=_with_innermost(facts.element, **changes))
    if all(getattr(facts, field) == value for field, value in changes.items()):
        return facts
    kind = "tensor" if facts.kind == "unknown" else facts.kind
    return facts._replace(kind=kind, contents=None, bounds=None, **changes)


def dtype_number(dtype: DTypeLike) -> int:
    """Give the `TensorProto` number of a numpy dtype, a number or a name."""
    if dtype is None:
        raise GraphError("A dtype is needed here, but it is None.")
    return dtype_of(dtype).number


def checked_shape(shape: ShapeLike | None) -> tuple[int | str | None, ...] | None:
    """Turn any sequence of sizes and symbols into a tuple of plain Python values."""
    if shape is None:
        return None
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        example = shape if isinstance(shape, str | int | np.integer) else 2
        raise GraphError(f"A shape is a list of sizes, such as [{example!r}], not {shape!r}.")
    shape = list(shape)
    for size in shape:
        if not (size is None or isinstance(size, int | np.integer | str)):
            raise GraphError(f"The shape {shape!r} holds {size!r}: use an int, a str or None.")
    return tuple(size if size is None or isinstance(size, str) else int(size) for size in shape)
