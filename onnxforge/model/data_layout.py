"""Decides which tensors go to a data file, and so which bytes each file of a model gets."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from onnx import ModelProto, TensorProto

from onnxforge.errors import ForgeError
from onnxforge.model import text_formats, walk
from onnxforge.model.checksums import carry_checksums
from onnxforge.model.external import is_external, point_to
from onnxforge.model.lazy_model import Model
from onnxforge.operators import OperatorKey, traits
from onnxforge.system.limits import MAX_PROTOBUF_BYTES, MAX_TEXT_BYTES
from onnxforge.system.payloads import JoinedPayload, MemoryPayload, Payload
from onnxforge.tensors.dtypes import DTYPES
from onnxforge.tensors.encoding import element_count
from onnxforge.wording import describe_size

# Runtimes can map a tensor that starts on a page. Padding small ones would only waste space.
_PAGE_SIZE = 4096
_ALIGNED_FROM = 2**20

_SMALL_OPERAND_ELEMENTS = 64


@dataclass(frozen=True)
class ExternalData:
    """Asks for a model's tensors to be written to a data file beside it."""

    name: str | None = None
    """The data file, relative to the model's folder. By default the model's name and ".data"."""
    size_threshold: int = 1024
    """Tensors of fewer bytes stay in the model's own file."""


@dataclass(frozen=True)
class Rendered:
    """The files that make up a model, with nothing written yet. The model's own file is last."""

    files: dict[Path, Payload]
    warnings: tuple[str, ...] = ()


def render(
    model: Model,
    path: Path,
    external_data: ExternalData | None = None,
    *,
    data_name: str | None = None,
    keep_checksums: bool = False,
) -> Rendered:
    """Return the files that writing `model` to `path` makes.

    Without `external_data`, each tensor stays external or inline as it is, unless the model would
    pass protobuf's limit. `data_name` renames the data file, and changes nothing else. Checksums
    are dropped unless `keep_checksums`, which reads the data once more to update them.
    """
    if not isinstance(external_data, ExternalData | None):
        raise ForgeError(f"external_data must be an onnxforge.ExternalData, not {external_data!r}")
    name = data_name or (external_data and external_data.name) or f"{path.name}.data"
    threshold = None if external_data is None else external_data.size_threshold
    placed, data = _place(model, name, threshold, keep_checksums)
    content = placed.serialized()
    if content.size > MAX_PROTOBUF_BYTES:
        placed, data = _place(model, name, ExternalData().size_threshold, keep_checksums)
        content = placed.serialized()
    if content.size > MAX_PROTOBUF_BYTES:
        raise ForgeError(f"{path}: even without its large tensors, the model is past 2 GB")
    warnings: tuple[str, ...] = ()
    if text_formats.text_format_of(path) is not None:
        content, warnings = _as_text(placed, content.size, path)
    beside = {**model.attached, name: data or model.attached.get(name)}
    files = {_data_path(path, name): file for name, file in beside.items() if file is not None}
    return Rendered({**files, path: content}, warnings)


def _as_text(model: Model, binary_size: int, path: Path) -> tuple[Payload, tuple[str, ...]]:
    if binary_size <= MAX_TEXT_BYTES // 4:
        text, warnings = text_formats.print_text(model, path)
        if len(text) <= MAX_TEXT_BYTES:
            return MemoryPayload(text), warnings
    raise ForgeError(
        f"{path}: a model of {describe_size(binary_size)} is too large for a text format; "
        "write it as .onnx, or with --save-external-data"
    )


def _data_path(path: Path, name: str) -> Path:
    parts = PurePosixPath(name).parts
    if not parts or ".." in parts or "\\" in name or "\0" in name or PureWindowsPath(name).anchor:
        raise ForgeError(f"{path}: its data file '{name}' must be a path inside the model's folder")
    if name.startswith("#") or PurePosixPath(name.casefold()) == PurePosixPath(
        path.name.casefold()
    ):
        raise ForgeError(f"{path}: its data file needs another name than '{name}'")
    return path.parent / name


def _place(
    model: Model, location: str, threshold: int | None, keep_checksums: bool
) -> tuple[Model, Payload | None]:
    """Return the model as it is written, and the content of its data file if it has one."""
    if threshold is None and not any(map(is_external, walk.bare_tensors(model.proto))):
        return model, None
    placed = model.copy()
    operands = set() if threshold is None else _operands_read_by_inference(placed.proto)
    parts: list[Payload] = []
    moved: list[tuple[TensorProto, Payload]] = []
    size = 0
    for site in walk.tensors(placed.proto):
        tensor = site.tensor
        if placed.is_pinned(tensor):
            continue
        if threshold is None:
            moves = is_external(tensor)
        else:
            moves = _may_move(site, operands) and placed.payload(tensor).size >= max(threshold, 1)
        if not moves:
            placed.make_inline(tensor)
            continue
        payload = placed.payload(tensor)
        if payload.size >= _ALIGNED_FROM and size % _PAGE_SIZE:
            parts.append(MemoryPayload(bytes(-size % _PAGE_SIZE)))
            size += parts[-1].size
        entries = list(tensor.external_data)
        placed.clear_payload(tensor)
        tensor.external_data.extend(entries)
        point_to(tensor, location, size, payload.size, keep_checksum=keep_checksums)
        moved.append((tensor, payload))
        parts.append(payload)
        size += payload.size
    data = JoinedPayload(parts)
    if keep_checksums:
        carry_checksums(moved, data)
    return placed, data if parts else None


def _may_move(site: walk.TensorSite, operands: set[str]) -> bool:
    tensor = site.tensor
    dtype = DTYPES.get(tensor.data_type)
    # onnx's own loader never looks for the data of sparse tensors or of a function's defaults.
    if dtype is None or dtype.kind == "string" or site.sparse is not None:
        return False
    if site.kind == "attribute" and site.node is None:
        return False
    if len(tensor.dims) > 1 or element_count(tensor) > _SMALL_OPERAND_ELEMENTS:
        return True
    is_shape = tensor.data_type == TensorProto.INT64 or site.kind == "attribute"
    return not is_shape and site.name not in operands


def _operands_read_by_inference(proto: ModelProto) -> set[str]:
    """onnx's inference and onnxruntime fail where a small one of these is external."""
    return {
        name
        for scope in walk.scopes(proto)
        for node in scope.body.node
        if traits(OperatorKey.of(node)).reads_values
        for name in node.input
    }
