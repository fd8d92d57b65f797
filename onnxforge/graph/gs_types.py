"""graphsurgeon's classes, with the types that it does not ship.

Its `Graph` also has a `__getattr__`, through which a type checker would accept any misspelt
operator. Type checkers see the declarations below; at run time the names are graphsurgeon's own.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from dataclasses import dataclass
    from typing import Any, Self, TypeVar

    import onnx

    _Helper = TypeVar("_Helper", bound=Callable[..., Any])

    class Tensor:
        """An edge. Its `inputs` are the nodes that make it, its `outputs` those that use it."""

        name: str
        inputs: list[Node]
        outputs: list[Node]
        dtype: Any
        shape: Any

        def i(self, tensor_idx: int = 0, producer_idx: int = 0) -> Tensor: ...
        def o(self, consumer_idx: int = 0, tensor_idx: int = 0) -> Tensor: ...
        def is_empty(self) -> bool: ...
        def to_constant(self, values: Any) -> Constant: ...
        def to_variable(self, dtype: Any = None, shape: Any = ()) -> Variable: ...

    class Variable(Tensor):
        """A tensor whose values are not known before the model runs."""

        type: str

        def __init__(self, name: str, dtype: Any = None, shape: Any = None) -> None: ...

    class Constant(Tensor):
        """A tensor whose values are stored."""

        values: Any
        export_dtype: Any
        _values: Any

        def __init__(self, name: str, values: Any) -> None: ...

    class LazyValues:
        """The values of a constant, not yet read."""

        shape: Any
        dtype: Any

        @property
        def tensor(self) -> onnx.TensorProto | onnx.SparseTensorProto: ...
        def load(self) -> Any: ...

    class SparseValues(LazyValues):
        """The values of a sparse constant."""

        def __init__(self, tensor: onnx.SparseTensorProto) -> None: ...

    class Node:
        """One use of an operator."""

        @dataclass
        class AttributeRef:
            """An attribute that takes its value from the function around it."""

            name: str
            type: Any

        op: str
        name: str
        domain: str | None
        attrs: dict[str, Any]
        inputs: list[Tensor]
        outputs: list[Tensor]

        def i(self, tensor_idx: int = 0, producer_idx: int = 0) -> Node: ...
        def o(self, consumer_idx: int = 0, tensor_idx: int = 0) -> Node: ...

    class SynchronizedList(list[Any]):
        """A list of edges or nodes that keeps the lists at their other ends in step."""

    class SurgeonGraph:
        """graphsurgeon's `Graph`."""

        name: str
        doc_string: str
        opset: int
        ir_version: int | None
        import_domains: list[onnx.OperatorSetIdProto] | None
        producer_name: str
        producer_version: str
        nodes: list[Node]
        inputs: list[Tensor]
        outputs: list[Tensor]
        functions: list[Function]
        _functions: list[Function]

        def __init__(self, *, name: str, opset: int, ir_version: int | None) -> None: ...
        @staticmethod
        def register(opsets: Iterable[int] | None = None) -> Callable[[_Helper], _Helper]: ...
        def cleanup(self, *args: bool, **options: bool) -> Self: ...
        def toposort(self, *args: Any, **options: Any) -> Self: ...
        def fold_constants(self, *args: Any, **options: Any) -> Self: ...
        def copy(self, tensor_map: dict[str, Tensor] | None = None) -> Self: ...
        def tensors(self, check_duplicates: bool = False) -> dict[str, Tensor]: ...
        def subgraphs(self, recursive: bool = False) -> Iterator[SurgeonGraph]: ...
        def layer(self, inputs: Any = None, outputs: Any = None, **node: Any) -> list[Tensor]: ...

    class Function(SurgeonGraph):
        """A local function."""

        domain: str
        attrs: dict[str, Any]

        def __init__(
            self,
            name: str,
            domain: str,
            nodes: Sequence[Node],
            inputs: Sequence[Tensor],
            outputs: Sequence[Tensor],
            *,
            opset: int,
            attrs: dict[str, Any],
        ) -> None: ...

    def convert_to_onnx_attr_type(any_type: Any) -> int | None:
        """Give the `AttributeProto` type that stands for a Python type."""

    def convert_from_onnx_attr_type(onnx_attr_type: int) -> Any:
        """Give the Python type that stands for an `AttributeProto` type."""

else:
    from onnx_graphsurgeon import Constant, Function, Node, Tensor, Variable
    from onnx_graphsurgeon import Graph as SurgeonGraph
    from onnx_graphsurgeon.ir.tensor import LazyValues, SparseValues
    from onnx_graphsurgeon.util.misc import (
        SynchronizedList,
        convert_from_onnx_attr_type,
        convert_to_onnx_attr_type,
    )

__all__ = [
    "Constant",
    "Function",
    "LazyValues",
    "Node",
    "SparseValues",
    "SurgeonGraph",
    "SynchronizedList",
    "Tensor",
    "Variable",
    "convert_from_onnx_attr_type",
    "convert_to_onnx_attr_type",
]
