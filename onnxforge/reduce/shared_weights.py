"""Lets all candidates of a large model read their weights from one file."""

from collections.abc import Hashable
from pathlib import Path

from onnx import TensorProto

from onnxforge.errors import file_errors
from onnxforge.model import Model, walk
from onnxforge.model.external import external_entries, is_external, point_to
from onnxforge.model.tokens import LAZY_FIELDS, token_in
from onnxforge.system.atomic_files import check_room

WEIGHTS_FILE = "reducing.data"

_LEAST_SHARED_BYTES = 2**24
_ALIGNMENT = 4096


class SharedWeights:
    """The file only grows, so every model that was written against it stays whole."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / WEIGHTS_FILE
        self._places: dict[Hashable, tuple[int, int]] = {}
        self._size = 0

    def serialized(self, model: Model) -> bytes | None:
        """Return a model's file for this folder, or None if it is small enough to be copied."""
        if weight_bytes(model) < _LEAST_SHARED_BYTES:
            return None
        placed = model.copy()
        for site in walk.tensors(placed.proto):
            if (key := _stored_as(site.tensor)) is not None:
                if key not in self._places:
                    self._places[key] = self._append(placed, site.tensor)
                placed.clear_payload(site.tensor)
                point_to(site.tensor, WEIGHTS_FILE, *self._places[key])
        return placed.proto.SerializeToString()

    def _append(self, model: Model, tensor: TensorProto) -> tuple[int, int]:
        payload = model.payload(tensor)
        check_room(self.path, payload.size)
        offset = -(-self._size // _ALIGNMENT) * _ALIGNMENT
        with file_errors("write", self.path), self.path.open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.writelines(payload.chunks())
        self._size = offset + payload.size
        return offset, payload.size


def weight_bytes(model: Model) -> int:
    """Return the size of the tensors that lie outside the model's proto."""
    tensors = (site.tensor for site in walk.tensors(model.proto))
    return sum(model.payload(tensor).size for tensor in tensors if _stored_as(tensor) is not None)


def _stored_as(tensor: TensorProto) -> Hashable:
    if is_external(tensor) and tensor.external_data:
        return tuple(external_entries(tensor).items())
    return next(filter(None, (token_in(tensor, field) for field in LAZY_FIELDS)), None)
