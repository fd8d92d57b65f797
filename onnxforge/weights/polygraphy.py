"""The set of tensors that `polygraphy surgeon weight-strip` takes, for `--select polygraphy`.

Polygraphy goes by operator names in any domain, and looks at the main graph's initializers alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from onnx import TensorProto, defs

from onnxforge.model.outline import Body, Node
from onnxforge.model.walk import MAIN
from onnxforge.weights.analysis import Weight
from onnxforge.wording import as_text

# The inputs at which it looks for a Transpose or a Q/DQ pair. A kernel is not among them.
_INDIRECT_INPUTS = {"Conv": {0}, "ConvTranspose": {0}, "Gemm": {0, 1, 2}, "MatMul": {0, 1}}
_FEWEST_ELEMENTS = {"Conv": 1, "ConvTranspose": 1, "Gemm": 1, "MatMul": 0}
_FEWEST_LOOKED_UP = 1024
# This holds for an operator of this very name. Other unknown ones lose inputs of any size.
_FEWEST_ELEMENTS_OF_UNKNOWN = {"Plugin": 1024}


class PolygraphySelection:
    """Says which tensors of a graph Polygraphy would leave."""

    def __init__(self, main: Body) -> None:
        self._main = main
        self._outputs = set(main.outputs)

    def why_kept(self, weight: Weight) -> str | None:
        """Say why a tensor is left, or return None if it is stripped."""
        stored = weight.stored
        if (
            isinstance(stored.holder, TensorProto)
            and (stored.graph, stored.node, stored.sparse) == (MAIN, None, None)
            and stored.data_type not in (TensorProto.UINT8, TensorProto.STRING)
            and stored.dtype is not None
        ):
            name = stored.holder.name
            if any(self._strips(node, name, stored.count) for node in self._readers(name)):
                return None
        return "not in Polygraphy's set"

    def _strips(self, node: Node, name: str, count: int) -> bool:
        op_type = as_text(node.op_type)
        if op_type in _FEWEST_ELEMENTS:
            return count >= _FEWEST_ELEMENTS[op_type]
        if op_type in ("Gather", "Slice"):
            # Polygraphy also takes Gather's indices, without which the model cannot run.
            return node.inputs[0] == name and len(node.inputs) > 1 and count >= _FEWEST_LOOKED_UP
        if op_type == "Transpose":
            return self._feeds_layer(node)
        if op_type == "QuantizeLinear":
            following = self._only_reader(node)
            if following is None or following.op_type != "DequantizeLinear":
                return False
            is_pair = self._reads(following, node, {0})
            return node.inputs[0] == name and is_pair and self._feeds_layer(following)
        return not defs.has(op_type) and count >= _FEWEST_ELEMENTS_OF_UNKNOWN.get(op_type, 0)

    def _feeds_layer(self, node: Node) -> bool:
        layer = self._only_reader(node)
        return layer is not None and self._reads(
            layer, node, _INDIRECT_INPUTS.get(layer.op_type, set())
        )

    def _reads(self, reader: Node, maker: Node, positions: set[int]) -> bool:
        """Whether one of these inputs comes from `maker`, as Polygraphy tells: by its name.

        Among unnamed nodes, any will do. That is how it comes to strip a kernel behind Q/DQ.
        """
        names = (name for position, name in enumerate(reader.inputs) if position in positions)
        producers = filter(None, map(self._main.producer, names))
        return any(producer.proto.name == maker.proto.name for producer in producers)

    def _only_reader(self, node: Node) -> Node | None:
        """The one node that reads this one's output."""
        if not node.outputs or node.outputs[0] in self._outputs:
            return None
        readers = list(islice(self._readers(node.outputs[0]), 2))
        return readers[0] if len(readers) == 1 else None

    def _readers(self, name: str) -> Iterator[Node]:
        return (node for node in self._main.readers(name) if node.body is self._main)
