"""The `Model` type: a ModelProto whose large payloads stay on disk, or are yet to be computed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from onnxforge.errors import ForgeError
from onnxforge.model import walk
from onnxforge.model.external import DataFiles, external_entries, is_external
from onnxforge.model.tokens import (
    LAZY_FIELDS,
    LAZY_SIZE,
    SMALL_TENSOR_BYTES,
    new_token,
    put_token,
    token_in,
)
from onnxforge.model.wire import splice_payloads
from onnxforge.system.limits import MAX_PROTOBUF_BYTES, MAX_RANK
from onnxforge.system.payloads import Buffer, MemoryPayload, Payload
from onnxforge.tensors.dtypes import DTYPES, DType, describe_dtype
from onnxforge.tensors.encoding import (
    TYPED_FIELDS,
    decode,
    decode_strings,
    element_count,
    fill_typed_field,
    read_typed_field,
)
from onnxforge.tensors.type_text import describe_tensor
from onnxforge.wording import as_text, describe_size

_ENTRY_SIZES = {"raw_data": 1, "float_data": 4, "double_data": 8}
_VALUE_FIELDS: tuple[Any, ...] = ("raw_data", *TYPED_FIELDS, "external_data")


@dataclass(frozen=True)
class OriginalBytes:
    """The bytes that a model was read from."""

    content: Payload
    skeleton: bytes
    """The same, with tokens for the large payloads."""

    def matches(self, serialized: bytes) -> bool:
        """Tell whether a proto that serializes like this is still the one that was read."""
        if serialized == self.skeleton:
            return True
        return serialized == ModelProto.FromString(self.skeleton).SerializeToString()


class Model:
    """A model of any size. Edit `proto` freely, but reach tensors' values through the methods.

    In `proto`, a large tensor holds a token (see `tokens`) that `payloads` maps to its bytes.
    """

    def __init__(
        self,
        proto: ModelProto,
        payloads: dict[bytes, Payload] | None = None,
        *,
        path: Path | None = None,
        external_data_dir: Path | None = None,
        origin: OriginalBytes | None = None,
    ) -> None:
        self.proto = proto
        self.payloads = {} if payloads is None else payloads
        self.path = path
        self.external_data_dir = external_data_dir
        self.data_files = DataFiles(self.label, path, external_data_dir)
        self.attached: dict[str, Payload | None] = {}
        """Data files by location, to be written as they are; None for one that must not exist."""
        self._origin = origin

    @property
    def label(self) -> str:
        """What messages call this model."""
        return "the model" if self.path is None else str(self.path)

    def copy(self) -> "Model":
        """Return a model that can be edited without changing this one. No payload is copied."""
        proto = ModelProto()
        proto.CopyFrom(self.proto)
        twin = Model(
            proto,
            dict(self.payloads),
            path=self.path,
            external_data_dir=self.external_data_dir,
            origin=self._origin,
        )
        twin.data_files = self.data_files
        twin.attached = dict(self.attached)
        return twin

    @property
    def file_size(self) -> int:
        """The size of the binary form that the model was read from, or 0."""
        return 0 if self._origin is None else self._origin.content.size

    @property
    def skeleton_as_read(self) -> bytes | None:
        """The bytes that `proto` was parsed from. They do not follow any edit."""
        return None if self._origin is None else self._origin.skeleton

    def forget_origin(self) -> None:
        """Say that the model has been edited, which spares the writer finding that out."""
        self._origin = None

    def is_pinned(self, tensor: TensorProto) -> bool:
        """Tell whether the tensor refers to an attached file, so that no writer may move it."""
        if not (self.attached and tensor.external_data):
            return False
        return external_entries(tensor).get("location", "") in self.attached

    def stored_size(self, tensor: TensorProto) -> tuple[str, int]:
        """Return where the tensor's values are, and how much is there.

        That is "raw_data" or "external_data" with bytes, or the typed field with its entries.
        """
        if is_external(tensor):
            return "external_data", self.payload(tensor).size
        field = _field_in_use(tensor)
        token = token_in(tensor, field)
        if token is not None:
            return field, self.payloads[token].size // _ENTRY_SIZES[field]
        return field, len(getattr(tensor, field))

    def payload(self, tensor: TensorProto) -> Payload:
        """Return the bytes that the tensor holds, laid out as in `raw_data`, wherever they are.

        There may be more or fewer than its dims call for: `whole_payload` checks that.
        """
        field = _field_in_use(tensor)
        token = token_in(tensor, field)
        # onnx ignores the inline fields of an external tensor, so only our own token counts there.
        if token is not None and not (is_external(tensor) and tensor.external_data):
            return self.payloads[token]
        if is_external(tensor):
            return self.data_files.span(tensor, self.attached)
        if field == "raw_data":
            return MemoryPayload(tensor.raw_data)
        if field == "string_data":
            raise self._tensor_error(tensor, "holds strings, which have no raw form")
        return MemoryPayload(read_typed_field(tensor))

    def whole_payload(self, tensor: TensorProto) -> Payload:
        """Return `payload`, or refuse if its size is not what the tensor's type calls for."""
        needed = self._checked_dtype(tensor).raw_size(element_count(tensor))
        payload = self.payload(tensor)
        if payload.size != needed:
            raise self._tensor_error(
                tensor,
                f"is {describe_tensor(tensor)}, which takes {describe_size(needed)}, "
                f"but it holds {describe_size(payload.size)}",
            )
        return payload

    def array(self, tensor: TensorProto) -> NDArray[Any]:
        """Return the tensor's values. The array may be read-only."""
        dtype = self._checked_dtype(tensor)
        try:
            if dtype.kind == "string":
                return decode_strings(tensor).reshape(tuple(tensor.dims))
            return decode(self.whole_payload(tensor).read(), dtype, tensor.dims)
        except ValueError as error:
            cause = f"does not hold the values of a {describe_tensor(tensor)}"
            raise self._tensor_error(tensor, cause) from error

    def inline(self, tensor: TensorProto) -> TensorProto:
        """Return a copy of the tensor that holds its own values."""
        result = TensorProto()
        result.CopyFrom(tensor)
        field = _field_in_use(tensor)
        if is_external(tensor) or token_in(tensor, field) is not None:
            data = self.payload(tensor).read()
            self.clear_payload(result)
            _store(result, "raw_data" if is_external(tensor) else field, data)
        return result

    def set_payload(
        self, tensor: TensorProto, payload: Payload, *, keep_field: bool = True
    ) -> None:
        """Give the tensor new bytes, laid out as in `raw_data`. Large ones are not read yet.

        An external tensor stays external. One that used its typed field goes on using it, unless
        `keep_field` is false.
        """
        external = is_external(tensor)
        field = _field_in_use(tensor)
        if external or not keep_field or not len(getattr(tensor, field)):
            field = "raw_data"
        self.clear_payload(tensor)
        if external:
            tensor.data_location = TensorProto.EXTERNAL
        # Small bytes that are in memory already cost less in the proto than behind a token.
        is_at_hand = isinstance(payload, MemoryPayload) and field == "raw_data"
        least = SMALL_TENSOR_BYTES if is_at_hand else LAZY_SIZE
        if external or (payload.size >= least and field in LAZY_FIELDS):
            token = new_token()
            self.payloads[token] = payload
            put_token(tensor, field, token)
        else:
            _store(tensor, field, payload.read())

    def set_raw_data(self, tensor: TensorProto, data: bytes) -> None:
        """Put the values into the proto itself, in place of all that the tensor holds."""
        self.clear_payload(tensor)
        tensor.raw_data = data

    def clear_payload(self, tensor: TensorProto) -> None:
        """Remove the tensor's values from every field, and its link to external data."""
        clear = tensor.ClearField
        for field in _VALUE_FIELDS:
            clear(field)
        if is_external(tensor):
            tensor.ClearField("data_location")

    def make_inline(self, tensor: TensorProto) -> None:
        """Have an external tensor written into the model's own file."""
        if is_external(tensor) and not self.is_pinned(tensor):
            payload = self.payload(tensor)
            self.clear_payload(tensor)
            self.set_payload(tensor, payload)

    def serialized(self) -> Payload:
        """Return the bytes of the model's file, with external tensors as `proto` has them."""
        data = self.proto.SerializeToString()
        # Other writers order and pack fields in other ways. An unedited model keeps their bytes.
        if self._origin is not None and self._origin.matches(data):
            return self._origin.content
        return splice_payloads(data, self.payloads)

    def to_proto(self) -> ModelProto:
        """Return a new ModelProto that holds all its values itself."""
        whole = self.copy()
        for site in walk.tensors(whole.proto):
            whole.make_inline(site.tensor)
        content = whole.serialized()
        if content.size > MAX_PROTOBUF_BYTES:
            raise ForgeError(
                f"{self.label}: at {describe_size(content.size)} it is too large for a ModelProto, "
                "which ends at 2 GB; write it to a file instead"
            )
        return ModelProto.FromString(b"".join(content.chunks()))

    def _checked_dtype(self, tensor: TensorProto) -> DType:
        if tensor.data_type not in DTYPES:
            raise self._tensor_error(
                tensor, f"has no known type: {describe_dtype(tensor.data_type)}"
            )
        if len(tensor.dims) > MAX_RANK:
            raise self._tensor_error(tensor, f"has more than {MAX_RANK} axes")
        if min(tensor.dims, default=0) < 0:
            raise self._tensor_error(tensor, f"has a negative size: {describe_tensor(tensor)}")
        return DTYPES[tensor.data_type]

    def _tensor_error(self, tensor: TensorProto, cause: str) -> ForgeError:
        return ForgeError(f"{self.label}: tensor '{as_text(tensor.name)}' {cause}")


def _field_in_use(tensor: TensorProto) -> str:
    """Return the field that a reader takes the values from."""
    dtype = DTYPES.get(tensor.data_type)
    if dtype is None or is_external(tensor):
        return "raw_data"
    if dtype.kind == "string" or not tensor.HasField("raw_data"):
        return dtype.field
    return dtype.field if len(getattr(tensor, dtype.field)) and not tensor.raw_data else "raw_data"


def _store(tensor: TensorProto, field: str, data: Buffer) -> None:
    if field == "raw_data":
        tensor.raw_data = bytes(data)
    else:
        fill_typed_field(tensor, data)
