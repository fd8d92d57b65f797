"""Stored values that are not a numpy array: seeded, streamed, or a ready `TensorProto`."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from onnxforge import inference
from onnxforge.graph import gs_types
from onnxforge.graph.errors import GraphError
from onnxforge.graph.source import CallSite, SourceLine
from onnxforge.model import Model
from onnxforge.system.payloads import Payload, StreamedPayload
from onnxforge.tensors.dtypes import DType, dtype_of
from onnxforge.tensors.encoding import encode, make_tensor
from onnxforge.tensors.lazy_tensor import LazyTensor

Piece = npt.NDArray[Any] | bytes | bytearray | memoryview
DataSource = Callable[[], Piece | Iterable[Piece]]

_RAW = (bytes, bytearray, memoryview)


class PayloadValues(gs_types.LazyValues):
    """A `LazyTensor` in the form that graphsurgeon takes."""

    def __init__(self, lazy: LazyTensor) -> None:
        self.lazy = lazy
        self.dtype = lazy.dtype.numpy
        self.shape = lazy.shape
        self.nbytes = lazy.size

    @property
    def tensor(self) -> onnx.TensorProto:
        """The values as graphsurgeon's own exporter wants them."""
        return make_tensor("", self.load())

    def load(self) -> npt.NDArray[Any]:
        """Make all the values."""
        return self.lazy.to_array()


class ProtoValues(gs_types.LazyValues):
    """A `TensorProto` that is written exactly as it was given, even if it is malformed."""

    def __init__(self, tensor: onnx.TensorProto) -> None:
        self._tensor = onnx.TensorProto()
        self._tensor.CopyFrom(tensor)
        self.shape = tuple(tensor.dims)
        self.nbytes = tensor.ByteSize()

    @property
    def dtype(self) -> Any:
        """The element type, as a numpy dtype."""
        return dtype_of(self._tensor.data_type).numpy

    @property
    def tensor(self) -> onnx.TensorProto:
        """The tensor as it was given."""
        return self._tensor

    def load(self) -> npt.NDArray[Any]:
        """Decode the values."""
        return np.array(Model(onnx.ModelProto()).array(self._tensor))


def facts_of_stored(values: Any) -> inference.ValueFacts:
    """Describe the values of a constant without making lazy ones."""
    if isinstance(values, PayloadValues):
        return inference.ValueFacts.tensor(values.lazy.dtype.number, values.shape)
    if not isinstance(values, gs_types.LazyValues):
        return inference.ValueFacts.from_array(values)
    if isinstance(values.tensor, onnx.SparseTensorProto):
        return inference.ValueFacts.from_sparse(values.tensor)
    return inference.ValueFacts.from_tensor(values.tensor)


def streamed(
    name: str, dtype: DType, shape: tuple[int, ...], source: DataSource, site: CallSite
) -> Payload:
    """Wrap a callback that gives a weight's values, whole or in consecutive pieces."""
    size = dtype.raw_size(math.prod(shape))

    def refusal(cause: str) -> GraphError:
        # This is raised while the model is written, when the recipe has left the stack.
        return GraphError(f"The weight {name!r} {cause}.\n  {SourceLine.at(site)}")

    def produce() -> Iterator[Any]:
        given, data = 0, source()
        if data is None:
            raise refusal("has a data function that returned None")
        if isinstance(data, np.ndarray | np.generic) and data.shape != shape:
            raise refusal(f"has the shape {list(shape)}, but its data has {list(data.shape)}")
        for piece in _pieces(dtype, data):
            given += len(piece)
            if given > size:
                break
            yield piece
        if given != size:
            amount = "more" if given > size else f"{given} bytes"
            raise refusal(
                f"is {dtype.name}{list(shape)}, which takes {size} bytes, "
                f"but its data gave {amount}"
            )

    return StreamedPayload(size, produce)


def _pieces(dtype: DType, data: Piece | Iterable[Piece]) -> Iterator[memoryview]:
    is_whole = isinstance(data, (np.ndarray, *_RAW)) or not isinstance(data, Iterable)
    pieces: Iterable[Any] = [data] if is_whole else data
    # Types narrower than a byte pack across pieces, so only whole groups of 8 are encoded early.
    group = 1 if dtype.bits % 8 == 0 else 8
    pending = np.empty(0, dtype.numpy)
    for piece in pieces:
        if isinstance(piece, _RAW):
            yield memoryview(piece).cast("B")
            continue
        items = np.asarray(piece).astype(dtype.numpy, copy=False).reshape(-1)
        if pending.size:
            items = np.concatenate([pending, items])
        whole = items.size - items.size % group
        pending = items[whole:].copy()
        if whole:
            yield memoryview(encode(items[:whole])).cast("B")
    if pending.size:
        yield memoryview(encode(pending)).cast("B")
