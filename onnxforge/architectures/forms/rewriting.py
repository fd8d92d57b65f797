"""What the passes over a finished model share: new nodes, and new weights that stay lazy."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy.typing import DTypeLike, NDArray
from onnx import TensorProto, helper

from onnxforge.model import Model
from onnxforge.model.edits import GraphEdits, drop_dead_code
from onnxforge.model.outline import Node, Outline
from onnxforge.system.payloads import StreamedPayload
from onnxforge.tensors.dtypes import dtype_of
from onnxforge.tensors.encoding import encode
from onnxforge.tensors.lazy_tensor import LazyTensor


class Rewrite:
    """One batch of changes to a model that the builder made, in which no name occurs twice."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.outline = Outline.of(model.proto)
        self.edits = GraphEdits(self.outline)
        self.nodes = [node for body in self.outline.all_bodies for node in body.nodes]
        self.stored = {tensor.name: tensor for tensor in model.proto.graph.initializer}

    def weight(self, name: str) -> LazyTensor:
        """The values of an initializer, which are not read yet."""
        tensor: TensorProto = self.stored[name]
        return LazyTensor(
            dtype_of(tensor.data_type), tuple(tensor.dims), self.model.payload(tensor)
        )

    def store(self, stem: str, array: NDArray[Any]) -> str:
        """Add an initializer, and return its name."""
        return self.stream(stem, array.dtype, array.shape, lambda: [encode(array)])

    def stream(
        self, stem: str, dtype: DTypeLike, shape: Iterable[int], pieces: Callable[[], Iterable[Any]]
    ) -> str:
        """Add an initializer whose raw bytes are computed as it is written."""
        name, element = self.edits.fresh_name(stem), dtype_of(dtype)
        tensor = self.model.proto.graph.initializer.add(name=name, data_type=element.number)
        tensor.dims.extend(shape)
        size = element.raw_size(math.prod(tensor.dims))
        self.model.set_payload(tensor, StreamedPayload(size, pieces))
        self.stored[name] = tensor
        return name

    def add(
        self,
        at: Node,
        op_type: str,
        inputs: list[str],
        outputs: list[str],
        *,
        after: bool = False,
        **attributes: Any,
    ) -> str:
        """Put a node before `at`, or `after` it, and return its first output."""
        name = self.edits.fresh_name(f"{outputs[0]}_{op_type}")
        proto = helper.make_node(op_type, inputs, outputs, name, **attributes)
        self.edits.insert(at.body, at.index + after, proto)
        return outputs[0]

    def compute(
        self, at: Node, op_type: str, inputs: list[str], stem: str, **attributes: Any
    ) -> str:
        """`add` a node with one output, whose name is made from `stem`."""
        return self.add(at, op_type, inputs, [self.edits.fresh_name(stem)], **attributes)

    def finish(self) -> None:
        """Make the changes, and remove what they leave unused."""
        self.edits.apply()
        drop_dead_code(Outline.of(self.model.proto))


def row_bands(weight: LazyTensor, multiple: int = 1) -> Iterator[NDArray[Any]]:
    """Yield a weight as float32 matrices of a `multiple` of its rows, with the rest flattened."""
    columns = weight.count // weight.shape[0]
    rows = multiple * max(1, 2**16 // (multiple * columns))
    for block in weight.blocks(rows * columns):
        yield block.astype("float32", copy=False).reshape(-1, columns)
