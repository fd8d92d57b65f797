"""Finds everything in a model that stores values: tensors, and lists in attributes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, SparseTensorProto, TensorProto

from onnxforge.model import Model, markers, walk
from onnxforge.model.external import is_external
from onnxforge.model.outline import Outline
from onnxforge.model.tokens import SMALL_TENSOR_BYTES, TOKEN_PREFIX
from onnxforge.system.limits import MAX_RANK
from onnxforge.system.payloads import MemoryPayload, Payload
from onnxforge.tensors.dtypes import DTYPES, DType, dtype_of
from onnxforge.tensors.encoding import encode
from onnxforge.tensors.lazy_tensor import LazyTensor
from onnxforge.wording import as_text

# Attributes of integers or text are never changed, but from this size on a report names them.
_NOTABLE_BYTES = 1024


@dataclass(eq=False, slots=True)
class StoredValues:
    """One tensor of a model, or a list attribute seen as a vector."""

    model: Model
    name: str
    graph: str
    holder: TensorProto | AttributeProto
    data_type: int
    dims: tuple[int, ...]
    node: NodeProto | None = None  # the node whose attribute this is
    sparse: SparseTensorProto | None = None
    is_indices: bool = False
    dtype: DType | None = field(init=False)  # None if the model gives one that does not exist
    count: int = field(init=False)  # of stored elements
    #: What operators see, which for a sparse tensor is not the shape of its values.
    shape: tuple[int, ...] = field(init=False)
    size: int = field(init=False)  # the bytes that the values take in `raw_data`
    _payload: Payload | None = None

    def __post_init__(self) -> None:
        self.dtype = dtype = DTYPES.get(self.data_type)
        self.count = math.prod(self.dims)
        self.shape = (
            self.dims if self.sparse is None or self.is_indices else tuple(self.sparse.dims)
        )
        if dtype is None or self.count < 0 < dtype.bits:
            self.size = 0
        elif dtype.kind != "string":
            self.size = dtype.raw_size(self.count)
        elif isinstance(self.holder, TensorProto):
            self.size = sum(map(len, self.holder.string_data))
        else:
            self.size = len(self.holder.s) + sum(map(len, self.holder.strings))

    @property
    def has_several_axes(self) -> bool:
        """Whether it is more than a vector, however that may be unsqueezed."""
        return sum(length > 1 for length in self.shape) > 1

    @property
    def is_stripped(self) -> bool:
        """Whether the values were taken out."""
        if isinstance(self.holder, TensorProto):
            return markers.is_stripped(self.holder)
        return markers.has_marker(self.holder)

    def small_data(self) -> bytes | None:
        """The values, if they are few and lie whole in the `raw_data` of the proto itself."""
        tensor = self.holder
        if not (0 < self.size < SMALL_TENSOR_BYTES and isinstance(tensor, TensorProto)):
            return None
        data = tensor.raw_data
        if len(data) != self.size or data.startswith(TOKEN_PREFIX) or is_external(tensor):
            return None
        return data if len(self.dims) <= MAX_RANK and min(self.dims or [1]) > 0 else None

    @property
    def payload(self) -> Payload:
        """The values, laid out as in `raw_data`."""
        if self._payload is None:
            self._payload = self._read()
        return self._payload

    def _read(self) -> Payload:
        if isinstance(self.holder, TensorProto):
            return self.model.whole_payload(self.holder)
        if self.data_type == TensorProto.INT64:
            return MemoryPayload(encode(np.array(self.holder.ints, np.int64)))
        return MemoryPayload(encode(np.array(self.holder.floats, np.float32)))

    @property
    def tensor(self) -> LazyTensor:
        """The stored numbers, for reading."""
        return LazyTensor(dtype_of(self.data_type), self.dims, self.payload)

    def replace(self, payload: Payload, *, keep_field: bool = True) -> None:
        """Store new values."""
        if isinstance(self.holder, TensorProto):
            self.model.set_payload(self.holder, payload, keep_field=keep_field)
        else:
            self.holder.floats[:] = np.frombuffer(payload.read(), np.float32).tolist()
        self._payload = payload

    def promise(self, payload: Payload) -> None:
        """Show readers the new values that `replace_inline` is going to store."""
        self._payload = payload

    def replace_inline(self, data: bytes) -> None:
        """Store new values in a tensor's own `raw_data`."""
        assert isinstance(self.holder, TensorProto)
        self.model.set_raw_data(self.holder, data)
        self._payload = None


def find_stored(model: Model, outline: Outline) -> Iterator[StoredValues]:
    """Yield all that stores values, scope by scope."""
    bodies = {id(body.proto): body for body in outline.all_bodies}
    for scope in walk.scopes(model.proto):
        # An outline leaves out a graph whose attribute claims another type.
        body = bodies.get(id(scope.body))
        for site in body.tensors if body else walk.scope_tensors(scope):
            tensor = site.tensor
            name = f"{site.name}.indices" if site.is_indices else site.name
            yield StoredValues(
                model, name, scope.path, tensor, tensor.data_type, tuple(tensor.dims[:]),
                site.node, site.sparse, site.is_indices,
            )  # fmt: skip
        nodes = body.nodes_with_attributes if body else enumerate(scope.body.node)
        yield from _lists(model, scope, nodes)


def is_constant(node: NodeProto | None) -> bool:
    """Whether a node is the standard Constant."""
    return node is not None and node.op_type == "Constant" and node.domain in ("", "ai.onnx")


def _lists(
    model: Model, scope: walk.Scope, nodes: Iterable[tuple[int, NodeProto]]
) -> Iterator[StoredValues]:
    if isinstance(scope.body, FunctionProto):
        for default in scope.body.attribute_proto:
            if found := _list_type(default):
                name = f"{scope.path}.{as_text(default.name)}"
                yield StoredValues(model, name, scope.path, default, *found)
    for index, node in nodes:
        for attribute in node.attribute[:]:
            if found := _list_type(attribute):
                name = f"{walk.node_label(node, index)}.{as_text(attribute.name)}"
                if is_constant(node) and node.output:
                    name = as_text(node.output[0])
                yield StoredValues(model, name, scope.path, attribute, *found, node)


def _list_type(attribute: AttributeProto) -> tuple[int, tuple[int, ...]] | None:
    kind = attribute.type
    # The oldest models give their attributes no type.
    if kind in (AttributeProto.FLOATS, AttributeProto.UNDEFINED) and attribute.floats:
        return TensorProto.FLOAT, (len(attribute.floats),)
    if kind == AttributeProto.INTS and 8 * len(attribute.ints) >= _NOTABLE_BYTES:
        return TensorProto.INT64, (len(attribute.ints),)
    if kind == AttributeProto.STRING and len(attribute.s) >= _NOTABLE_BYTES:
        return TensorProto.STRING, ()
    if kind == AttributeProto.STRINGS and sum(map(len, attribute.strings)) >= _NOTABLE_BYTES:
        return TensorProto.STRING, (len(attribute.strings),)
    return None
