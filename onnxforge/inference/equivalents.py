"""Standard operators that stand in for onnxruntime's, where the two treat shapes alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnx import NodeProto

from onnxforge.inference.call import Call
from onnxforge.inference.facts import UNKNOWN, Shape, ValueFacts
from onnxforge.operators.schemas import find_operator

#: The opset whose operators stand in. Every supported onnx has it.
OPSET = 21


@dataclass(frozen=True, slots=True)
class Equivalent:
    """A standard operator, and what it would get of a node's inputs."""

    op_type: str
    #: The shape of each operand, in its order, by the index of the input that it comes from.
    operands: Mapping[int, Shape | None]

    def node(self, call: Call) -> tuple[NodeProto, list[ValueFacts]]:
        """The standard node and its inputs. They have no dtypes, so only shapes are judged."""
        operator = find_operator(self.op_type, "", OPSET)
        assert operator is not None
        own = call.node.input
        names = [own[index] if index < len(own) else "" for index in self.operands]
        # protobuf gives bytes for a name that is not UTF-8, and takes none.
        node = NodeProto(op_type=self.op_type, input=map(str, names), output=["output"])
        node.attribute.extend(
            attribute
            for name, attribute in {**call.operator.defaults, **call.given}.items()
            if name in operator.attribute_types
        )
        shapes = zip(names, self.operands.values(), strict=True)
        return node, [ValueFacts.tensor(0, shape) if name else UNKNOWN for name, shape in shapes]

    def rearranges(self, call: Call) -> bool:
        """Whether an operand has its axes in another order than the node's input."""
        return any(shape != call.input(index).shape for index, shape in self.operands.items())
