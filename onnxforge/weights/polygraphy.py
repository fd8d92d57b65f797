"""The set of tensors that `polygraphy surgeon weight-strip` takes, for `--select polygraphy`.

Polygraphy goes by operator names in any domain, and looks at the main graph's initializers alone.
"""

from __future__ import annotations

from collections import defaultdict

from onnx import GraphProto, NodeProto, TensorProto, defs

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

    def __init__(self, graph: GraphProto) -> None:
        self._initializers = list(graph.initializer)
        self._top_level = {id(tensor) for tensor in self._initializers}
        self._outputs = {output.name for output in graph.output}
        self._readers: dict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        self._maker_names: dict[str, str] = {}
        for node in graph.node:
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))
            self._maker_names.update(dict.fromkeys(node.output, node.name))

    def why_kept(self, weight: Weight) -> str | None:
        """Say why a tensor is left, or return None if it is stripped."""
        stored = weight.stored
        if (
            isinstance(stored.holder, TensorProto)
            and id(stored.holder) in self._top_level
            and stored.data_type not in (TensorProto.UINT8, TensorProto.STRING)
            and stored.dtype is not None
            and any(self._strips(*use, stored.count) for use in self._readers[stored.holder.name])
        ):
            return None
        return "not in Polygraphy's set"

    def _strips(self, node: NodeProto, position: int, count: int) -> bool:
        op_type = as_text(node.op_type)
        if op_type in _FEWEST_ELEMENTS:
            return count >= _FEWEST_ELEMENTS[op_type]
        if op_type in ("Gather", "Slice"):
            # Polygraphy also takes Gather's indices, without which the model cannot run.
            return position == 0 and len(node.input) > 1 and count >= _FEWEST_LOOKED_UP
        if op_type == "Transpose":
            return self._feeds_layer(node)
        if op_type == "QuantizeLinear":
            following = self._only_reader(node)
            is_pair = following.op_type == "DequantizeLinear" and self._reads(following, node, {0})
            return position == 0 and is_pair and self._feeds_layer(following)
        return not defs.has(op_type) and count >= _FEWEST_ELEMENTS_OF_UNKNOWN.get(op_type, 0)

    def _feeds_layer(self, node: NodeProto) -> bool:
        layer = self._only_reader(node)
        return self._reads(layer, node, _INDIRECT_INPUTS.get(layer.op_type, set()))

    def _reads(self, reader: NodeProto, maker: NodeProto, positions: set[int]) -> bool:
        """Whether one of these inputs comes from `maker`, as Polygraphy tells: by its name.

        Among unnamed nodes, any will do. That is how it comes to strip a kernel behind Q/DQ.
        """
        names = (name for position, name in enumerate(reader.input) if position in positions)
        return any(self._maker_names.get(name) == maker.name for name in names)

    def _only_reader(self, node: NodeProto) -> NodeProto:
        """The one node that reads this one's output, or else an empty node."""
        name = node.output[0] if node.output else ""
        readers = self._readers.get(name, [])
        if name in self._outputs or not readers or readers[0][0] is not readers[-1][0]:
            return NodeProto()
        return readers[0][0]
