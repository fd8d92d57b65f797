"""`Graph`, the class that recipes build on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import onnx

from onnxforge.graph import gs_types
from onnxforge.graph.add_node import Outputs
from onnxforge.graph.arguments import signature
from onnxforge.graph.bodies import Bodies
from onnxforge.graph.errors import GraphError
from onnxforge.graph.export import export_graph
from onnxforge.graph.gs_overrides import Surgery
from onnxforge.graph.operator_helpers import Operators
from onnxforge.graph.values import Operand, Value, facts_of
from onnxforge.wording import suggest


class Graph(Operators, Bodies, Surgery):
    """A graphsurgeon graph with a typed helper for every standard operator.

    Each node is inferred as it is added, so every value has a `dtype` and a `shape`. A node that
    inference refuses is kept, and listed in `failures`: a recipe may want an invalid model.
    """

    def Split(
        self,
        input: Operand,
        split: Operand | None = None,
        *,
        axis: int | None = None,
        num_outputs: int | None = None,
        name: str | None = None,
        outputs: Outputs | None = None,
    ) -> tuple[Value, ...]:
        """Cut a tensor into parts: of the sizes in `split`, or into equal ones at any opset."""
        if outputs is None:
            outputs = _length(split) if num_outputs is None else num_outputs
        if "num_outputs" not in signature("Split", "", self.opset).attributes:
            num_outputs = None
        elif split is None and num_outputs is None:
            num_outputs = len(outputs) if isinstance(outputs, list | tuple) else outputs
        return self.node(
            "Split",
            input,
            split=split,
            axis=axis,
            num_outputs=num_outputs,
            name=name,
            outputs=outputs,
        )

    def to_proto(self) -> onnx.ModelProto:
        """Export the graph as a model with all its weights inside."""
        return export_graph(self).to_proto()

    if not TYPE_CHECKING:  # a type checker that saw this would accept any name

        def __getattr__(self, name):
            """Find registered helpers, without the log that graphsurgeon prints for a miss."""
            fields = vars(self)
            if "_functions" in fields and (
                name in self.GLOBAL_FUNC_MAP
                or name in self.OPSET_FUNC_MAP.get(self.opset, ())
                or any(function.name == name for function in self.functions)
            ):
                return super().__getattr__(name)
            opsets = sorted(opset for opset, known in self.OPSET_FUNC_MAP.items() if name in known)
            if opsets:
                raise AttributeError(f"The helper {name!r} is registered for the opsets {opsets}.")
            known = [*self.GLOBAL_FUNC_MAP, *(key for key in dir(self) if key[0] != "_")]
            raise AttributeError(f"Graph has no operator or helper {name!r}.{suggest(name, known)}")

        @classmethod
        def register(cls, opsets=None):
            """Add a helper to every graph, as graphsurgeon does, unless its name is taken."""
            register = gs_types.SurgeonGraph.register(opsets)

            def checked(helper):
                if helper.__name__ in {*dir(cls), *vars(cls(opset=1))}:
                    raise GraphError(
                        f"The helper {helper.__name__!r} would never be called: "
                        "Graph has that name already."
                    )
                return register(helper)

            return checked


def _length(split: Any) -> int:
    if isinstance(split, gs_types.Tensor):
        shape = facts_of(split).shape
        if shape is not None and len(shape) == 1 and isinstance(shape[0], int):
            return shape[0]
    elif hasattr(split, "__len__"):
        return len(split)
    raise GraphError("Split cannot tell how many parts to make: give num_outputs or outputs.")
